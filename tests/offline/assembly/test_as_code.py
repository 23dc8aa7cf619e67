"""Runs that Pipelines-as-Code applies."""

import pytest

from tests.offline.assembly.support import compile_task, memories, only_task, planned, remote, run_of, write
from tests.tekton.builders import TEMPLATE, step, task, tekton

REF = {"name": "compile"}


def annotated(obj, **annotations):
    obj["metadata"]["annotations"] = {f"pipelinesascode.tekton.dev/{key}": value for key, value in annotations.items()}
    return obj


@pytest.mark.parametrize("path", ["repo", "repo/.tekton", "repo/.tekton/ci/push.yaml"])
def test_an_annotations_file_comes_before_a_task_of_that_name_in_the_tekton_folder(path):
    write("repo/ci/build.yaml", compile_task("24Gi"))
    write("repo/.tekton/ci/compile.yaml", compile_task("1Gi"))
    write("repo/.tekton/ci/push.yaml", run_of(REF, annotations={"task-2": "[git-clone, ./ci/build.yaml]"}))

    assert only_task(path) == ("24Gi", "")


def test_a_task_from_the_hub_comes_before_one_in_the_tekton_folder_too():
    write(".tekton/push.yaml", run_of(REF, annotations={"task": "compile"}), compile_task("1Gi"))

    assert only_task(".tekton") == (
        None,
        "Pipelines-as-Code fetches Task compile from a hub. Supply it with --tasks DIR.",
    )


@pytest.mark.parametrize("path", [".", ".tekton"])
def test_a_pipeline_brings_its_own_tasks_and_the_run_can_replace_them(path):
    pipeline = tekton("Pipeline", "p", {"tasks": [task("a", taskRef=REF)]})
    write("ci/pipeline.yaml", annotated(pipeline, task="ci/usual.yaml"))
    write("ci/usual.yaml", compile_task("2Gi"))
    write("ci/large.yaml", compile_task("24Gi"))
    for name, more in (("one", {}), ("two", {"task": "ci/large.yaml"})):
        run = tekton("PipelineRun", name, {"pipelineRef": {"name": "p"}})
        write(f".tekton/{name}.yaml", annotated(run, pipeline="ci/pipeline.yaml", **more))

    assert memories(planned(path, "--strict")) == ["24Gi", "2Gi"]


def test_a_task_is_written_into_the_run_so_that_its_workspaces_reach_it():
    write("ci/t.yaml", tekton("Task", "compile", {"steps": [step(workingDir="$(workspaces.src.path)")]}))
    write(".tekton/r.yaml", run_of(REF, annotations={"task": "ci/t.yaml"}, workspaces=[{"name": "src", **TEMPLATE}]))

    assert planned(".tekton")["runs"][0]["tasks"][0]["claims"] == ["template:src"]


def test_a_file_that_the_checkout_lacks_is_unknown():
    write(".tekton/push.yaml", run_of(REF, annotations={"task": "ci/gone.yaml"}))

    assert "ci/gone.yaml is not in this checkout" in only_task(".tekton")[1]


@pytest.mark.parametrize(
    ("location", "file", "words"),
    [
        ("../outside.yaml", "repo/.tekton/push.yaml", "outside the repository"),
        ("ci/pipeline.yaml", "repo/.tekton/push.yaml", "does not start with a Task"),
        ("ci/bad.yaml", "repo/ci/bad.yaml", "Write 2Gi"),
    ],
)
def test_an_annotation_that_leads_to_no_good_task_is_an_error(location, file, words):
    write("outside.yaml", compile_task("1Gi"))
    write("repo/ci/pipeline.yaml", tekton("Pipeline", "compile", {}))
    write("repo/ci/bad.yaml", compile_task("2GB"))
    write("repo/.tekton/push.yaml", run_of(REF, annotations={"task": location}))

    (error,) = planned("repo/.tekton", exit_code=2)["errors"]

    assert (error["file"], words in error["message"]) == (file, True)


def test_a_stray_field_is_dropped_by_a_resolver_but_refused_by_the_webhook():
    write("lib/t.yaml", tekton("Task", "compile", {"steps": [step("2Gi", resources={"requests": {"memory": "9Gi"}})]}))

    report = planned(write("r.yaml", run_of(remote("hub", name="compile"))), "--tasks", "lib")
    (error,) = planned(write("r.yaml", run_of(REF)), "--tasks", "lib", exit_code=2)["errors"]

    assert memories(report) == ["2Gi"]
    assert "spec.steps[0].resources" in report["runs"][0]["warnings"][0]
    assert "Tekton has no field resources" in error["message"]
