import json
import math

import pytest

from moorage.sandbox import names
from moorage.sandbox.workload import Workload, parse_seconds, termination_messages


def task_pod(*commands, name="run-build-pod", sidecar=False, flags=(), **notes):
    containers = [
        {"name": f"step-{n}", "args": ["-wait_file", "/x", *flags, "-entrypoint", program, "--", *arguments]}
        for n, (program, *arguments) in enumerate(command.split() for command in commands)
    ]
    annotations = {names.PREFIX + key.replace("_", "-"): value for key, value in notes.items()}
    containers += [{"name": "sidecar-db", "command": ["sleep", "99"]}] * sidecar
    return {"metadata": {"name": name, "annotations": annotations}, "spec": {"containers": containers}}


@pytest.mark.parametrize(
    ("commands", "seconds"),
    [
        (["sleep 2", "make all", "/bin/sleep 0.5 1m"], 62.5),
        (["make sleep 5"], 1),
        (["sleep soon"], 1),
        (["sleep 0"], 0),
        (["sleep infinity"], math.inf),
        (["sleep 2", "false", "sleep 30"], 2),
    ],
)
def test_task_lasts_as_long_as_its_sleeps_or_else_a_second(commands, seconds):
    assert Workload.of(task_pod(*commands)).seconds == seconds


def test_pod_without_steps_never_ends_unless_it_is_told_to():
    assert Workload.of(task_pod(sidecar=True)).seconds == math.inf
    assert Workload.of(task_pod(sidecar=True, seconds="3s")).seconds == 3


def test_false_fails_its_step_unless_that_may_fail():
    assert Workload.of(task_pod("true", "false", "true")).failing == "step-1"
    assert Workload.of(task_pod("false", flags=["-on_error", "continue"])).failing == ""


def test_task_fails_for_as_many_attempts_as_it_is_told():
    attempts = ["t-pod", "t-pod-retry1", "t-pod-retry2"]

    assert [bool(Workload.of(task_pod("make", name=n, fail_attempts="2")).failing) for n in attempts] == [1, 1, 0]


def test_only_a_task_with_sidecars_lingers():
    assert Workload.of(task_pod("make")).linger == 0
    assert Workload.of(task_pod("make", sidecar=True)).linger > 0
    assert Workload.of(task_pod("make", sidecar=True, sidecar_seconds="5")).linger == 5


def test_results_have_the_declared_types_and_the_chosen_values():
    declared = [{"name": "sha"}, {"name": "arches", "type": "array"}, {"name": "image", "properties": {"url": {}}}]
    pod = task_pod("make", results='{"arches": ["amd64", "arm64"]}')

    entries = json.loads(termination_messages(pod, {"results": declared})["step-0"])

    values = {entry["key"]: entry["value"] for entry in entries}
    assert values == {"sha": "simulated", "arches": '["amd64", "arm64"]', "image": '{"url": "simulated"}'}


@pytest.mark.parametrize(
    ("text", "seconds"), [(2, 2), ("1h0m30s", 3630), ("250ms", 0.25), ("-1", None), ("", None), ("2 s", None)]
)
def test_lengths_of_time(text, seconds):
    assert parse_seconds(text) == seconds
