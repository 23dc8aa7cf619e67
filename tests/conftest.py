"""Fixtures for tests that need a cluster. MOORAGE_TEST_KUBERNETES picks its version.
MOORAGE_TEST_TEKTON, a folder as for `moorage try --tekton`, turns on the test that uses the real Tekton.

sandbox      The worker's one cluster, with kubelets, volumes and Tekton's stand-in, and no node, class or controller.
             It is emptied after the test. A fault fails the test, unless the test clears `sandbox.faults`.
             `sandbox.kubelets.time_scale`, `.teardown` and `.detach` are put back too.
uninstalled  For a test that installs Moorage: the sandbox lacks the kind PipelineHistory, which it otherwise brings.
controller   A controller with default flags that leads in that cluster. See also `sandbox.start_controller`.
plane        That cluster's control plane, with the stand-in stopped.
own_cluster  For a test that starts a cluster itself: the shared one is down meanwhile. Gives the binaries' folder.

tests/sandbox/manifests.py builds the objects.
"""

import os
from contextlib import AsyncExitStack

import pytest

from moorage.kube.histories import DEFINITION
from moorage.sandbox import processes
from moorage.sandbox.binaries import DEFAULT_VERSION, fetch_binaries
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.plane import DEFINITIONS
from tests.sandbox.baseline import Baseline

KIND = f"{DEFINITIONS}/{DEFINITION}"


class SharedCluster:
    def __init__(self, binaries):
        self.binaries = binaries
        self.sandbox = None
        self._stack = AsyncExitStack()

    async def up(self):
        if self.sandbox is None:
            await self.down()  # What a failed start has left.
            sandbox = await self._stack.enter_async_context(Sandbox.start(self.binaries))
            self._baseline = await Baseline.take(sandbox.client)
            self._kind = (await sandbox.client.get(KIND))["metadata"]
            self.sandbox = sandbox
        self.sandbox.history.clear()
        return self.sandbox

    async def down(self):
        self.sandbox = None
        await self._stack.aclose()

    async def reset(self):
        sandbox, view = self.sandbox, self.sandbox.view
        try:
            # After an outage, or once a kind was deleted, the controller manager's watches back off for up to a minute.
            if sandbox.plane.has_had_an_outage or not await self._has_its_kind():
                await self.down()
                return
            await sandbox.quiesce()
            await self._baseline.restore()
            await sandbox.until(lambda: not any((view.pods, view.nodes, view.claims, view.runs, view.task_runs)))
        except BaseException:
            await self.down()
            raise
        sandbox.kubelets.reset_times()
        sandbox.start_tekton()

    async def _has_its_kind(self):
        now = (await self.sandbox.client.find(KIND) or {}).get("metadata", {})
        return now.get("uid") == self._kind["uid"] and "deletionTimestamp" not in now


@pytest.fixture(scope="session")
async def binaries():
    return await fetch_binaries(os.environ.get("MOORAGE_TEST_KUBERNETES") or DEFAULT_VERSION)


@pytest.fixture(scope="session")
async def shared_cluster(binaries):
    shared = SharedCluster(binaries)
    yield shared
    await shared.down()


@pytest.fixture
async def sandbox(shared_cluster):
    sandbox = await shared_cluster.up()
    yield sandbox
    state = sandbox.dump() if sandbox.faults else ""
    await shared_cluster.reset()
    if state:
        pytest.fail(state, pytrace=False)


@pytest.fixture
async def uninstalled(sandbox):
    async def is_gone():
        return await sandbox.client.find(KIND) is None

    await sandbox.client.delete(KIND)
    await sandbox.until(is_gone)


@pytest.fixture
async def controller(sandbox):
    return await sandbox.start_controller()


@pytest.fixture
async def plane(sandbox):
    await sandbox.stop_tekton()
    return sandbox.plane


@pytest.fixture
async def own_cluster(shared_cluster):
    await shared_cluster.down()
    return shared_cluster.binaries


def pytest_configure(config):
    """Gives each worker ports of its own. A port looks free to the others while its server starts or restarts."""
    if worker := getattr(config, "workerinput", None):
        processes.PORTS = processes.PORTS[int(worker["workerid"].removeprefix("gw")) :: worker["workercount"]]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the cluster tests, and orders them so that each worker starts its shared cluster once."""
    for item in items:
        if "shared_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)
            if not item.get_closest_marker("quick"):
                item.add_marker(pytest.mark.extended)
    items.sort(key=lambda item: ("shared_cluster" in item.fixturenames, "own_cluster" in item.fixturenames))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    sandbox = getattr(item, "funcargs", {}).get("sandbox")
    if report.failed and call.when == "call" and sandbox and call.excinfo.typename != "WaitedInVain":
        report.sections.append(("sandbox", sandbox.dump()))
    return report
