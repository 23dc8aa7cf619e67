"""In a cluster, a prediction takes up what Tekton has fetched and settled."""

import base64

import yaml

from moorage.model.resources import Resources
from tests.tekton.builders import params, run, spec, task, tasks_of, tekton

OWNED = {"ownerReferences": [{"uid": "run-uid"}]}
SOURCE = task("source", taskSpec=spec(results=[{"name": "out"}]))


def request(resolver, asked, answer):
    return {
        "kind": "ResolutionRequest",
        "metadata": {"name": str(asked), "labels": {"resolution.tekton.dev/type": resolver}, **OWNED},
        "spec": {"params": asked},
        "status": {"data": base64.b64encode(answer.encode()).decode()},
    }


def task_run(name, **status):
    return tekton("TaskRun", f"run-{name}", {}, labels={"tekton.dev/pipelineTask": name}, **OWNED) | {"status": status}


def started(manifest, *names, **status):
    return manifest | {"status": {"childReferences": [{"pipelineTaskName": name} for name in names], **status}}


def memory_of(task):
    return task.requests.to_manifest().get("memory")


def test_each_reference_gets_the_answer_to_its_own_request():
    def ref(revision):
        return {"resolver": "git", "params": params(pathInRepo="t.yaml", revision=revision)}

    old = {"apiVersion": "tekton.dev/v1beta1", "kind": "Task", "metadata": {"name": "t"}}
    old["spec"] = {"steps": [{"image": "busybox", "resources": {"requests": {"memory": "2Gi"}}}]}
    answers = [
        request("git", ref("v1")["params"][::-1], yaml.dump(old)),
        request("git", ref("v2")["params"], yaml.dump(tekton("Task", "t", spec("3Gi")))),
        request("git", ref("bomb")["params"], "a: &a [*a]"),
    ]
    manifest = run(*(task(name, taskRef=ref(name)) for name in ("v1", "v2", "v3", "bomb")))

    tasks = tasks_of(manifest, *answers, strict=False)

    assert [memory_of(task) for task in tasks.values()] == ["2Gi", "3Gi", None, None]
    assert [bool(task.unknown) for task in tasks.values()] == [False, False, True, True]


def test_started_run_keeps_to_its_stored_pipeline_and_a_file_falls_back_on_it():
    manifest = tekton("PipelineRun", "run", {"pipelineRef": {"name": "p"}})
    manifest["status"] = {"pipelineSpec": {"tasks": [task("stored")]}}
    edited = tekton("Pipeline", "p", {"tasks": [task("edited")]})

    assert list(tasks_of(manifest, edited, strict=False)) == ["stored"]
    assert list(tasks_of(manifest, edited)) == ["edited"]
    assert list(tasks_of(manifest)) == ["stored"]


def test_deleted_task_is_read_from_its_task_run():
    manifest = started(run(task("a", taskRef={"name": "gone"})), "a")

    predicted = tasks_of(manifest, task_run("a", taskSpec=spec("5Gi")), strict=False)["a"]

    assert predicted.requests == Resources.parse({"memory": "5Gi"})


def test_results_settle_matrices_claims_and_guards():
    each = task("each", matrix={"params": params(item="$(tasks.source.results.all[*])")})
    guarded = task("guarded", when=[{"input": "$(tasks.source.results.out)", "operator": "in", "values": ["x"]}])
    user = task("user", "source", workspaces=[{"name": "w"}])
    binding = {"name": "w", "persistentVolumeClaim": {"claimName": "$(tasks.source.results.out)"}}
    source = task("source", taskSpec=spec(results=[{"name": "out"}, {"name": "all"}]))
    manifest = started(run(source, each, guarded, user, workspaces=[binding]), "source")

    before = tasks_of(manifest, task_run("source"), strict=False)
    after = tasks_of(manifest, task_run("source", results=params(out="cache", all=["a", "b", "c"])), strict=False)

    assert (before["each"].pods, before["guarded"].pods, before["user"].claims) == (1, 1, ())
    assert "depends on a result" in before["user"].unknown[0]
    assert (after["each"].pods, after["guarded"].pods, after["user"].claims[0].name) == (3, 0, "cache")
    assert after["each"].unknown == ()


def test_status_alone_gives_skips_and_the_width_of_a_started_matrix():
    each = task("each", matrix={"params": params(item="$(tasks.source.results.out[*])")})
    skips = [{"name": "late", "reason": "PipelineRun was stopping"}]
    manifest = started(run(SOURCE, each, task("late", "each")), "source", *["each"] * 4, skippedTasks=skips)

    tasks = tasks_of(manifest, strict=False)

    assert (tasks["each"].pods, tasks["each"].unknown) == (4, ())
    assert (tasks["late"].pods, tasks["late"].skipped) == (0, "PipelineRun was stopping")
    assert tasks_of(manifest)["late"].pods == 1
