"""A real etcd goes back to a snapshot, which is a copy of its folder."""

import asyncio
import contextlib
import shutil

import aiohttp

from moorage.kube.client import Client
from moorage.kube.decoding import as_manifest
from moorage.kube.lease import Election
from moorage.kube.paths import path
from moorage.kube.watch import Watch
from moorage.sandbox.plane import ControlPlane

MAPS = path("v1", "configmaps", "default")


class Distant(Client):
    """A client like the controller's. Its requests can be held up, so that it never finds the server away."""

    def __init__(self, connection):
        super().__init__(connection, retry=False)
        self.open = asyncio.Event()
        self.open.set()

    @contextlib.asynccontextmanager
    async def request(self, *arguments, **options):
        await self.open.wait()
        async with super().request(*arguments, **options) as response:
            yield response


def snapshot(plane, copy):
    etcd = plane._servers["etcd"]
    etcd.pause()
    shutil.copytree(plane.shop.folder / "etcd", copy, ignore=shutil.ignore_patterns("*.tmp"))
    etcd.resume()


async def restore(plane, copy):
    for name in ("kube-apiserver", "etcd"):
        plane._servers[name].kill()
    shutil.rmtree(plane.shop.folder / "etcd")
    shutil.move(copy, plane.shop.folder / "etcd")
    plane._servers["etcd"].start()
    await plane.restart_api_server()


async def put(client, name, value):
    meta = {"name": name, "namespace": "default"}
    await client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"value": value}})


async def change(client, name, value):
    return await client.send("PATCH", f"{MAPS}/{name}", {"data": {"value": value}}, kind="application/merge-patch+json")


def values(watch):
    return {item["metadata"]["name"]: item["data"]["value"] for item in watch.items.values()}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


async def campaign(election):
    while True:
        await election.win()
        await election.hold()


async def test_watches_and_the_election_follow_etcd_back_to_a_snapshot(own_cluster, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        plane = await stack.enter_async_context(ControlPlane.start(own_cluster, scheduler_lease=False))
        client = plane.client
        distant = await stack.enter_async_context(Distant(client.connection))

        def start(work):
            task = asyncio.create_task(work)
            stack.callback(task.cancel)
            return task

        # One finds the server away. The other loses its connection, and the next one works.
        watches = [Watch(one, MAPS, as_manifest, lambda old, new: None) for one in (client, distant)]
        election = Election(client, "default", "lease", "me", 1, dict)
        for work in (*(watch.run() for watch in watches), election.seen.watch.run(), campaign(election)):
            start(work)
        await put(client, "changed", "restored")
        await put(client, "deleted", "restored")
        await until(lambda: election.leading)
        snapshot(plane, tmp_path / "snapshot")

        await put(client, "made", "lost")
        await client.delete(f"{MAPS}/deleted")
        # More versions than a restart uses up.
        for count in range(200):
            await change(client, "changed", str(count))
        await until(lambda: all(values(watch) == {"changed": "199", "made": "lost"} for watch in watches))
        lost_version = watches[0].version
        renewed = election.seen.lease["spec"]["renewTime"]
        await until(lambda: election.seen.lease["spec"]["renewTime"] != renewed)
        waits = [start(watch.reaches(lost_version + 1000)) for watch in watches]
        distant.open.clear()
        await restore(plane, tmp_path / "snapshot")

        # The server does not refuse a version that it has not reached.
        query = {"watch": "1", "resourceVersion": str(lost_version), "timeoutSeconds": "1"}
        async with client.request("GET", MAPS, query=query, timeout=aiohttp.ClientTimeout(total=20)) as response:
            assert await response.read() == b""
        distant.open.set()
        await until(lambda: all(values(watch) == {"changed": "restored", "deleted": "restored"} for watch in watches))
        await until(lambda: all(wait.done() for wait in waits))

        watches[0].wrote(await change(client, "changed", "new"))
        assert values(watches[0])["changed"] == "new"
        await until(lambda: values(watches[1])["changed"] == "new")
        assert watches[1].version < lost_version
        await until(lambda: election.leading)
