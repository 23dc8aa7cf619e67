"""Whole repositories as input: bare Pipelines, many runs, other people's charts, and learned sizes."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.cli.inputs import read_inputs
from moorage.sandbox import names
from tests.cli.test_plan import plan, planned
from tests.sandbox.manifests import LOCAL, node, pipeline_run, storage_class, task


def text(*objects):
    return yaml.safe_dump_all(objects)


def pipeline(name, *tasks, **options):
    spec = pipeline_run(name, *tasks, **options)["spec"]["pipelineSpec"]
    return {"apiVersion": "tekton.dev/v1", "kind": "Pipeline", "metadata": {"name": name}, "spec": spec}


def trigger(*bindings):
    run = pipeline_run("triggered") | {"spec": {"pipelineRef": {"name": "$(tt.params.name)"}, "workspaces": bindings}}
    head = {"apiVersion": "triggers.tekton.dev/v1beta1", "kind": "TriggerTemplate", "metadata": {"name": "push"}}
    return head | {"spec": {"params": [{"name": "name"}], "resourcetemplates": [json.loads(json.dumps(run))]}}


def sizes(memory, pipeline="app"):
    return {"tasks": [{"namespace": "ci", "pipeline": pipeline, "task": "build", "runs": 3, "memory": memory}]}


def inputs(tmp_path, *objects):
    (tmp_path / "in.yaml").write_text(text(*objects))
    return read_inputs([str(tmp_path / "in.yaml")])


CLONE = pipeline("app", task("clone", None, ["ssh", "src"]), task("build", None, "src", after="clone"))
SECRET = {"name": "ssh", "secret": {"secretName": "git"}}


def test_bare_pipeline_is_bound_as_the_files_triggers_bind_those_names(tmp_path):
    source = pipeline_run("x", task("a", None, "src"))["spec"]["workspaces"][0]

    found = inputs(tmp_path, CLONE, trigger(source, SECRET))

    [(run, _)] = found.runs
    assert run["spec"]["workspaces"] == [SECRET, source] and not any(found.made_up_workspaces.values())
    assert any("Left out run triggered" in note for note in found.notes)


def test_try_makes_up_one_claim_at_most_for_the_workspace_that_most_tasks_use(tmp_path):
    found = inputs(tmp_path, CLONE)

    assert [list(binding)[1] for binding in found.runs[0][0]["spec"]["workspaces"]] == [
        "emptyDir",
        "volumeClaimTemplate",
    ]
    assert found.made_up_workspaces == {("default", "app"): ("ssh", "src")}


def test_no_verdict_of_plan_rests_on_a_made_up_claim():
    nodes = node("big", "32Gi"), node("gpu", "4Gi")
    nodes[1]["status"]["allocatable"]["cpu"] = "64"
    tasks = task("link", "20Gi", "src"), task("test", None, "src", after="link", requests={"cpu": "32"})
    cluster = *nodes, storage_class(provisioner=LOCAL)

    assert planned(text(pipeline_run("app", *tasks), *cluster), exit_code=1)["verdict"] == "CannotFinish"
    bare = planned(text(pipeline("app", *tasks), *cluster))
    assert bare["verdict"] == "Unknown" and "made-up claim for workspace src" in bare["unknown"][0]
    assert planned(text(pipeline("app", task("link", "99Gi", "src")), *cluster), exit_code=1)["problems"]


def test_many_runs_lead_with_what_needs_attention_and_give_the_detail_on_request():
    runs = [pipeline(f"java-{index}", task("build", "1Gi", "src")) for index in range(300)]
    files = text(*runs, pipeline("huge", task("link", "99Gi", "src")), node("only"))

    lines = plan(files, exit_code=1).splitlines()

    assert len(lines) < 15 and lines[1] == "1 of 301 runs can never finish: default/huge."
    assert lines[3].startswith("Cannot finish: No node can run task link")
    assert any(line.split()[:3] == ["300", "memory", "1Gi"] for line in lines)
    assert plan(files, "--detail", "java-29?").count("Group 1") == 10


def test_detail_of_a_run_that_is_not_there_is_an_error():
    result = CliRunner().invoke(app, ["plan", "-", "--detail", "ap"], input=text(CLONE))

    assert "no run has such a name. There are app." in str(result.exception)


def test_an_applications_chart_costs_one_note_and_a_tekton_template_is_still_an_error(tmp_path):
    (tmp_path / "app.yaml").write_text(text(pipeline_run("app", task("build"))))
    (chart := tmp_path / "chart" / "templates").mkdir(parents=True)
    (chart.parent / "values.yaml").write_text("replicas: 1\n")
    template = "{{- if .Values.on }}\napiVersion: %s\nkind: %s\nmetadata: {name: x}\n{{- end }}\n"
    for kind in ("Deployment", "ServiceAccount", "Pod", "PersistentVolumeClaim", "PodDisruptionBudget"):
        (chart / f"{kind}.yaml").write_text(template % ("v1", kind))

    def outcome():
        return json.loads(CliRunner().invoke(app, ["plan", str(tmp_path), "-o", "json"]).stdout)

    assert (outcome()["errors"], len(outcome()["notes"])) == ([], 1)
    (chart / "task.yaml").write_text(template % ("tekton.dev/v1", "Task"))
    assert len(outcome()["errors"]) == 1


@pytest.mark.parametrize(
    ("memory", "verdict"), [("6758Mi", "CanFinish"), ("17Gi", "CanFinish"), ("20Gi", "CannotFinish")]
)
def test_learned_sizes_say_whether_a_pipeline_that_requests_nothing_fits(memory, verdict):
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "q"},
        "spec": {"hard": {"memory": "1Gi"}},
    }

    found = planned(text(sizes(memory), CLONE, node("only"), quota), exit_code=int(verdict == "CannotFinish"))

    assert found["verdict"] == verdict and found["tasks"][1]["requests"] == {}
    assert found["groups"][0]["peak"]["memory"] == found["tasks"][1]["learnedMemory"] == memory.replace("17", "16")


def test_sizes_that_cannot_be_used_are_not_passed_over_in_silence():
    assert "No run in the files is of other" in plan(text(sizes("1Gi", "other"), CLONE))
    result = CliRunner().invoke(app, ["plan", "-"], input=text(sizes("plenty"), CLONE))
    assert result.exit_code == 2 and "<stdin>:2: sizes: memory is not an amount" in result.stderr


def test_try_has_tasks_use_their_sizes_and_moorage_know_them(tmp_path):
    found = inputs(tmp_path, sizes("6758Mi"), CLONE)

    [spec] = found.runs[0][0]["spec"]["taskRunSpecs"]
    [record] = [obj for obj in found.objects if obj["kind"] == "PipelineHistory"]
    assert (spec["pipelineTaskName"], spec["metadata"]["annotations"]) == ("build", {names.MEMORY: "6144Mi"})
    assert record["sizes"]["build"]["typical"] == 6144
