"""A leader whose work has stopped gives up the Lease and fails /healthz. The replica runs in the test's process."""

import asyncio
import contextlib
import itertools
import time
from types import SimpleNamespace

import pytest

from moorage.controller import leader, replica, stalls
from moorage.controller.options import Options
from moorage.controller.writer import Writer
from moorage.kube.config import Connection
from moorage.placement.planner import Planner
from moorage.sandbox.controllers import WEBHOOKS, leader_of
from moorage.sandbox.processes import free_port
from tests.controller.support import Scraper, build, succeed
from tests.sandbox.manifests import node, storage_class

PATIENCE = 1.0


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE", PATIENCE)
    monkeypatch.setattr(stalls, "TICK", 0.05)
    monkeypatch.setattr(leader, "LONGEST_REST", PATIENCE / 2)
    monkeypatch.setattr(replica.gc, "freeze", lambda: None)


@pytest.fixture
async def start(sandbox, proxy):
    stop, started = asyncio.Event(), []

    async def start(lease_duration=600):
        """By default the Lease outlasts the test, so it is free only if it was handed back."""
        scraper, port = Scraper(), free_port()
        options = Options(
            listen=("127.0.0.1", port),
            webhook_url=f"https://127.0.0.1:{port}",
            metrics_listen=("127.0.0.1", int(scraper.address.partition(":")[2])),
            lease_duration=lease_duration,
        )
        started.append(asyncio.create_task(replica.serve(Connection.load(proxy.kubeconfig), options, stop)))
        await sandbox.until(lambda: started[0].done() or any("/leases" in where for _, where in proxy.stored))
        return SimpleNamespace(task=started[0], get=scraper.get)

    yield start
    stop.set()
    for task in started:
        if not task.done():
            await task


async def gives_up(sandbox, running, work):
    async def unhealthy():
        status, text = await running.get("/healthz")
        return status == 503 and text

    async def lease_is_free():
        return not await leader_of(sandbox.plane)

    assert work in await sandbox.until(unhealthy)
    await sandbox.until(lease_is_free)


async def registered(sandbox):
    async def found():
        return await sandbox.client.find(WEBHOOKS)

    await sandbox.until(found)


async def test_leader_that_cannot_catch_up_gives_way(sandbox, proxy, start):
    def stall_watches(request, body):
        if request.method == "POST" and request.path.endswith("/pods"):
            proxy.flowing.clear()

    proxy.before = stall_watches

    await gives_up(sandbox, await start(), "the watch of pods")


async def test_leader_that_may_no_longer_watch_pods_gives_way(sandbox, proxy, start):
    running = await start()
    await registered(sandbox)
    proxy.before = lambda request, body: request.path == "/api/v1/pods" and 403
    proxy.cut_watches()

    await gives_up(sandbox, running, "the watch of pods")


async def test_leader_whose_round_never_ends_gives_way_to_another(sandbox, start, monkeypatch):
    monkeypatch.setattr(Planner, "round", lambda self: itertools.repeat(None))

    await gives_up(sandbox, await start(), "the planner")

    await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a", "32Gi"), build(first=0.1))
    await succeed(sandbox, "run")


async def test_leader_whose_batch_never_ends_gives_way_though_it_cannot_be_cancelled(sandbox, start, monkeypatch):
    test_is_over = asyncio.Event()

    async def hang(self, batch):
        while not test_is_over.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await test_is_over.wait()

    monkeypatch.setattr(Writer, "perform", hang)
    monkeypatch.setattr(leader, "SECONDS_PER_WRITE", 0)
    running = await start()
    await registered(sandbox)
    try:
        await sandbox.apply(storage_class(), node("a", "32Gi"), build())
        await gives_up(sandbox, running, "a batch of writes")
    finally:
        test_is_over.set()


async def test_batch_that_is_cancelled_by_accident_is_tried_again(sandbox, start, monkeypatch):
    perform, accidents = Writer.perform, [asyncio.CancelledError() for _ in range(3)]

    async def leak(self, batch):
        if accidents:
            raise accidents.pop()
        return await perform(self, batch)

    monkeypatch.setattr(Writer, "perform", leak)
    await start()
    await registered(sandbox)
    await sandbox.apply(storage_class(), node("a", "32Gi"), build(first=0.1))

    await succeed(sandbox, "run")
    assert not accidents


async def test_planner_that_fails_ends_the_replica_and_frees_the_lease(sandbox, start, monkeypatch):
    monkeypatch.setattr(Planner, "round", lambda self: 1 / 0)
    running = await start()

    await sandbox.until(running.task.done)

    assert running.task.exception().subgroup(ZeroDivisionError)
    assert not await leader_of(sandbox.plane)


async def test_quiet_cluster_and_api_server_that_is_down_are_no_alarm(sandbox, proxy, start, caplog):
    running = await start(lease_duration=0.9)
    await registered(sandbox)
    await sandbox.holds_for(lambda: "leader stalled" not in caplog.text, 1.5 * PATIENCE)

    proxy.before = lambda request, body: 503
    proxy.cut_watches()
    await sandbox.until(lambda: "no longer leading" in caplog.text)
    await sandbox.holds_for(lambda: "leader stalled" not in caplog.text, 1.5 * PATIENCE)

    assert (await running.get("/healthz"))[0] == 200


async def test_slow_writes_are_no_alarm(sandbox, start, monkeypatch):
    perform, delays = Writer.perform, [1.5 * PATIENCE]

    async def slow(self, batch):
        await asyncio.sleep(delays.pop() if delays else 0)
        return await perform(self, batch)

    monkeypatch.setattr(Writer, "perform", slow)
    running = await start()
    await registered(sandbox)
    await sandbox.apply(storage_class(), node("a", "32Gi"), build(first=0.1))
    await succeed(sandbox, "run")

    assert not delays and (await running.get("/healthz"))[0] == 200


async def test_time_for_which_the_process_stood_still_is_not_held_against_its_work():
    detector = stalls.StallDetector()
    watching = asyncio.create_task(detector.until_stalled())
    with detector.expect("work"):
        await asyncio.sleep(0)
        time.sleep(1.2 * PATIENCE)
        await asyncio.sleep(2 * stalls.TICK)
        assert not detector.stalled

        await watching
    assert detector.stalled == "work"
