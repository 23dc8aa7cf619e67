"""One bad file does not stop the rest."""

import pytest
import yaml

from tests.offline.assembly.support import (
    compile_task,
    core,
    invoke,
    memories,
    node,
    only_task,
    planned,
    remote,
    run_of,
    write,
)

REF = {"name": "compile"}
BROKEN = 'apiVersion: tekton.dev/v1\nkind: Task\nmetadata: {name: compile}\nspec: "\n'


def test_every_error_is_listed_with_its_file_and_line_beside_the_good_plans():
    write("ci/a.yaml", "kind: Pipeline\napiVersion: tekton.dev/v1\nspec: [\n", run_of(REF, "after"), "a: b: c\n")
    write("ci/b.yaml", compile_task("1Gi"), run_of({"name": "absent"}, "lost"), run_of(REF, "good"))
    items = [{"kind": "Node", "metadata": {}}, node("n1", "1GB"), node("n2")]
    write("ci/c.yaml", {"apiVersion": "v1", "kind": "List", "items": items})

    report = planned("ci", "gone.yaml", exit_code=2)

    assert [(error["file"], error["line"]) for error in report["errors"]] == [
        ("ci/a.yaml", 4), ("ci/a.yaml", 18), ("ci/c.yaml", 3), ("ci/c.yaml", 12),
        ("gone.yaml", 0), ("ci/b.yaml", 25),
    ]  # fmt: skip
    assert [(run["name"], run["verdict"]) for run in report["runs"]] == [("after", "CanFinish"), ("good", "CanFinish")]


def test_many_runs_end_with_a_line_each():
    tasks = compile_task("1Gi"), compile_task("24Gi", name="link")
    refs = {"fits": REF, "large": {"name": "link"}, "remote": remote("hub", name="x"), "lost": {"name": "absent"}}

    result = invoke(write("f.yaml", node(), *tasks, *(run_of(ref, name) for name, ref in refs.items())), exit_code=2)

    assert result.stdout.splitlines()[-8:] == [
        "RUN             PEAK         VERDICT        UNKNOWNS",
        "default/fits    memory 1Gi   can finish     0",
        "default/large   memory 24Gi  cannot finish  0",
        "default/remote  ?            not known      1",
        "default/lost    -            refused        -",
        "",
        "1 of 3 runs can never finish: default/large.",
        "Not everything is planned: 1 error, in f.yaml.",
    ]
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("text", [BROKEN, "apiVersion: [\n"], ids=["named", "only by its file"])
def test_a_broken_definition_is_not_replaced_by_another_version(text):
    write("lib/compile/0.1/compile.yaml", compile_task("1Gi"))
    write("lib/compile/0.2/compile.yaml", text)
    runs = (run_of(remote("hub", name="compile", version=version), f"r{version}") for version in ("0.1", "0.2"))

    report = planned(write("runs.yaml", *runs, run_of(REF)), "--tasks", "lib", exit_code=2)

    assert [(run["name"], run["tasks"][0]["requests"]) for run in report["runs"]] == [
        ("r0.1", {"memory": "1Gi"}),
        ("run", {}),
    ]
    assert [error["file"] for error in report["errors"]] == ["lib/compile/0.2/compile.yaml"]


def test_a_broken_definition_in_the_files_is_not_replaced_by_the_librarys():
    write("lib/compile.yaml", compile_task("1Gi"))

    report = planned(write("f.yaml", BROKEN, run_of(REF)), "--tasks", "lib", exit_code=2)

    assert (report["runs"], len(report["errors"])) == ([], 1)


def test_a_library_that_is_not_there_is_an_error():
    report = planned(write("f.yaml", compile_task("1Gi"), run_of(REF)), "--tasks", "absent", exit_code=2)

    assert "no such file or folder" in report["errors"][0]["message"]


def test_a_broken_file_of_another_kind_in_a_folder_costs_a_note_but_a_broken_node_is_an_error():
    write("ci/run.yaml", compile_task("1Gi"), run_of(REF))
    write("ci/chart/web.yaml", "apiVersion: apps/v1\nkind: Deployment\nspec: {{ .Values.spec }}\n")

    assert "ci/chart/web.yaml" in planned("ci")["notes"][0]
    write("ci/node.yaml", node() | {"kind": "Nodee"})
    assert "Write Node" in planned("ci", exit_code=2)["errors"][0]["message"]


def test_of_a_key_that_is_given_twice_the_later_counts_as_in_kubectl():
    text = yaml.dump(compile_task("1Gi")).replace("memory: 1Gi", "memory: 1Gi\n        memory: 3Gi")

    report = planned(write("f.yaml", text, run_of(REF)))

    assert memories(report) == ["3Gi"]
    assert report["runs"][0]["warnings"][0].startswith("f.yaml:12: the key 'memory' is given twice")


def test_of_an_object_that_is_given_twice_the_later_counts_as_in_kubectl():
    path = write("f.yaml", node("n1", "32Gi"), node("n1", "2Gi"), compile_task("3Gi"), run_of(REF))

    (run,) = planned(path, exit_code=1)["runs"]

    assert "Node n1 differs between f.yaml:4 and f.yaml:13" in run["warnings"][0]


def test_a_definition_that_is_given_twice_is_doubted():
    memory, unknown = only_task(write("f.yaml", compile_task("1Gi"), compile_task("2Gi"), run_of(REF)))

    assert (memory, "differs between" in unknown) == ("2Gi", True)


def test_each_folder_keeps_its_own_quota():
    for folder, memory in (("dev", "1Gi"), ("prod", "9Gi")):
        quota = core("ResourceQuota", "q", spec={"hard": {"memory": memory}})
        write(f"{folder}/all.yaml", quota, compile_task("3Gi"), run_of(REF))

    runs = planned(".", exit_code=1)["runs"]

    assert [(run["file"], bool(run["problems"])) for run in runs] == [("dev/all.yaml", True), ("prod/all.yaml", False)]
