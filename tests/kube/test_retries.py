import asyncio
import json
import socket
import struct
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from moorage.cli.operate.session import visit
from moorage.cli.operate.target import Target
from moorage.cli.output import Format
from moorage.controller.options import Options
from moorage.controller.replica import serve
from moorage.kube import client as client_module
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.config import Connection
from moorage.kube.decoding import as_manifest
from moorage.kube.watch import Watch
from moorage.sandbox.processes import free_port
from tests.kube.support import kubeconfig, serving

pytestmark = pytest.mark.usefixtures("no_cluster_of_the_users")


def busy(status=429, wait="0"):
    headers = {} if wait is None else {"Retry-After": wait}
    return lambda request: web.json_response({"message": "Too many requests"}, status=status, headers=headers)


def ok(request):
    return web.json_response({"ok": True})


def unauthorized(request):
    return web.json_response({"message": "Unauthorized"}, status=401)


def close(request):
    request.transport.close()
    return web.Response()


def reset(request):
    request.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.transport.abort()
    return web.Response()


def page(name, token=""):
    items = [{"metadata": {"name": name, "uid": name, "resourceVersion": "1"}}]
    content = {"apiVersion": "v1", "kind": "PodList", "metadata": {"resourceVersion": "1", "continue": token}}
    return lambda request: web.json_response({**content, "items": items})


@asynccontextmanager
async def scripted(folder, *answers, **options):
    """A client, and the requests that its server got. The server gives `answers` in turn, and repeats the last."""
    got = []

    async def answer(request):
        got.append((request.method, request.path_qs, await request.read()))
        return answers[min(len(got), len(answers)) - 1](request)

    async with serving(answer) as url, Client(Connection.load(kubeconfig(folder, url, {})), **options) as client:
        yield client, got


@pytest.mark.parametrize("status", [429, 500, 503, 504])
@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
async def test_a_request_is_sent_again_unchanged_when_the_server_asks_for_that(tmp_path, method, status):
    async with scripted(tmp_path, busy(status), busy(status), ok) as (client, got):
        assert json.loads(await client.send(method, "/pods", {"a": 1}, {"b": "2"})) == {"ok": True}
    assert got == [(method, "/pods?b=2", b'{"a":1}')] * 3


async def test_the_wait_is_as_long_as_was_asked_and_does_not_count_against_the_timeout(tmp_path):
    async with scripted(tmp_path, busy(wait="2"), ok, timeout=1.9) as (client, _):
        began = time.monotonic()
        assert await client.get("/") == {"ok": True}
        assert time.monotonic() - began >= 2


async def test_the_tenth_retry_is_the_last(tmp_path):
    async with scripted(tmp_path, busy()) as (client, got):
        with pytest.raises(ApiError, match="429: Too many requests"):
            await client.get("/")
    assert len(got) == 11


@pytest.mark.parametrize(
    ("status", "wait"),
    [(429, None), (503, None), (429, "soon"), (429, "Wed, 21 Oct 2015 07:28:00 GMT"), (429, "9" * 400), (409, "0")],
    ids=["429", "503", "word", "date", "huge", "409"],
)
async def test_any_other_refusal_is_final(tmp_path, status, wait):
    async with scripted(tmp_path, busy(status, wait), ok) as (client, _):
        with pytest.raises(ApiError, match=str(status)):
            await client.get("/")


async def test_a_login_is_renewed_between_retries_but_only_once(tmp_path):
    async with scripted(tmp_path, busy(), unauthorized, busy(), ok, unauthorized, busy(), unauthorized) as (client, _):
        assert await client.get("/") == {"ok": True}
        with pytest.raises(ApiError, match="401"):
            await client.get("/")


async def test_a_list_goes_on_from_the_page_that_was_refused(tmp_path):
    pages = (page("a", "next"), busy(), page("b"))
    async with scripted(tmp_path, *pages) as (client, _):
        assert [pod["metadata"]["name"] for pod in await client.items("/pods")] == ["a", "b"]
    async with scripted(tmp_path, *pages) as (client, _):
        watch = Watch(client, "/pods", as_manifest, lambda old, new: None)
        await watch.load()
        assert list(watch.items) == ["a", "b"]


async def test_a_watch_that_is_refused_reports_the_gap_at_once(tmp_path):
    async with scripted(tmp_path, page("a"), busy(wait="600")) as (client, _), asyncio.timeout(20):
        watch, gaps = Watch(client, "/pods", as_manifest, lambda old, new: None), asyncio.Queue()
        watch.on_gap = gaps.put_nowait
        running = asyncio.create_task(watch.run())
        try:
            assert await gaps.get() is True
        finally:
            running.cancel()


@pytest.mark.parametrize("drop", [close, reset])
async def test_a_dropped_read_is_sent_again_but_a_write_that_may_be_stored_is_not(tmp_path, monkeypatch, drop):
    monkeypatch.setattr(client_module, "DROPPED_SECONDS", 0)
    async with scripted(tmp_path, drop, drop, drop, ok) as (client, _):
        assert await client.get("/") == {"ok": True}
    async with scripted(tmp_path, drop) as (client, _):
        with pytest.raises(Unreachable):
            await client.get("/")
    async with scripted(tmp_path, drop, ok) as (client, _):
        with pytest.raises(Unreachable):
            await client.patch("/", {})


async def test_a_server_that_is_not_there_is_reported_at_once(tmp_path):
    connection = Connection.load(kubeconfig(tmp_path, f"https://127.0.0.1:{free_port()}", {}))
    async with Client(connection) as client, asyncio.timeout(5):
        with pytest.raises(Unreachable):
            await client.get("/")


async def test_release_gets_through_to_a_server_that_refuses_each_request_at_first(tmp_path):
    refused = set()

    async def answer(request):
        if (key := (request.method, request.path_qs)) not in refused:
            refused.add(key)
            return busy()(request)
        if "limit" in request.query:
            return web.json_response({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": []})
        return web.json_response({"message": "not found"}, status=404)

    async with serving(answer) as url:
        target = Target(kubeconfig(tmp_path, url, {}), None, None, None, Format.TEXT)
        assert await visit(target, lambda session: session.release(dry_run=False, force=False, stop=True)) == 0
    assert "PATCH" in {method for method, _ in refused}


async def test_the_controller_sends_nothing_again(tmp_path, monkeypatch):
    class RenewsOnce:
        def __init__(self, client, options):
            self.run = lambda: client.replace("/lease", {})

    monkeypatch.setattr("moorage.controller.replica.Replica", RenewsOnce)
    async with scripted(tmp_path, busy(), ok) as (client, got):
        with pytest.raises(ApiError, match="429"):
            await serve(client.connection, Options(), asyncio.Event())
    assert len(got) == 1
