import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.model.resources import Resources
from tests.tekton.cases import CASES, recorded

SAMPLES = Path(__file__).parents[1] / "offline" / "files" / "samples"
BUILD = (SAMPLES / "build.yaml").read_text(encoding="utf-8")
WITHOUT_NODES = BUILD.split("---\n", 2)[2]


def plan(text, *options, exit_code=0, env=None):
    env = {"FORCE_COLOR": None, "NO_COLOR": None} | (env or {})
    result = CliRunner().invoke(app, ["plan", "-", *options], input=text, env=env, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout


def planned(text, *options, exit_code=0):
    (run,) = json.loads(plan(text, "-o", "json", *options, exit_code=exit_code))["runs"]
    return run


def command(*arguments, text="", python=(), env=None):
    line = [sys.executable, *python, "-m", "moorage", "plan", *arguments]
    return subprocess.run(line, input=text, capture_output=True, encoding="utf-8", timeout=60, env=env)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_json_has_the_pods_that_tekton_made(case):
    found = {
        task["name"]: {key: task[key] for key in ("pods", "claims", "nodeSelector")}
        | {"requests": Resources.parse(task["requests"])}
        if task["pods"]
        else {"pods": 0}
        for task in planned(case.read_text())["tasks"]
    }

    assert found == recorded(case)


def test_text_shows_tasks_peaks_and_nodes():
    assert plan(BUILD) == (
        "PipelineRun default/build: 3 tasks, 3 pods, mode workspaces\n"
        "\n"
        "  Group 1, on one node for workspace src\n"
        "    TASK   PODS  CPU   MEMORY  CLAIMS\n"
        "    clone  1     500m  1Gi     src\n"
        "    link   1     2     20Gi    src\n"
        "    test   1     500m  1Gi     src\n"
        "\n"
        "    Peak  cpu     2500m  link + test\n"
        "          memory  21Gi   link + test\n"
        "          pods    2      link + test\n"
        "\n"
        "    Nodes  yes  large\n"
        "           no   small: has 16Gi of the 20Gi of memory that task link needs\n"
        "\n"
        "The run can finish on the 2 nodes given.\n"
    )


def test_json_has_groups_with_their_peaks_and_nodes():
    assert planned(BUILD)["groups"] == [
        {
            "tasks": ["clone", "link", "test"],
            "claims": ["template:src"],
            "peak": {"cpu": "2500m", "memory": "21Gi"},
            "peakPods": 2,
            "peakTasks": {"cpu": ["link", "test"], "memory": ["link", "test"], "pods": ["link", "test"]},
            "peakIsExact": True,
            "nodes": {
                "atOnce": ["large"],
                "inTurns": {},
                "refused": {"small": "has 16Gi of the 20Gi of memory that task link needs"},
            },
        }
    ]


def test_yaml_says_what_json_does_to_kubernetes_tools_too():
    text = BUILD.replace("name: test", "name: 'y'")

    printed = plan(text, "-o", "yaml")

    assert yaml.safe_load(printed) == json.loads(plan(text, "-o", "json"))
    assert 'name: "y"' in printed


def test_a_run_that_can_never_finish_exits_with_1_in_every_format():
    text = BUILD.replace("32Gi", "18Gi")

    assert "No node can run task link" in planned(text, exit_code=1)["problems"][0]
    assert plan(text, exit_code=1).endswith("The run can never finish: default/build.\n")
    assert "%% Cannot finish: " in plan(text, "-o", "mermaid", exit_code=1)


def test_a_peak_that_fits_no_node_runs_in_turns():
    assert "in turns  large: has 20Gi of the 21Gi of memory of the peak" in plan(BUILD.replace("32Gi", "20Gi"))


def test_with_no_nodes_none_are_judged():
    assert "nodes" not in planned(WITHOUT_NODES)["groups"][0]
    assert "kubectl get nodes -o yaml" in plan(WITHOUT_NODES)


def test_a_runs_annotation_wins_over_the_flag_and_that_over_the_files():
    flags = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: feature-flags}, data: {coschedule: disabled}}"

    def mode(annotation, *options):
        text = BUILD.replace("  name: build\n", f"  name: build\n  annotations: {{{annotation}}}\n") + flags
        run = planned(text, *options)
        return run["mode"], len(run["groups"]), len(run["warnings"])

    assert mode("") == ("disabled", 0, 0)
    assert mode("", "--coschedule", "pipelineruns") == ("pipelineruns", 1, 0)
    assert mode("moorage.dev/coschedule: workspaces", "--coschedule", "pipelineruns") == ("workspaces", 1, 0)
    assert mode("moorage.dev/coschedule: tight", "--coschedule", "pipelineruns") == ("pipelineruns", 1, 1)


MATRIX = """
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: cross}
spec:
  taskRunTemplate: {podTemplate: {nodeSelector: {pool: ci}}}
  pipelineSpec:
    tasks:
      - name: build
        matrix: {params: [{name: arch, value: [amd64, arm64]}, {name: go, value: [old, new]}]}
        taskSpec:
          params: [{name: arch}, {name: go}]
          volumes: [{name: cache, persistentVolumeClaim: {claimName: cache-$(params.arch)}}]
          steps: [{image: go, computeResources: {requests: {cpu: 1}}, volumeMounts: [{name: cache, mountPath: /c}]}]
    finally:
      - {name: end, taskRef: {resolver: hub, params: [{name: name, value: notify}]}}
"""


def test_a_matrix_whose_pods_differ_is_one_task_with_parts():
    run = planned(MATRIX)

    build, end = run["tasks"]
    assert (build["name"], build["pods"], build["requests"]) == ("build", 4, {"cpu": "1"})
    assert (build["claims"], build["nodeSelector"]) == (["cache-amd64", "cache-arm64"], {"pool": "ci"})
    assert [(part["pods"], part["claims"]) for part in build["parts"]] == [(2, ["cache-amd64"]), (2, ["cache-arm64"])]
    assert [(group["tasks"], group["peak"]) for group in run["groups"]] == [(["build"], {"cpu": "2"})] * 2
    assert end["after"] == ["build"]


def test_a_task_that_cannot_be_fetched_is_unknown_until_it_is_supplied(tmp_path):
    (tmp_path / "notify.yaml").write_text(
        "{apiVersion: tekton.dev/v1, kind: Task, metadata: {name: notify},"
        " spec: {steps: [{image: curl, computeResources: {requests: {cpu: 2}}}]}}"
    )

    supplied = planned(MATRIX, "--tasks", str(tmp_path))["tasks"][1]

    assert "--tasks DIR" in planned(MATRIX)["tasks"][1]["unknown"][0]
    assert "Unknown: end: Task notify" in plan(MATRIX)
    assert (supplied["requests"], supplied["unknown"]) == ({"cpu": "2"}, [])


def test_mermaid_draws_the_graph_by_group():
    assert plan(BUILD, "-o", "mermaid").splitlines()[:11] == [
        "flowchart LR",
        '  subgraph r1["default/build"]',
        "    direction LR",
        '    subgraph r1g1["Group 1: workspace src (peak cpu 2500m, memory 21Gi)"]',
        '      r1t1["clone<br/>cpu 500m, memory 1Gi"]',
        '      r1t2["link<br/>cpu 2, memory 20Gi"]',
        '      r1t3["test<br/>cpu 500m, memory 1Gi"]',
        "    end",
        "    r1t1 --> r1t2",
        "    r1t1 --> r1t3",
        "  end",
    ]


def test_users_text_stays_text():
    text = BUILD.replace("name: src", r'name: "\e[2J\n::error::\"]<b>"')

    printed, drawn = plan(text), plan(text, "-o", "mermaid")

    assert r"workspace \x1b[2J\n::error::" in printed
    assert "#34;]#60;b#62;" in drawn
    assert not any("\x1b" in output or "\n::error" in output for output in (printed, drawn))


def test_colour_is_only_for_those_who_want_it():
    assert "\x1b[32m" in plan(BUILD, env={"FORCE_COLOR": "1"})
    assert "\x1b" not in plan(BUILD, env={"FORCE_COLOR": "1", "NO_COLOR": "1"})


def test_text_that_the_output_cannot_encode_is_spelled_out():
    done = command("-", text=BUILD.replace("name: src", "name: ☕"), env=os.environ | {"PYTHONIOENCODING": "latin-1"})

    assert r"workspace \u2615" in done.stdout


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (BUILD.replace("20Gi", "20GB"), "moorage: <stdin>:74: PipelineRun build: "),
        ("", "moorage: <stdin>: there is no PipelineRun or Pipeline"),
    ],
    ids=["quantity", "empty"],
)
def test_bad_input_exits_with_2_and_one_line(text, start):
    done = command("-", text=text)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith(start)


def test_planning_imports_nothing_that_only_a_cluster_needs():
    done = command("-", text=BUILD, python=["-X", "importtime"])

    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "yaml" in imported
    assert not imported & {"aiohttp", "lightkube", "cryptography", "rattler", "prometheus_client", "rich"}
