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
    """

    def __init__(self, on_change: Callable[[T | None, T | None], None]) -> None:
        self.items: dict[str, T] = {}
        self.version = 0
        """Every change up to this resource version has been seen."""
        self._on_change = on_change
        self._versions: dict[str, int] = {}
        self._deleted: dict[str, int] = {}
        self._lists = 0

    def version_of(self, uid: str) -> int:
        return self._versions.get(uid, 0)

    def saw(self, identity: Identity, item: T) -> None:
        uid, version = identity
        if self._versions.get(uid, 0) < version and uid not in self._deleted:
            self._versions[uid] = version
            old, self.items[uid] = self.items.get(uid), item
            self._on_change(old, item)

    def saw_deleted(self, uid: str) -> None:
        self._deleted.pop(uid, None)
        self._drop(uid)

    def stored(self, identity: Identity, item: T) -> None:
        """Takes the answer to a write. If the watch is past it, the object may be gone by now."""
        if identity.version > self.version:
            self.saw(identity, item)

    def deleted(self, uid: str) -> None:
        """Takes the answer to a deletion."""
        if uid in self._versions:
            self._deleted[uid] = self._lists
            self._drop(uid)

    def begin_list(self) -> set[str]:
        """Returns the UIDs that are known. Those that the list does not show go to `end_list`."""
        self._lists += 1
        return set(self._versions)

    def end_list(self, version: int, missing: set[str]) -> None:
        for uid in missing:
            if not 0 < version < self.version_of(uid):
                self._drop(uid)
        # A list that began after a deletion cannot show the object, and no event for it will follow.
        self._deleted = {uid: lists for uid, lists in self._deleted.items() if lists == self._lists}
        self.version = version

    def _drop(self, uid: str) -> None:
        if self._versions.pop(uid, None) is not None:
            self._on_change(self.items.pop(uid), None)
