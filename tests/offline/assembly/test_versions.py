"""A reference gets the version that it pins, and where that cannot be told the plan says so."""

import pytest

from moorage.cli.inputs import read_inputs
from moorage.offline.remote.versions import allows, version_of
from tests.offline.assembly.support import compile_task, memories, only_task, planned, remote, run_of, write
from tests.tekton.builders import run, task, tekton

DIGEST = "@sha256:" + "0" * 64


@pytest.fixture(params=["folders", "labels", "file names"])
def library(request):
    for i, (version, memory) in enumerate((("0.1", "1Gi"), ("0.9", "9Gi"), ("0.10", "10Gi"))):
        if request.param == "labels":
            write(f"lib/{i}.yaml", compile_task(memory, version))
        else:
            name = f"lib/compile/{version}/compile.yaml" if request.param == "folders" else f"lib/c-{version}.yaml"
            write(name, compile_task(memory))


def counted(ref, **fields):
    return only_task(write("run.yaml", run_of(ref, **fields)), "--tasks", "lib")


@pytest.mark.parametrize(
    "ref",
    [
        remote("hub", name="compile", version="0.9"),
        remote("hub", name="compile", version="0.9.0"),
        remote("hub", name="compile", version=">= 0.1, < 0.10"),
        remote("hub", name="compile", version="$(params.v)"),
        remote("bundles", name="compile", bundle=f"registry.example:5000/task-compile:0.9{DIGEST}"),
        remote("bundles", name="compile", bundle="registry.example/task-compile:0.9-1a2b3c"),
        remote("git", url="https://git.example/c", pathInRepo="task/compile/0.9/compile.yaml"),
        remote("git", url="https://git.example/c", pathInRepo="task/compile/0.9/task.yaml"),
        remote("http", url="https://git.example/raw/main/task/compile/0.9/compile.yaml?raw=1"),
        {"name": "compile", "version": "0.9"},
    ],
    ids=range(10),
)
def test_a_pin_gets_its_version(library, ref):
    assert counted(ref, params=[{"name": "v", "value": "0.9"}]) == ("9Gi", "")


def test_an_annotation_pins_too_and_takes_the_newest_where_it_does_not(library):
    assert counted({"name": "compile"}, annotations={"task": "[other, compile:0.1]"}) == ("1Gi", "")
    assert counted({"name": "compile"}, annotations={"task": "compile"}) == ("10Gi", "")


def test_a_version_that_the_library_lacks_is_unknown(library):
    memory, unknown = counted(remote("hub", name="compile", version="0.5"))

    assert memory is None
    assert "pinned to version 0.5, but the copies here have 0.1, 0.9 and 0.10" in unknown


def test_another_patch_of_the_version_is_counted_and_doubted(library):
    memory, unknown = counted(remote("bundles", name="compile", bundle="r.example/c:0.9.3"))

    assert (memory, "pinned to version 0.9.3" in unknown) == ("9Gi", True)


@pytest.mark.parametrize(
    "ref", [{"name": "compile"}, remote("bundles", name="compile", bundle=f"r.example:5000/c{DIGEST}")], ids=range(2)
)
def test_where_the_version_cannot_be_told_the_newest_is_counted_and_doubted(library, ref):
    memory, unknown = counted(ref)

    assert (memory, "cannot be told" in unknown) == ("10Gi", True)


def test_versions_that_request_the_same_leave_only_a_warning():
    write("lib/t.yaml", compile_task("1Gi", "0.1"), compile_task("1Gi", "0.2", description="new"))

    (found,) = planned(write("run.yaml", run_of({"name": "compile"})), "--tasks", "lib", "--strict")["runs"]

    assert "cannot be told" in found["warnings"][0]


def test_the_only_copy_stands_in_with_a_warning_if_it_has_no_version():
    write("lib/t.yaml", compile_task("3Gi"))

    report = planned(write("run.yaml", run_of(remote("hub", name="compile", version="0.9"))), "--tasks", "lib")

    assert memories(report) == ["3Gi"]
    assert "does not say which" in report["runs"][0]["warnings"][0]


def test_a_label_counts_over_a_number_in_a_path_that_is_not_a_catalogs():
    write("lib/v1/tasks.yaml", compile_task("1Gi", "0.1"), compile_task("2Gi", "1.0"))

    assert counted(remote("hub", name="compile", version="0.1")) == ("1Gi", "")


def test_a_path_finds_its_file_whatever_the_task_is_named():
    write("lib/managed/sign/sign.yaml", compile_task("1Gi", name="sign"))
    write("lib/internal/sign/sign.yaml", compile_task("2Gi", name="sign-inside"))

    assert counted(remote("git", pathInRepo="internal/sign/sign.yaml")) == ("2Gi", "")


def test_a_run_is_not_refused_for_a_version_that_was_guessed():
    write("lib/t.yaml", compile_task("1Gi", "0.1"), compile_task("2Gi", "0.2", params=[{"name": "new"}]))

    write("lib/u.yaml", compile_task("3Gi", "0.1", "clone"), compile_task("4Gi", "0.2", "clone"))
    tasks = (task(name, taskRef={"name": name}) for name in ("clone", "compile"))

    clone, unsuited = planned(write("run.yaml", run(*tasks)), "--tasks", "lib")["runs"][0]["tasks"]

    assert (clone["requests"], unsuited["requests"]) == ({"memory": "4Gi"}, {})
    assert "does not seem to suit this run" in unsuited["unknown"][0]


def test_each_run_gets_the_definitions_that_are_nearest_to_its_file():
    pipeline = tekton("Pipeline", "p", {"tasks": [task("a", taskRef={"name": "compile"})]})
    for folder, memory in (("dev", "1Gi"), ("prod", "24Gi")):
        write(f"{folder}/definitions.yaml", pipeline, compile_task(memory))
        write(f"{folder}/samples/run.yaml", tekton("PipelineRun", "run", {"pipelineRef": {"name": "p"}}))

    assert memories(planned(".", "--strict")) == ["1Gi", "24Gi"]


def test_the_sandbox_gets_the_pinned_version_under_a_reference_that_tekton_takes(library):
    inputs = read_inputs([write("run.yaml", run_of({"name": "compile", "version": "0.9"}))], ["lib"])

    manifest, copy = inputs.objects
    assert manifest["spec"]["pipelineSpec"]["tasks"][0]["taskRef"] == {"name": "compile"}
    assert copy["spec"]["steps"][0]["computeResources"]["requests"]["memory"] == "9Gi"


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [("1.2", "1.2.0"), ("!= 1.2", "1.1 1.2.5 1.3 2"), ("~> 1.2", "1.2.0 1.2.5 1.3"), ("~> 1.2.0", "1.2.0 1.2.5")],
)
def test_a_constraint_allows_what_it_does_in_the_hub_resolver(constraint, allowed):
    versions = "1.1", "1.2.0", "1.2.5", "1.3", "2"

    assert [version for version in versions if allows(constraint, version_of(version))] == allowed.split()
