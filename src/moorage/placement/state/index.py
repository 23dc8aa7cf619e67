"""A two-level dictionary."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Index(Generic[K, V]):
    """Values by key and id. A key with no values takes no memory."""

    def __init__(self) -> None:
        self._groups: dict[K, dict[str, V]] = {}

    def put(self, key: K, id: str, value: V) -> None:
        self._groups.setdefault(key, {})[id] = value

    def drop(self, key: K, id: str) -> None:
        if (group := self._groups.get(key)) is not None:
            group.pop(id, None)
            if not group:
                del self._groups[key]

    def set(self, key: K, id: str, value: V, present: bool) -> None:
        if present:
            self.put(key, id, value)
        else:
            self.drop(key, id)

    def ids(self, key: K) -> Mapping[str, V]:
        return self._groups.get(key) or {}

    def __getitem__(self, key: K) -> list[V]:
        group = self._groups.get(key)
        return list(group.values()) if group else []

    def __contains__(self, key: K) -> bool:
        return key in self._groups

    def __iter__(self) -> Iterator[K]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)
