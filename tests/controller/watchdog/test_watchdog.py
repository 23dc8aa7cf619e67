"""The watchdog as a process with its own service account, beside Tekton's assistant and a controller that is killed."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.controller.install.installation import WATCHDOG, Installation, manifests
from moorage.kube.paths import path
from moorage.model.errors import InputError
from moorage.model.tasks import Mode
from moorage.model.times import format_time, parse_time
from moorage.sandbox.controllers import LEASE, leader_of
from moorage.sandbox.processes import free_port
from tests.controller.install.test_installed import refusals
from tests.controller.support import build, nothing_left, refused, succeed, until_held, waiting
from tests.sandbox.manifests import FOREVER, namespace, node, pipeline_run, pod, storage_class, task

FLAGS = ("--take-over", "--namespace-selector=moorage.dev/enabled=true", "--lease-duration=2s")
GATE = [{"name": "moorage.dev/berth"}]


class Watchdog:
    def __init__(self, sandbox):
        self._sandbox, self._port, self.process = sandbox, free_port(), None

    async def start(self, patience, *flags, kubeconfig=None):
        argv = [sys.executable, "-P", "-m", "moorage", "watchdog", f"--metrics-listen=127.0.0.1:{self._port}"]
        env = {"KUBECONFIG": str(kubeconfig or self._sandbox.plane.kubeconfig)}
        self.process = self._sandbox.plane.shop.spawn("watchdog", [*argv, f"--patience={patience}s", *flags], env)
        await self._sandbox.until(lambda: self.metric("ready"))

    async def install(self, patience):
        """With the account and the arguments of its Deployment."""
        objects = [obj for obj in manifests(Installation("r.example/m:1")) if obj["metadata"]["name"] == WATCHDOG]
        await self._sandbox.apply(*objects)
        account = await self._sandbox.plane.kubeconfig_for("moorage-system", WATCHDOG)
        arguments = objects[-1]["spec"]["template"]["spec"]["containers"][0]["args"][1:]
        await self.start(patience, *(each for each in arguments if "listen" not in each), kubeconfig=account)

    async def metric(self, name):
        self.process.check()
        try:
            async with aiohttp.request("GET", f"http://127.0.0.1:{self._port}/metrics") as answer:
                families = text_string_to_metric_families(await answer.text())
        except aiohttp.ClientConnectionError:
            return None
        return sum(s.value for family in families for s in family.samples if s.name == f"moorage_watchdog_{name}")

    def said(self, message):
        return [line for line in map(json.loads, self.process.log().splitlines()) if message in line["message"]]

    @property
    def megabytes(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) * 1024 / 1e6


@pytest.fixture
async def watchdog(sandbox):
    started = Watchdog(sandbox)
    yield started
    assert await started.process.stop() == 0


async def beside(sandbox, watchdog, *nodes, mode=Mode.WORKSPACES, patience=3):
    await sandbox.switch_assistant(mode)
    await sandbox.apply(storage_class(), *nodes)
    enabled = {"metadata": {"labels": {"moorage.dev/enabled": "true"}}}
    await sandbox.client.patch(path("v1", "namespaces", name="default"), enabled)
    await sandbox.start_controller(*FLAGS, behind_service=True)
    await watchdog.install(patience)


def kill_for_good(sandbox):
    for controller in sandbox.controllers:
        controller.process.kill()
    sandbox.controllers.clear()


def hosts(sandbox):
    return {each.node for each in sandbox.pods(role="task") if each.node}


# Where there is an assistant, it is the anchor.
@pytest.mark.parametrize(("mode", "own"), [(Mode.WORKSPACES, {"hold"}), (Mode.DISABLED, {"hold", "anchor"})])
async def test_a_run_gets_past_its_hold_by_the_watchdogs_rights_and_in_little_memory(sandbox, watchdog, mode, own):
    await beside(sandbox, watchdog, node("only"), mode=mode)
    await sandbox.apply(build(size="10Gi"))
    await sandbox.running("clone")
    await until_held(sandbox, "10Gi")
    denied, waiting_megabytes = await refusals(sandbox), watchdog.megabytes

    kill_for_good(sandbox)
    sandbox.finish(await sandbox.running("clone"))
    await refused(sandbox, task="build")

    await succeed(sandbox, "run")
    await sandbox.until(lambda: watchdog.metric("steps_total"))
    assert {line["what"] for line in watchdog.said("released") if "what" in line} >= own
    assert await refusals(sandbox) == denied
    assert max(waiting_megabytes, watchdog.megabytes) < 100


async def test_a_stale_hold_keeps_out_no_run_of_another_namespace(sandbox, watchdog):
    await beside(sandbox, watchdog, node("only"))
    await sandbox.apply(namespace("others"), build(size="7Gi"))
    await sandbox.running("clone")
    await until_held(sandbox, "7Gi")

    kill_for_good(sandbox)
    sandbox.finish(await sandbox.running("clone"))
    await sandbox.ended("run")
    await sandbox.apply(pipeline_run("next", task("compile", "10Gi", "src"), namespace="others"))

    await succeed(sandbox, "run", "next")


async def test_an_assistant_that_had_no_node_yet_is_let_go(sandbox, watchdog):
    await beside(sandbox, watchdog, node("only"))
    await sandbox.apply(pipeline_run("run", task("clone", seconds=FOREVER), task("compile", "1Gi", "src", "clone")))
    running = await sandbox.running("clone")

    kill_for_good(sandbox)
    sandbox.finish(running)

    await succeed(sandbox, "run")
    assert any(line.get("what") == "assistant" for line in watchdog.said("released"))


@pytest.mark.parametrize("mode", [Mode.WORKSPACES, Mode.PIPELINERUNS])
async def test_a_queued_run_goes_on_under_the_assistant_with_all_its_pods_on_one_node(sandbox, watchdog, mode):
    names = ["a", "b", "c"]
    await beside(sandbox, watchdog, *map(node, names), mode=mode)
    await sandbox.apply(*(pod(f"resident-{name}", "12Gi", nodeName=name) for name in names))
    first = [task(f"first-{index}", "256Mi", "src") for index in range(3)]
    await sandbox.apply(pipeline_run("run", *first, task("link", "10Gi", "src", after=[t["name"] for t in first])))
    await waiting(sandbox, "run", "NoSuitableNode")

    kill_for_good(sandbox)
    await refused(sandbox, task="link")
    for resident in sandbox.pods(running=True):
        if resident.name.startswith("resident"):
            sandbox.finish(resident)

    await succeed(sandbox, "run")
    assert len(hosts(sandbox)) == 1
    assert not sandbox.runs(name="run")[0].waiting


async def test_it_frees_a_pod_that_is_gated_late_and_leaves_a_leader_that_returns_alone(sandbox, watchdog):
    await beside(sandbox, watchdog, node("only"))
    await sandbox.apply(build(size="10Gi"))
    await sandbox.running("clone")
    await until_held(sandbox, "10Gi")
    kill_for_good(sandbox)
    await nothing_left(sandbox)
    await sandbox.until(lambda: watchdog.metric("releases_total"))

    await sandbox.apply(pod("late", seconds=0.1, schedulingGates=GATE))
    await sandbox.until(lambda: sandbox.pods(name="late") and sandbox.pods(name="late")[0].finished)
    await sandbox.start_controller(*FLAGS)
    await sandbox.until(lambda: watchdog.said("stopped releasing"))
    await until_held(sandbox, "10Gi")
    steps = await watchdog.metric("steps_total")
    sandbox.finish(await sandbox.running("clone"))

    await succeed(sandbox, "run")
    assert (await watchdog.metric("releasing"), await watchdog.metric("steps_total")) == (0, steps)


async def test_a_release_that_is_under_way_ends_when_a_leader_returns(sandbox, watchdog):
    await sandbox.apply(namespace("moorage-system"), pod("gated", schedulingGates=GATE))
    await watchdog.start(1, "--namespace=moorage-system")

    def children():
        found = subprocess.run(["ps", "-A", "-o", "ppid=,pid="], capture_output=True, text=True, check=True).stdout
        return [
            pid
            for parent, pid in (map(int, row.split()) for row in found.splitlines())
            if parent == watchdog.process.pid
        ]

    (child,) = await sandbox.until(children)
    # Held still, so that it cannot end by itself first.
    os.kill(child, signal.SIGSTOP)
    spec = {"holderIdentity": "back", "leaseDurationSeconds": 60, "renewTime": format_time(time.time(), micro=True)}
    meta = {"name": "moorage", "namespace": "moorage-system"}
    await sandbox.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta, "spec": spec})

    await sandbox.until(lambda: not children(), timeout=3)
    assert (await sandbox.client.get(path("v1", "pods", "default", "gated")))["spec"]["schedulingGates"] == GATE


async def outlasts(sandbox, seconds, lease=LEASE):
    """Waits until the leader has renewed its Lease for that long."""
    began = time.time()

    async def renewed():
        return parse_time((await sandbox.client.get(lease))["spec"]["renewTime"]) > began + seconds

    await sandbox.until(renewed)


async def test_neither_a_fail_over_nor_an_upgrade_nor_a_restart_sets_it_off(sandbox, watchdog):
    await beside(sandbox, watchdog, node("only"), patience=10)
    await sandbox.apply(build(size="10Gi"))
    await sandbox.running("clone")
    await until_held(sandbox, "10Gi")

    async def kill(process):
        process.kill()

    for end in (kill, lambda process: process.stop()):
        old, leader = sandbox.controllers[-1], await leader_of(sandbox.plane)
        await sandbox.start_controller(*FLAGS, behind_service=True)
        await end(old.process)
        await sandbox.until(partial(is_replaced, sandbox, leader))
        await outlasts(sandbox, 3)
    await sandbox.controllers[-1].process.stop()
    await sandbox.start_controller(*FLAGS, behind_service=True)
    await outlasts(sandbox, 10)

    assert watchdog.said("no replica leads") == []


async def is_replaced(sandbox, leader):
    return await leader_of(sandbox.plane) not in ("", leader)


async def test_an_outage_of_the_api_server_does_not_set_it_off(sandbox, watchdog):
    await beside(sandbox, watchdog, node("only"), patience=10)

    await sandbox.plane.restart_api_server(down=12)
    await outlasts(sandbox, 3)

    assert watchdog.said("lease not read")
    assert await watchdog.metric("ready") == 1
    assert watchdog.said("no replica leads") == []


async def test_with_no_namespace_given_it_waits_for_the_lease_and_then_acts_though_that_is_deleted(sandbox, watchdog):
    await watchdog.start(1)
    # A controller in another namespace, whose gates are not this watchdog's to lift.
    elsewhere = await sandbox.start_controller("--namespace=elsewhere", "--lease-duration=2s", wait=False)
    await elsewhere.until_serving()
    await outlasts(sandbox, 3, LEASE.replace("moorage-system", "elsewhere"))
    assert watchdog.said("no replica leads") == []

    await elsewhere.process.stop()
    await sandbox.start_controller("--lease-duration=2s")
    await outlasts(sandbox, 2)
    kill_for_good(sandbox)
    await sandbox.client.delete(LEASE)
    await sandbox.apply(pod("late", schedulingGates=GATE))

    await sandbox.until(lambda: any(line.get("object") == "default/late" for line in watchdog.said("released")))


@pytest.mark.parametrize("flag", ["--patience=40", "--patience=0s", "--metrics-listen=8080", "--namespace=A"])
def test_a_bad_value_is_refused_with_a_remedy(flag):
    with pytest.raises(InputError, match=r"\. (Write|Use) "):
        CliRunner().invoke(app, ["watchdog", flag], catch_exceptions=False)
