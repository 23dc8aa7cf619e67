"""The stand-in's Affinity Assistant places runs as Tekton's does, faults included."""

from moorage.kube.paths import path
from moorage.sandbox import stall
from tests.sandbox.manifests import claim, node, pipeline_run, pod, task
from tests.sandbox.trials import event, play

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def followed(record):
    terms = record.manifest["spec"].get("affinity", {}).get("podAffinity", {}).get(REQUIRED, ())
    return [f"{term['labelSelector']['matchLabels']['app.kubernetes.io/instance']}-0" for term in terms]


async def test_each_workspace_has_an_assistant_that_its_tasks_follow(sandbox, tmp_path):
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    template = {"nodeSelector": {"pool": "ci"}, "topologySpreadConstraints": [spread]}
    tasks = task("clone", workspace="src"), task("warm", workspace="cache"), task("notify")
    spec = {"params": [{"name": "tool", "value": "maven"}], "taskRunTemplate": {"podTemplate": template}}
    run = pipeline_run("r", *tasks, claims={"cache": "$(params.tool)"}, **spec)
    nodes = node("n1", labels={"pool": "ci"}), node("n2", labels={"pool": "ci"}), node("n3")

    timeline = await play(sandbox, tmp_path, *nodes, claim("maven"), run, assistant="workspaces")

    assert timeline.ok and [run.name for run in timeline.runs] == ["r"]
    assistants = {record.name: record for record in sandbox.pods(role="assistant")}
    assert len(assistants) == 2 and followed(*sandbox.pods(task="notify")) == []
    for record in (*sandbox.pods(task="clone"), *sandbox.pods(task="warm")):
        [leader] = (assistants[name] for name in followed(record))
        assert (leader.node, leader.claims) == (record.node, record.claims)
        assert leader.requests.to_manifest() == {"cpu": "50m", "memory": "100Mi"}
        assert leader.manifest["spec"]["nodeSelector"] == {"pool": "ci"}
        assert "topologySpreadConstraints" not in leader.manifest["spec"]
    await sandbox.until(lambda: not sandbox.pods(live=True))
    assert len(await sandbox.client.items(path("v1", "persistentvolumeclaims"))) == 2


async def test_isolated_runs_take_turns_and_their_claims_go_with_them(sandbox, tmp_path):
    runs = [pipeline_run(name, task("build", workspace=["src", "out"]), task("notify")) for name in "ab"]

    timeline = await play(sandbox, tmp_path, node("n1"), *runs, assistant="isolate-pipelinerun")

    first, second = sorted(sandbox.pods(role="assistant"), key=lambda record: record.bound)
    assert timeline.ok and first.ended < second.bound
    for leader in (first, second):
        assert [followed(record) for record in sandbox.pods(role="task", run=leader.run)] == [[leader.name]] * 2
        assert set(sandbox.pods(task="build", run=leader.run)[0].claims) == set(leader.claims)
        assert [name.endswith(leader.name) for name in leader.claims] == [True, True]
    await sandbox.until(lambda: not sandbox.view.claims)


async def test_runs_that_the_assistant_strands_say_why(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(stall, "SCHEDULER", stall.CERTAIN)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "services", "namespace": "scoped"}}
    objects = [
        node("n1"),
        quota | {"spec": {"scopes": ["NotTerminating"], "hard": {"pods": "0"}}},
        claim("db", "ReadWriteOncePod"),
        pod("database", claims="db"),
        pipeline_run("two", task("copy", workspace=["from", "to"])),
        pipeline_run("taken", task("alter", workspace="db"), claims={"db": "db"}),
        pipeline_run("scoped", task("clone", workspace="src"), namespace="scoped"),
        event("killController"),
    ]

    timeline = await play(sandbox, tmp_path, *objects, assistant="workspaces")

    said = {run.name: f"{run.outcome}: {run.message}" for run in timeline.runs}
    assert said["two"] == "Failed: Task copy: more than one PersistentVolumeClaim is bound."
    assert said["taken"].startswith("CannotProceed: Its assistant cannot be scheduled")
    assert said["scoped"].startswith("CannotProceed: Its assistant cannot be created") and "quota" in said["scoped"]
    assert any("did nothing: Moorage was not running" in note for note in timeline.notes)
