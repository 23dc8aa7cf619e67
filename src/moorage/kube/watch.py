"""Keeps a copy of a collection current, through dropped connections, expired versions and deletions in a gap."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import aiohttp
import msgspec
from msgspec import Raw, Struct

from moorage.kube.client import ApiError, Client, Query, Unreachable
from moorage.model.errors import Manifest, MoorageError

T = TypeVar("T")
log = logging.getLogger(__name__)

PAGE = 500
# The server sends a bookmark about once a minute, so a watch that is silent for longer has lost its connection.
SILENCE_SECONDS = 90
WATCH_SECONDS = 300
# Decoding stops for other work this often, which bounds what a relist adds to a webhook's latency.
SLICE_SECONDS = 0.001
ABSENT_SECONDS = 15


class Identity(NamedTuple):
    uid: str
    version: int


Json = bytes | Raw
Decode = Callable[[Json], tuple[Identity, T]]


class _Meta(Struct, rename="camel", gc=False):
    uid: str = ""
    name: str = ""
    resource_version: str = "0"
    continue_: str = msgspec.field(name="continue", default="")


class _Head(Struct, gc=False):
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class _Page(Struct):
    metadata: _Meta
    items: list[Raw] | None = None


class _Event(Struct, gc=False):
    type: str
    object: Raw


_head = msgspec.json.Decoder(_Head).decode
_page = msgspec.json.Decoder(_Page).decode
_event = msgspec.json.Decoder(_Event).decode


def identify(raw: Json) -> Identity:
    meta = _head(raw).metadata
    return Identity(meta.uid, int(meta.resource_version))


def as_manifest(raw: Json) -> tuple[Identity, Manifest]:
    """The `decode` for collections that are small enough to keep whole."""
    obj = msgspec.json.decode(raw, type=dict[str, Any])
    meta = obj["metadata"]
    meta.pop("managedFields", None)
    return Identity(meta["uid"], int(meta["resourceVersion"])), obj


class Breather:
    """Lets other tasks run during long work."""

    def __init__(self) -> None:
        self._due = 0.0

    async def breathe(self) -> None:
        if time.monotonic() >= self._due:
            await asyncio.sleep(0)
            self._due = time.monotonic() + SLICE_SECONDS


class Watch(Generic[T]):
    """Calls `on_change(old, new)` for every change to `items`, with None for an object that was not or is not there.

    The answers to this process's own writes go in through `wrote` and `deleted`. Events that are older than those
    are dropped, so the copy never goes back behind a write.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        decode: Decode[T],
        on_change: Callable[[T | None, T | None], None],
        query: Query | None = None,
        optional: bool = False,
    ) -> None:
        """An `optional` collection counts as empty while its kind is not installed or may not be read."""
        self.path = path
        self.items: dict[str, T] = {}
        self.synced = asyncio.Event()
        self.version = 0
        """Every change up to this resource version has been seen."""
        self.connected = False
        self.lists = 0
        self.events = 0
        self._client = client
        self._decode = decode
        self._on_change = on_change
        self._query = dict(query or {})
        self._optional = optional
        self._versions: dict[str, int] = {}
        self._deleted: dict[str, int] = {}
        self._breather = Breather()

    async def run(self) -> None:
        failures, stale = 0, True
        while True:
            try:
                if stale:
                    await self.load()
                    stale = False
                await self._follow()
                failures = 0
            except (MoorageError, msgspec.DecodeError) as error:
                self.connected = False
                status = error.status if isinstance(error, ApiError) else 0
                # 504 here is "too large resource version": the server was restored to an earlier state.
                stale |= status in (404, 410, 504) or isinstance(error, msgspec.DecodeError)
                wait = min(0.1 * 2**failures, 3) * random.uniform(0.5, 1)
                if status in (403, 404) and self.synced.is_set() and self._optional and failures > 4:
                    wait = ABSENT_SECONDS
                elif status != 410 and not (self._optional and status in (403, 404)):
                    log.warning("watch interrupted", extra={"path": self.path, "error": str(error)})
                failures = min(failures + 1, 10)
                await asyncio.sleep(max(wait, error.retry_after if isinstance(error, ApiError) else 0))

    def wrote(self, raw: bytes) -> T:
        identity, item = self._decode(raw)
        if identity.version > self.version:
            self._put(identity, item)
        return item

    def version_of(self, uid: str) -> int:
        return self._versions.get(uid, 0)

    async def reaches(self, version: int) -> None:
        while self.version < version:
            await asyncio.sleep(0.01)

    def deleted(self, uid: str) -> None:
        if uid in self._versions:
            self._deleted[uid] = self.lists
            self._drop(uid)

    async def load(self) -> None:
        """Lists the collection, and reports whatever is no longer in it as deleted."""
        self.lists += 1
        try:
            version, missing = await self._list()
        except ApiError as error:
            if not (self._optional and error.status in (403, 404)):
                raise
            version, missing = 0, set(self._versions)
        for uid in missing:
            if uid in self._versions and not 0 < version < self._versions[uid]:
                self._drop(uid)
        # A list that began after a deletion cannot show the object, and no event for it will follow.
        self._deleted = {uid: lists for uid, lists in self._deleted.items() if lists == self.lists}
        self.version = version
        self.synced.set()

    async def _list(self) -> tuple[int, set[str]]:
        missing, token = set(self._versions), ""
        while True:
            query = {**self._query, "limit": str(PAGE), "continue": token}
            async with self._client.request("GET", self.path, query=query, timeout=_PATIENT) as response:
                page = _page(await response.read())
            for raw in page.items or ():
                missing.discard(self._accept(raw).uid)
                await self._breather.breathe()
            if not (token := page.metadata.continue_):
                return int(page.metadata.resource_version), missing

    async def _follow(self) -> None:
        if not self.version:
            raise ApiError(404, b"")
        seconds = str(int(WATCH_SECONDS * random.uniform(1, 2)))
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        query |= {**self._query, "resourceVersion": str(self.version)}
        began = time.monotonic()
        async with self._client.request("GET", self.path, query=query, timeout=_PATIENT) as response:
            self.connected = True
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
                self._deleted.pop(identity.uid, None)
                self._drop(identity.uid)
        self.version = identity.version
        self.events += 1

    def _accept(self, raw: Raw) -> Identity:
        try:
            identity, item = self._decode(raw)
        except Exception:
            # One odd object must not stop the others.
            identity = identify(raw)
            log.exception("object ignored", extra={"path": self.path, "object": _head(raw).metadata.name})
            self._drop(identity.uid)
        else:
            self._put(identity, item)
        return identity

    def _put(self, identity: Identity, item: T) -> None:
        uid, version = identity
        if self._versions.get(uid, 0) < version and uid not in self._deleted:
            self._versions[uid] = version
            old, self.items[uid] = self.items.get(uid), item
            self._notify(old, item)

    def _drop(self, uid: str) -> None:
        if self._versions.pop(uid, None) is not None:
            self._notify(self.items.pop(uid), None)

    def _notify(self, old: T | None, new: T | None) -> None:
        try:
            self._on_change(old, new)
        except Exception:
            log.exception("change ignored", extra={"path": self.path})


_PATIENT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=SILENCE_SECONDS)
