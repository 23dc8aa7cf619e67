"""Moorage, the scheduler or the API server fails."""

import base64
import random
import time
from datetime import timedelta

import pytest

from moorage.controller.options import Options
from moorage.controller.probe import holds_are_honoured
from moorage.kube import watch
from moorage.kube.certificates import Authority
from moorage.kube.client import ApiError, Client
from moorage.kube.config import Connection
from moorage.kube.decoding import as_manifest
from moorage.kube.pages import PageReader
from moorage.model import names
from moorage.model.nodes import Node
from moorage.placement.timers import SECONDS, Timer
from moorage.sandbox.controllers import LEASE, WEBHOOKS, leader_of
from tests.controller.proxy import is_placement
from tests.controller.support import (
    Scraper,
    build,
    held,
    holds,
    memory,
    nodes_of,
    on,
    refused,
    succeed,
    told,
    until_covered,
    until_held,
    waiting,
)  # fmt: skip
from tests.sandbox.manifests import FOREVER, node, pipeline_run, pod, storage_class, task

QUICK = "--lease-duration=3s"


async def leads_other_than(sandbox, old):
    async def new():
        return (holder := await leader_of(sandbox.plane)) != old and holder

    return await sandbox.until(new)


async def test_standby_serves_the_webhooks_and_takes_over_after_a_kill_and_after_a_stop(sandbox):
    first = await sandbox.start_controller(QUICK, behind_service=True)
    # Its Lease would outlast the test, so only a clean stop can pass it on.
    second = await sandbox.start_controller("--lease-duration=10m", behind_service=True)
    tasks = [task(f"t{i}", "20Gi", "src", [f"t{i - 1}"][:i], FOREVER) for i in range(3)]
    await sandbox.apply(storage_class(), node("a", "32Gi"), pipeline_run("run", *tasks))
    running = await sandbox.running("t0")
    await sandbox.apply(pod("rival", "20Gi"))
    await refused(sandbox, name="rival")
    # No replica leads when the task ends, so only a hold that is there already can keep its room.
    await until_covered(sandbox, "20Gi")

    first.process.kill()
    sandbox.finish(running)
    running = await sandbox.running("t1")
    await sandbox.start_controller(behind_service=True)
    assert await second.process.stop() == 0
    sandbox.finish(running)
    sandbox.finish(await sandbox.running("t2"))
    await succeed(sandbox, "run")

    assert all(pod.gated for pod in sandbox.pods(role="task"))
    assert len(sandbox.pods(role="anchor")) == 1


async def test_deposed_leader_writes_nothing(sandbox, proxy):
    first = await sandbox.start_controller(QUICK, kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"))
    await sandbox.until(lambda: "honours holds" in first.process.log())
    old = await leader_of(sandbox.plane)
    second = await sandbox.start_controller(QUICK)
    first.process.pause()
    await leads_other_than(sandbox, old)
    await sandbox.until(lambda: "webhooks registered" in second.process.log())
    await sandbox.apply(build("huge", "500Gi"), build())
    clone = await sandbox.running("clone", run="run")
    proxy.stored.clear()
    first.process.resume()
    await sandbox.until(lambda: "no longer leading" in first.process.log())
    sandbox.finish(clone)
    await sandbox.ended("run")

    assert proxy.stored == []


async def test_nothing_is_gated_while_no_replica_leads(sandbox, proxy):
    controller = await sandbox.start_controller("--lease-duration=1s", kubeconfig=proxy.kubeconfig)
    proxy.before = lambda request, body: "/leases" in request.path and request.method != "GET" and 503
    await sandbox.apply(storage_class(), node("a", "32Gi"))
    [alone] = await sandbox.apply(pod("owner"))
    example = pod("example", claims="any", labels={names.TASK_RUN: "x"})
    owner = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": "x", "uid": alone["metadata"]["uid"]}
    example["metadata"]["ownerReferences"] = [{**owner, "controller": True}]

    async def ungated():
        return "schedulingGates" not in (await sandbox.client.create(example, dry_run=True))["spec"]

    await sandbox.until(lambda: "no longer leading" in controller.process.log())
    await sandbox.until(ungated)
    await sandbox.apply(build(first=0.1))
    await succeed(sandbox, "run")
    assert not any(pod.gated for pod in sandbox.pods(role="task"))

    proxy.before = lambda request, body: None

    async def gated():
        return not await ungated()

    await sandbox.until(gated)


async def test_pods_that_slip_past_the_gate_are_adopted(sandbox):
    controller = await sandbox.start_controller()
    await sandbox.apply(storage_class(), node("a", "32Gi"), node("b", "8Gi"), build())
    clone = await sandbox.running("clone")
    await controller.process.stop()
    sandbox.finish(clone)
    await refused(sandbox, task="build")
    await sandbox.apply(build("new", "4Gi", taskRunSpecs=[{"pipelineTaskName": "clone", "podTemplate": on("b")}]))
    slipped = await sandbox.running("clone", run="new")

    await controller.restart()
    await sandbox.until(lambda: sandbox.pods(role="anchor", node="b"))
    await sandbox.ended("run")
    await until_held(sandbox, "4Gi")
    sandbox.finish(slipped)
    await succeed(sandbox, "run", "new")
    assert nodes_of(sandbox, run="new") == {"clone": "b", "build": "b"}


async def test_controller_that_is_killed_after_any_write_resumes_from_the_cluster(sandbox, proxy):
    controller = await sandbox.start_controller("--lease-duration=1s", kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("small"), node("large", "32Gi"))
    await sandbox.until(lambda: "honours holds" in controller.process.log())
    kills = []

    def kill(request, body):
        probes = "probe-" in request.path or (body or {}).get("metadata", {}).get("generateName") == "probe-"
        # A hold is two writes. If every first one were the last, no hold would ever be finished.
        if is_placement(request) and not probes and len(kills) < 6:
            kills.append(request.method)
            controller.process.kill()

    proxy.after = kill
    await sandbox.apply(build())
    seen = 0
    while not sandbox.pods(task="clone", running=True):
        await sandbox.until(lambda seen=seen: len(kills) > seen or sandbox.pods(task="clone", running=True))
        if len(kills) > seen:
            seen = len(kills)
            await controller.restart(wait=False)
    proxy.after = lambda request, body: None
    if len(kills) > seen:
        await controller.restart(wait=False)
    assert len(kills) >= 2
    clone = await sandbox.running("clone")
    await controller.until_leading()
    assert held(sandbox) == memory("20Gi")
    sandbox.finish(clone)
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "large", "build": "large"}


async def test_runs_finish_through_errors_lost_answers_and_bad_watches(sandbox, proxy):
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"), node("b", "32Gi"))
    rng, spoilt = random.Random(1), []

    def spoil(statuses):
        def choose(request, body):
            if is_placement(request) and rng.random() < 0.2:
                spoilt.append(rng.choice(statuses))
                return spoilt[-1]
            return None

        return choose

    proxy.before, proxy.after, proxy.watch_delay = spoil([409, 429, 500, 503]), spoil([504]), 0.01
    runs = [f"run-{index}" for index in range(5)]
    await sandbox.apply(*(build(name, first=0.3) for name in runs))
    await sandbox.until(lambda: len(sandbox.pods(role="anchor")) >= 2)
    proxy.cut_watches()
    await sandbox.until(lambda: sandbox.pods(task="build"))
    await proxy.expire_watches()
    await succeed(sandbox, *runs, timeout=60)

    assert len(set(spoilt)) >= 4


async def test_deletions_during_a_gap_in_the_watch_are_noticed(sandbox, proxy):
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"), build())
    await sandbox.running("clone")
    await sandbox.until(lambda: sandbox.pods(role="anchor", running=True))
    proxy.flowing.clear()
    for own in sandbox.pods(role="hold", live=True) + sandbox.pods(role="anchor"):
        await sandbox.client.delete(f"/api/v1/namespaces/{own.namespace}/pods/{own.name}", grace=0)
    await sandbox.until(lambda: not held(sandbox) and not sandbox.pods(role="anchor", live=True))
    await proxy.expire_watches()
    proxy.flowing.set()

    await until_held(sandbox, "20Gi")
    await sandbox.until(lambda: sandbox.pods(role="anchor", live=True))


async def test_quiet_watch_is_not_taken_for_a_lost_one(sandbox, monkeypatch):
    monkeypatch.setattr(watch, "SILENCE_SECONDS", 4)
    quiet = watch.Watch(sandbox.client, "/api/v1/limitranges", as_manifest, lambda old, new: None)
    await quiet.load()

    await quiet._follow()

    assert quiet.connected and not quiet.events


@pytest.mark.parametrize("where", ["/api/v1/nodes", "/apis/tekton.dev/v1/pipelineruns"])
async def test_api_servers_list_is_read_whole_and_while_it_arrives(sandbox, monkeypatch, where):
    monkeypatch.setattr(watch, "PAGE", 3)
    monkeypatch.setattr(watch, "CHUNK_BYTES", 100)
    await sandbox.apply(*(node(f"n{i}") if "nodes" in where else build(f"n{i}") for i in range(7)))
    listed = watch.Watch(sandbox.client, where, as_manifest, lambda old, new: None)

    await listed.load()

    assert [item["metadata"]["name"] for item in listed.items.values()] == [f"n{i}" for i in range(7)]
    assert len(PageReader().feed(await sandbox.client.send("GET", where))) == 6


async def test_room_stays_held_through_restarts_of_the_scheduler_and_the_api_server(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "32Gi"), build())
    clone = await sandbox.running("clone")
    await sandbox.apply(pod("rival", "20Gi"))
    rival = await refused(sandbox, name="rival")

    await sandbox.plane.restart_scheduler(kill=True)
    await sandbox.apply(pod("second", "20Gi"))
    await refused(sandbox, name="second")
    await sandbox.plane.restart_api_server()
    await sandbox.apply(pod("third", "20Gi"))
    await refused(sandbox, name="third")
    assert not rival.node
    await sandbox.apply(build("huge", "500Gi"))
    await waiting(sandbox, "huge", "NoSuitableNode")
    sandbox.finish(clone)

    assert (await sandbox.ended("run"))[0].succeeded


async def test_hold_that_is_made_after_a_break_in_the_watches_is_touched(sandbox, proxy):
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    proxy.cut_watches()
    await sandbox.apply(storage_class(), node("a", "32Gi"), build())
    await until_held(sandbox, "20Gi")

    await sandbox.until(lambda: names.TOUCHED in holds(sandbox)[0].manifest["metadata"]["annotations"])


async def test_pod_is_not_placed_without_its_run_while_a_watch_is_broken(sandbox, proxy):
    await sandbox.start_controller(kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("small"), node("large", "32Gi"))
    proxy.before = lambda request, body: 503 if request.path.endswith("/taskruns") else None
    proxy.cut_watches()
    await sandbox.apply(build(first=0.1))
    [clone] = await sandbox.until(lambda: sandbox.pods(task="clone"))
    await sandbox.holds_for(lambda: not clone.ungated, SECONDS[Timer.CACHE] + 1)

    proxy.before = lambda request, body: None
    await succeed(sandbox, "run")
    assert nodes_of(sandbox) == {"clone": "large", "build": "large"}


async def test_certificate_is_renewed_without_a_pod_slipping_through(sandbox, controller):
    await sandbox.apply(storage_class(), node("a", "64Gi"))
    secret = f"/api/v1/namespaces/{names.NAMESPACE}/secrets/{names.CERTIFICATE_SECRET}"
    first = (await sandbox.client.get(secret))["data"]["ca.crt"]
    old = Authority.create(timedelta(days=2))
    data = {"ca.crt": base64.b64encode(old.certificate_pem).decode(), "ca.key": base64.b64encode(old.key_pem).decode()}
    await sandbox.client.patch(secret, {"data": data})

    async def renewed():
        current = (await sandbox.client.get(secret))["data"]["ca.crt"]
        bundle = (await sandbox.client.get(WEBHOOKS))["webhooks"][0]["clientConfig"]["caBundle"]
        return current not in (first, data["ca.crt"]) and base64.b64decode(current) in base64.b64decode(bundle)

    await sandbox.until(renewed)
    chain = [task(f"t{i}", workspace="src", after=[f"t{i - 1}"][:i], seconds=0.3) for i in range(7)]
    await sandbox.apply(pipeline_run("run", *chain))
    await succeed(sandbox, "run")

    assert all(pod.gated for pod in sandbox.pods(role="task"))
    assert controller.process.log().count("serving a new certificate") == 2


async def test_runs_are_still_placed_where_holds_are_ignored_and_held_once_they_are_not(sandbox, proxy):
    def drop_nomination(request, body):
        if "/pods/probe-" in request.path and request.path.endswith("/status"):
            body["status"] = {}

    proxy.before, scraper = drop_nomination, Scraper()
    controller = await sandbox.start_controller(scraper.flag, kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("small"), node("large", "32Gi"))
    await sandbox.until(lambda: "ignores holds" in controller.process.log())
    await sandbox.apply(build(first=0.1))
    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "large", "build": "large"} and not sandbox.pods(role="hold")
    assert (await told(sandbox, "RoomNotHeld")).warning
    assert await scraper.value("moorage_holds_honoured") == 0

    proxy.before = lambda request, body: None
    await sandbox.apply(build("later"))
    await until_held(sandbox, "20Gi")
    assert await scraper.value("moorage_holds_honoured") == 1


@pytest.mark.parametrize("lost", ["probe-hold", "probe-canary"])
async def test_probe_deletes_a_pod_whose_creation_got_no_answer(sandbox, proxy, lost):
    proxy.after = lambda request, body: 504 if request.method == "POST" and lost in body["metadata"]["name"] else None
    [manifest] = await sandbox.apply(node("a"))

    async with Client(Connection.load(proxy.kubeconfig)) as client:
        with pytest.raises(ApiError, match="504"):
            await holds_are_honoured(client, Options(namespace="default"), Node.from_manifest(manifest))

    assert (await sandbox.client.get("/api/v1/namespaces/default/pods"))["items"] == []


async def test_webhook_fails_open_and_only_the_lease_is_written_when_no_run_is_live(sandbox, proxy):
    scraper = Scraper()
    controller = await sandbox.start_controller(QUICK, scraper.flag, kubeconfig=proxy.kubeconfig)
    await sandbox.apply(storage_class(), node("a", "32Gi"))
    await sandbox.until(lambda: "honours holds" in controller.process.log())
    proxy.writes.clear()
    await sandbox.apply(build(first=0.1))
    await succeed(sandbox, "run")
    assert len([where for _, where in proxy.writes if where != LEASE]) <= 2 * 10 + 8

    began = time.monotonic()
    proxy.writes.clear()
    await sandbox.until(lambda: len(proxy.writes) >= 3 and time.monotonic() > began + 1)
    assert set(proxy.writes) == {("PUT", LEASE)}
    gate, parts = (await sandbox.client.get(WEBHOOKS))["webhooks"]
    assert {(hook["failurePolicy"], hook["sideEffects"]) for hook in (gate, parts)} == {("Ignore", "None")}
    # A kubelet sends all its statuses from one goroutine, so none of them may wait for Moorage.
    assert [(rule["operations"], rule["resources"]) for rule in gate["rules"]] == [(["CREATE"], ["pods"])]
    assert (await scraper.get("/readyz"))[0] == 200
