"""Keeps a copy of a collection current, through dropped connections, expired versions and restores of etcd."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

import aiohttp
import msgspec
from msgspec import Raw, Struct

from moorage.kube.cache import Cache, Identity
from moorage.kube.client import ApiError, Client, Query, Unreachable
from moorage.kube.decoding import Decode, Json
from moorage.kube.pages import PageReader
from moorage.kube.waiting import race
from moorage.model.errors import MoorageError

T = TypeVar("T")
log = logging.getLogger(__name__)

PAGE = 1000
CHUNK_BYTES = 1 << 16
# A quiet collection gets no bookmarks. So the server is asked to end each watch sooner than this, and one that is
# silent for longer has lost its connection.
SILENCE_SECONDS = 90
# Decoding stops for other work this often, which bounds what a relist adds to a webhook's latency.
SLICE_SECONDS = 0.0004
ABSENT_SECONDS = 15


class _Meta(Struct, rename="camel", gc=False):
    uid: str = ""
    name: str = ""
    resource_version: str = "0"


class _Head(Struct, gc=False):
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class _Event(Struct, gc=False):
    type: str
    object: Raw


_head = msgspec.json.Decoder(_Head).decode
_event = msgspec.json.Decoder(_Event).decode


def identify(raw: Json) -> Identity:
    meta = _head(raw).metadata
    return Identity(meta.uid, int(meta.resource_version))


class Rewound(MoorageError):
    """The API server is at an earlier resource version than one that it has reported."""


class Breather:
    """Lets other tasks run during long work."""

    def __init__(self) -> None:
        self._due = 0.0

    async def breathe(self) -> None:
        if time.monotonic() >= self._due:
            await asyncio.sleep(0)
            self._due = time.monotonic() + SLICE_SECONDS


class Watch(Cache[T]):
    """A cache that lists and watches the API server."""

    def __init__(
        self,
        client: Client,
        path: str,
        decode: Decode[T | None],
        on_change: Callable[[T | None, T | None], None],
        query: Query | None = None,
        optional: bool = False,
    ) -> None:
        """An `optional` collection counts as empty while its kind is not installed or may not be read.

        An object that is decoded as None is not kept.
        """
        super().__init__(self._notify)
        self.path = path
        self.synced = asyncio.Event()
        self.connected = False
        self.on_gap: Callable[[bool], None] = lambda begins: None
        """Called when the watch fails, and when it is answered again."""
        self.leaves_out: Callable[[Json], bool] | None = None
        """Of a list, for a reader that does not go on to watch."""
        self.events = 0
        self.received = 0
        """Objects from lists and events. It grows for as long as the watch gets anywhere."""
        self._client = client
        self._decode = decode
        self._listener = on_change
        self._query = dict(query or {})
        self._optional = optional
        self._breather = Breather()
        self._lists_begun = self._last_whole_list = 0
        self._timeout = aiohttp.ClientTimeout(total=None, connect=10, sock_read=SILENCE_SECONDS)

    async def run(self) -> None:
        failures, stale = 0, True
        while True:
            try:
                if stale:
                    await self.load()
                    stale = False
                    await self._follow()
                else:
                    await race(self._follow(), self._check_version(self.version))
                failures = 0
            except (MoorageError, msgspec.DecodeError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                stale |= self._needs_list(error, status)
                self.connected = False
                self.on_gap(not (self._optional and status in (403, 404)))
                wait = min(0.1 * 2**failures, 5 if status else 1) * random.uniform(0.5, 1)
                if status in (403, 404) and self.synced.is_set() and self._optional and failures > 4:
                    wait = ABSENT_SECONDS
                elif status != 410 and not (self._optional and status in (403, 404)):
                    log.warning("watch interrupted", extra={"path": self.path, "error": str(error)})
                failures = min(failures + 1, 10)
                await asyncio.sleep(max(wait, error.retry_after if isinstance(error, ApiError) else 0))

    def wrote(self, raw: bytes) -> T:
        """Takes the answer to a write."""
        identity, item = self._decode(raw)
        assert item is not None
        self.stored(identity, item)
        return item

    async def reaches(self, version: int) -> None:
        """Waits until the copy has all up to a version that the server has reported, or all that a restore left."""
        earlier_lists = self._lists_begun
        while (self._listing or self.version < version) and self._last_whole_list <= earlier_lists:
            await asyncio.sleep(0.01)

    async def load(self) -> None:
        """Lists the collection, and reports whatever is no longer in it as deleted."""
        self._lists_begun += 1
        self.begin_list()
        try:
            version = await self._list()
        except ApiError as error:
            if not (self._optional and error.status in (403, 404)):
                raise
            version = 0
        self.end_list(version)
        self._last_whole_list = self._lists_begun
        self.synced.set()

    def _needs_list(self, error: Exception, status: int) -> bool:
        # 504 here is "too large resource version".
        if status in (404, 410, 504) or isinstance(error, Rewound | msgspec.DecodeError):
            return True
        # A server that was away may come back restored, and soon be past the old version again, so that nothing shows
        # it. The list costs little more: a server that has restarted refuses most old versions anyway.
        failed_again = not self.connected
        return failed_again and (status == 0 or status >= 500)

    async def _check_version(self, version: int) -> None:
        """The API server accepts a watch from a version that it has not reached, and says nothing until it has.

        This runs beside the watch, so that it delays no event. If it gets no answer, the next watch asks again.
        """
        current = version
        with contextlib.suppress(MoorageError):
            current = identify(await self._client.send("GET", self.path, query={**self._query, "limit": "1"})).version
        if current < version:
            raise Rewound(f"The resource version went back from {version} to {current}, as after a restore of etcd.")
        await asyncio.Future()

    async def _list(self) -> int:
        async def accept(items: list[Raw]) -> None:
            for raw in items:
                if not (self.leaves_out and self.leaves_out(raw)):
                    self._accept(raw)
                await self._breather.breathe()

        token = ""
        while True:
            query, reader = {**self._query, "limit": str(PAGE), "continue": token}, PageReader()
            async with self._client.request("GET", self.path, query=query, timeout=self._timeout) as response:
                async for chunk in response.content.iter_chunked(CHUNK_BYTES):
                    await accept(reader.feed(chunk))
            page = reader.finish()
            await accept(page.items or [])
            if not (token := page.metadata.continue_):
                return int(page.metadata.resource_version)

    async def _follow(self) -> None:
        if not self.version:
            raise ApiError(404, b"")
        seconds = str(int(SILENCE_SECONDS * random.uniform(0.5, 0.8)))
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        query |= {**self._query, "resourceVersion": str(self.version)}
        began = time.monotonic()
        # `run` tries again. It must see each failure, to report the gap and to tell whether a new list is due.
        async with self._client.request("GET", self.path, query=query, timeout=self._timeout, retry=False) as response:
            self.connected = True
            self.on_gap(False)
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    self._handle(_event(line))
                    await self._breather.breathe()
        if time.monotonic() - began < 1:
            raise Unreachable("The watch was closed at once.")

    def _handle(self, event: _Event) -> None:
        if event.type == "ERROR":
            body = bytes(event.object)
            raise ApiError(msgspec.json.decode(body).get("code", 500), body)
        if event.type in ("ADDED", "MODIFIED"):
            identity = self._accept(event.object)
        else:
            identity = identify(event.object)
            if event.type == "DELETED":
                self.saw_deleted(identity.uid)
        self.version = identity.version
        self.events += 1

    def _accept(self, raw: Raw) -> Identity:
        self.received += 1
        try:
            identity, item = self._decode(raw)
        except Exception:
            # One odd object must not stop the others.
            identity, item = identify(raw), None
            log.exception("object ignored", extra={"path": self.path, "object": _head(raw).metadata.name})
        if item is None:
            self.saw_deleted(identity.uid)
        else:
            self.saw(identity, item)
        return identity

    def _notify(self, old: T | None, new: T | None) -> None:
        try:
            self._listener(old, new)
        except Exception:
            log.exception("change ignored", extra={"path": self.path})
