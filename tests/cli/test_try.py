"""`moorage try` as a process."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from moorage.cli.trial.command import DEMO
from moorage.sandbox.binaries import PROGRAMS
from tests.sandbox.manifests import node, pipeline_run, pod, task
from tests.sandbox.trials import scenario_from, write

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
RESULT_GUARD = TESTS / "sandbox/result-guard.yaml"


class Command:
    """Runs in a session and a temporary folder of its own, so that whatever it leaves behind can be seen."""

    def __init__(self, folder, *arguments):
        self.temporary = folder / "temporary"
        self.temporary.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "moorage", "try", *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(self.temporary)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self):
        try:
            self.out, self.err = self.process.communicate(timeout=120)
        finally:
            self.process.kill()
        assert "Traceback" not in self.err, self.err
        return self.process.returncode

    def leftovers(self):
        table = subprocess.run(["ps", "-A", "-o", "pid=,stat="], capture_output=True, text=True, check=True).stdout
        alive = [int(pid) for pid, state in map(str.split, table.splitlines()) if not state.startswith("Z")]
        return [*filter(self._is_ours, alive), *self.temporary.iterdir()]

    def _is_ours(self, pid):
        try:
            return os.getsid(pid) == self.process.pid
        except OSError:
            return False


@pytest.mark.quick
def test_demo_keeps_the_room_from_its_rival_and_writes_json_and_a_report(own_cluster, tmp_path):
    command = Command(tmp_path, "--demo", "-o", "json", "--report", "report.html", "--binaries", own_cluster)

    assert command.finish() == 0, command.err
    timeline = json.loads(command.out)
    pods = {pod["task"] or pod["name"]: pod for pod in timeline["pods"]}
    assert timeline["runs"][0]["nodes"] == ["large"]
    assert timeline["runs"][0]["decisions"][0]["reason"] == "Placed"
    assert pods["rival"]["created"] < pods["clone"]["ended"] < pods["link"]["ended"] <= pods["rival"]["bound"]
    assert [node["name"] for node in timeline["nodes"] if node["held"]] == ["large"]
    assert "build-1/link starts on large" in command.err and "\x1b" not in command.err
    assert "1 run succeeded" in (tmp_path / "report.html").read_text()
    assert command.leftovers() == []


def test_run_that_cannot_proceed_exits_1_with_the_reason(own_cluster, tmp_path):
    command = Command(
        tmp_path, write(tmp_path, pipeline_run("r", task("link", "1Ti", "src"))), "--binaries", own_cluster
    )

    assert command.finish() == 1
    assert "cannot proceed" in command.out and "No node can run task link" in command.out
    assert "The files have no Nodes" in command.err


def test_task_that_hangs_on_a_made_up_result_is_not_passed_over_in_silence(own_cluster, tmp_path):
    command = Command(tmp_path, RESULT_GUARD, "--binaries", own_cluster)

    assert command.finish() == 0, command.err
    assert "Skipped task huge (500Gi), whose when expression reads the made-up tasks.decide.results.go." in command.out
    assert command.out.endswith("A real run may differ, since the when or matrix of task huge read a made-up value.\n")


def test_strict_fails_a_trial_that_a_made_up_result_decided(own_cluster, tmp_path):
    command = Command(tmp_path, RESULT_GUARD, "--strict", "-o", "json", "--binaries", own_cluster)

    assert command.finish() == 1
    timeline = json.loads(command.out)
    [run] = timeline["runs"]
    assert (timeline["ok"], run["outcome"]) == (False, "Succeeded")
    assert run["made_up"] == [{"task": "decide", "result": "go", "value": "simulated", "decides": ["huge"]}]
    assert [skip["task"] for skip in run["skipped"]] == ["huge"] and "A real run may differ" in command.err


def test_no_task_of_a_fan_out_is_refused_by_the_scheduler(own_cluster, tmp_path):
    command = Command(tmp_path, TESTS / "controller/fan-out.yaml", "-o", "json", "--binaries", own_cluster)

    assert command.finish() == 0, command.err
    assert [pod["unschedulable"] for pod in json.loads(command.out)["pods"] if pod["role"] == "task"] == [""] * 7


def test_compare_plays_both_sides_and_only_moorage_gets_the_flags(own_cluster, tmp_path):
    file = write(tmp_path, node("n1"), pipeline_run("r", task("copy", "1Gi", ["from", "to"])))
    options = "--compare", "--always-scout", "-o", "json", "--report", "report.html", "--binaries", own_cluster
    command = Command(tmp_path, file, *options)

    assert command.finish() == 0, command.err
    both = json.loads(command.out)
    roles = {side: {pod["role"] for pod in both[side]["pods"]} for side in ("assistant", "moorage")}
    assert (both["ok"], both["coschedule"], both["assistant"]["ok"]) == (True, "workspaces", False)
    assert "more than one PersistentVolumeClaim" in both["assistant"]["runs"][0]["message"]
    assert roles["assistant"] <= {"assistant"} and "scout" in roles["moorage"] and "assistant" not in roles["moorage"]
    assert any(part.startswith("Stand-in: Tekton") for part in both["stand_ins"])
    assert "0 succeeded under the assistant and 1 under Moorage" in (tmp_path / "report.html").read_text()
    assert command.leftovers() == []


def test_object_that_the_api_server_refuses_exits_2_with_its_line(own_cluster, tmp_path):
    file = write(tmp_path, node("n1"), pipeline_run("r", task("a")), pod("web", restartPolicy="Sometimes"))
    line = file.read_text().splitlines().index("  restartPolicy: Sometimes") + 1
    command = Command(tmp_path, file, "--binaries", own_cluster)

    assert command.finish() == 2
    assert f"input.yaml:{line}: Pod default/web: the API server refuses it" in command.err
    assert (command.out, command.leftovers()) == ("", [])


@pytest.mark.parametrize(
    ("number", "after", "code"),
    [(signal.SIGINT, "starts on", 130), (signal.SIGTERM, "Starting Moorage", 143), (signal.SIGKILL, "starts on", -9)],
)
def test_signal_leaves_no_process_and_no_folder(own_cluster, tmp_path, number, after, code):
    command = Command(tmp_path, "--demo", "--binaries", own_cluster)
    assert any(after in line for line in command.process.stderr)
    assert len(command.leftovers()) > len(PROGRAMS)

    os.killpg(command.process.pid, number)

    assert command.finish() == code
    deadline = time.monotonic() + (20 if number == signal.SIGKILL else 0)
    while command.leftovers() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert command.leftovers() == []


def test_server_that_dies_at_once_is_named_with_its_output(tmp_path):
    for program in PROGRAMS:
        (tmp_path / program).write_text(
            "#!/bin/sh\necho unknown flag\nexit 3\n" if program == "etcd" else "#!/bin/sh\nsleep 60\n"
        )
        (tmp_path / program).chmod(0o755)
    command = Command(tmp_path, "--demo", "--binaries", tmp_path)

    assert command.finish() == 1
    assert "etcd ended with status 3" in command.err and "unknown flag" in command.err
    assert command.leftovers() == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "pass --demo"),
        (["missing.yaml"], "missing.yaml"),
        (["--demo", "--timeout", "soon"], "not a length of time"),
        (["--demo", "--idle-hold", "soon"], "--idle-hold 'soon' is not a duration"),
        (["--demo", "--kubernetes", "1.12"], "needs Kubernetes 1.30"),
        (["--demo", "--binaries", "."], "no executable kube-apiserver"),
        (["--demo", "--tekton", "."], "no executable bin/controller"),
        (["--demo", "--report", "nowhere/report.html"], "cannot write there"),
        (["--demo", "--report", "pipeline.yaml"], "over an input"),
    ],
)
def test_bad_input_exits_2_with_one_line(tmp_path, arguments, complaint):
    command = Command(tmp_path, *arguments)

    assert command.finish() == 2
    assert complaint in command.err and command.err.count("\n") == 1


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_example_can_be_read(tmp_path, example):
    assert scenario_from(tmp_path, *yaml.safe_load_all(example.read_text())).runs


def test_demo_is_the_first_example():
    assert DEMO.read_text() == (EXAMPLES / "build.yaml").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
def test_process_moves_to_a_network_of_its_own_with_a_working_loopback():
    script = """
import os, socket
from moorage.sandbox.isolation import isolate_network
before = os.readlink("/proc/self/ns/net")
isolate_network()
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
print(os.readlink("/proc/self/ns/net") != before)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if "this system refuses one" in ran.stderr:
        pytest.skip("this system allows no network namespace")

    assert ran.stdout == "True\n", ran.stderr


@pytest.mark.skipif("MOORAGE_TEST_TEKTON" not in os.environ, reason="MOORAGE_TEST_TEKTON names no folder with Tekton")
def test_real_tekton_accepts_what_the_kubelets_report(own_cluster, tmp_path):
    first = task("first", workspace="src", fail_attempts=1, retries=1, linger=0.2)
    first["taskSpec"]["results"] = [{"name": "commit"}]
    second = task(
        "second",
        workspace="src",
        when=[{"input": "$(tasks.first.results.commit)", "operator": "in", "values": ["simulated"]}],
    )
    file = write(tmp_path, pipeline_run("r", first, second))
    command = Command(
        tmp_path, file, "-o", "json", "--tekton", os.environ["MOORAGE_TEST_TEKTON"], "--binaries", own_cluster
    )

    assert command.finish() == 0, command.err
    pods = [(pod["task"], pod["phase"]) for pod in json.loads(command.out)["pods"] if pod["role"] == "task"]
    assert pods == [("first", "Failed"), ("first", "Succeeded"), ("second", "Succeeded")]
    assert command.leftovers() == []
