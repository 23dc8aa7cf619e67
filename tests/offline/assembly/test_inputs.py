"""A small file for each kind of fault that public repositories showed."""

from pathlib import Path

import pytest

from tests.offline.assembly.support import invoke, memories, planned


@pytest.fixture(autouse=True)
def among_the_inputs(in_a_folder_of_its_own, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "inputs")


def test_a_broken_sample_in_a_library_costs_a_note():
    report = planned("bad-sample/run.yaml", "--tasks", "bad-sample/lib", "--strict")

    assert memories(report) == ["1Gi"]
    assert "samples/run.yaml" in report["notes"][0]


@pytest.mark.parametrize(
    "arguments",
    [
        "versions/run.yaml --tasks versions/lib",
        "taskref-version.yaml --tasks versions/lib",
        "pac-annotation/.tekton",
        "kustomize",
    ],
)
def test_the_task_that_would_really_run_needs_24gi(arguments, kubectl):
    (run,) = planned(*arguments.split(), "node16.yaml", exit_code=1)["runs"]

    assert "16Gi of the 24Gi" in run["problems"][0]


def test_an_unknown_task_fails_only_with_strict():
    assert "--resolve fetches" in invoke("versions/run.yaml").stdout
    assert "--strict fails for 1 unknown" in invoke("versions/run.yaml", "--strict", exit_code=1).stdout


def test_a_stray_field_is_a_warning_where_pipelines_as_code_drops_it():
    extra, good = planned("one-bad-file")["runs"]

    assert extra["warnings"] == [
        "one-bad-file/extra.yaml:7: Pipelines-as-Code drops what Tekton has no field for: spec.description."
    ]
    assert (good["name"], good["warnings"]) == ("good", [])


def test_a_node_pool_may_supply_the_node():
    arguments = "versions/run.yaml", "node16.yaml", "nodepool.yaml", "--tasks", "versions/lib"

    printed = invoke(*arguments).stdout

    assert "NodePool ci may supply a node" in printed
    assert not any(words in printed for words in ("does not bear", "can finish", "never"))
    assert planned(*arguments, "--strict", exit_code=1)["runs"][0]["verdict"] == "NeedsNode"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("memory: 12Gi", "memory: 1Gi", "zone=b"), ("zone: b", "zone: a", "beside its other pods, 4Gi of the 10Gi")],
)
def test_a_volumes_zone_label_and_a_pods_own_resources_each_stop_the_run(tmp_path, old, new, reason):
    (tmp_path / "f.yaml").write_text(Path("taken-and-out-of-zone.yaml").read_text().replace(old, new))

    invoke("taken-and-out-of-zone.yaml", exit_code=1)
    assert reason in planned(tmp_path / "f.yaml", exit_code=1)["runs"][0]["problems"][0]


@pytest.mark.parametrize(("file", "limit"), [("nested-64000.yaml", "4,000 tasks"), ("cel-doubles.yaml", "CEL")])
def test_a_costly_run_is_refused_with_its_limit_beside_the_plan_of_another(file, limit):
    report = planned(file, "one-bad-file/good.yaml", exit_code=2)

    (error,) = report["errors"]
    assert (error["file"], error["line"], limit in error["message"]) == (file, 5, True)
    assert [run["name"] for run in report["runs"]] == ["good"]


def test_a_matrix_over_claims_is_planned():
    (run,) = planned("matrix-of-claims.yaml")["runs"]

    assert [group["peak"] for group in run["groups"]] == [{"cpu": "25600m", "memory": "256Gi"}]
