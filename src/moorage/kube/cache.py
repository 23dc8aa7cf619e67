"""A copy of a collection that takes both watch events and the answers to this process's own writes."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Identity(NamedTuple):
    uid: str
    version: int


class Cache(Generic[T]):
    """Calls `on_change(old, new)` for every change to `items`, with None for an object that was not or is not there.

    Events that are older than a write's answer are dropped, so the copy never goes back behind a write.

    A list overrules all that was known before it began, whatever the versions say: after etcd is restored, versions
    start again from the snapshot's, and objects that were deleted are back.
    """

    def __init__(self, on_change: Callable[[T | None, T | None], None]) -> None:
        self.items: dict[str, T] = {}
        self.version = 0
        """Every change up to this resource version has been seen."""
        self._on_change = on_change
        self._versions: dict[str, int] = {}
        self._deleted: set[str] = set()
        self._listing = False
        self._doubted: dict[str, int] = {}
        """During a list: the objects of which nothing has been heard since it began."""
        self._unlisted: set[str] = set()
        """During a list: the objects that only the answer to a write has shown."""

    def version_of(self, uid: str) -> int:
        return self._versions.get(uid, 0)

    def saw(self, identity: Identity, item: T) -> None:
        self._unlisted.discard(identity.uid)
        self._put(identity, item)

    def saw_deleted(self, uid: str) -> None:
        self._deleted.discard(uid)
        self._drop(uid)

    def stored(self, identity: Identity, item: T) -> None:
        """Takes the answer to a write. If the watch is past it, the object may be gone by now."""
        if self._listing:
            # How far the watch had got says nothing after a restore. The list's end removes what is gone.
            if identity.uid in self._doubted or identity.uid not in self._versions:
                self._unlisted.add(identity.uid)
            self._put(identity, item)
        elif identity.version > self.version:
            self._put(identity, item)

    def deleted(self, uid: str) -> None:
        """Takes the answer to a deletion."""
        if uid in self._versions:
            self._deleted.add(uid)
            self._drop(uid)

    def begin_list(self) -> None:
        """The list must be a consistent one. Its objects go to `saw`. After a failure, begin again."""
        self._listing = True
        # The webhook waits for this. A dictionary is copied in one piece, while a set is built key by key.
        self._doubted, self._unlisted = self._versions.copy(), set()
        self._deleted.clear()

    def end_list(self, version: int) -> None:
        """`version` is 0 for a collection that does not exist."""
        written_before = [uid for uid in self._unlisted if not 0 < version < self.version_of(uid)]
        for uid in (*self._doubted, *written_before):
            self._drop(uid)
        self._listing = False
        self._doubted, self._unlisted = {}, set()
        self.version = version

    def _put(self, identity: Identity, item: T) -> None:
        uid, version = identity
        # A restored etcd gives an old version to a new change.
        was_doubted = self._doubted.pop(uid, None) is not None
        if (was_doubted or version > self.version_of(uid)) and uid not in self._deleted:
            self._versions[uid] = version
            # Most updates change nothing that is read. Listeners still have the old copy, so a new one would double it.
            if (old := self.items.get(uid)) != item:
                self.items[uid] = item
                self._on_change(old, item)

    def _drop(self, uid: str) -> None:
        if self._versions.pop(uid, None) is not None:
            self._on_change(self.items.pop(uid), None)
