"""Nodes by how much room they have, so that one with enough is found without looking at the rest."""

from collections.abc import Collection, Iterator
from itertools import islice

from moorage.model.resources import Resources

FEW = 64
"""Up to this many nodes are simply compared."""
Bucket = tuple[int, int]


class Buckets:
    def __init__(self) -> None:
        self.rooms: dict[str, Resources] = {}
        self._buckets: dict[Bucket, dict[str, None]] = {}

    def set(self, name: str, room: Resources | None) -> None:
        """None takes the node out."""
        if (old := self.rooms.pop(name, None)) is not None:
            bucket = _bucket(old)
            del self._buckets[bucket][name]
            if not self._buckets[bucket]:
                del self._buckets[bucket]
        if room is not None:
            self.rooms[name] = room
            self._buckets.setdefault(_bucket(room), {})[name] = None

    def fitting(self, among: Collection[str], size: Resources, roomiest_first: bool) -> Iterator[str]:
        """Those that have `size`, in a large cluster roughly in the order asked for."""

        def fit(names: Iterator[str]) -> Iterator[str]:
            return (n for n in names if n in among and n in self.rooms and size.fits(self.rooms[n]))

        if len(among) <= FEW:
            yield from fit(iter(among))
            return
        memory, cpu = _bucket(size)
        buckets = sorted((b for b in self._buckets if b[0] >= memory and b[1] >= cpu), key=sum, reverse=roomiest_first)
        # A bucket can be full of nodes that fall just short, so each gets a brief look before any gets a long one.
        # The node that changed last comes last in its bucket, and is the one to go on packing.
        rests = [(iter if roomiest_first else reversed)(self._buckets[bucket]) for bucket in buckets]
        for rest in rests:
            yield from fit(islice(rest, FEW))
        for rest in rests:
            yield from fit(rest)


def _bucket(room: Resources) -> Bucket:
    """Powers of two of mebibytes and of tenths of a core."""
    return (room["memory"] // (1000 << 20)).bit_length(), (room["cpu"] // 100).bit_length()
