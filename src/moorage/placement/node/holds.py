"""Holds: gated, nominated pods that make the scheduler count the room that a node's groups will need.

The groups of one priority on a node share their holds, so lending room changes none. From Kubernetes 1.33 a hold's CPU
and memory can be resized. Otherwise held room is a sum of pieces, of which as few as possible are replaced.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.placement.writes import Level, MakeHold, ResizeHold

MOST_PIECES = 8
"""Each takes a pod slot. With fewer, a busy node's pieces are merged and split again at most tasks' starts."""
SLOT_MARGIN = 4
"""A hold keeps one pod slot. Holds are made for slots alone only where a node is within this many of running out."""


@dataclass(frozen=True, slots=True)
class Want:
    """The room to hold for the groups of one priority, pod slots included."""

    room: Resources
    level: Level
    serves: str
    scheduler: str


@dataclass(slots=True)
class HoldChanges:
    make: list[MakeHold] = field(default_factory=list)
    restore: list[Pod] = field(default_factory=list)
    """Holds whose nomination was cleared by preemption, or never stored."""
    resize: list[ResizeHold] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    targets: dict[int, Resources] = field(default_factory=dict)
    """What is held afterwards, by priority. It has pod slots only where they are short."""

    def __bool__(self) -> bool:
        return bool(self.make or self.restore or self.resize or self.delete)

    def extend(self, other: "HoldChanges") -> None:
        """Takes in the changes to another scheduler's holds of the same room."""
        self.make += other.make
        self.restore += other.restore
        self.resize += other.resize
        self.delete += other.delete

    @property
    def added(self) -> Resources:
        """What is held on top of the old holds, until they go."""
        made = (write.requests + SLOT for write in self.make)
        grown = (write.requests - write.pod.asked for write in self.resize)
        return Resources.total([*made, *grown, *(hold.demand for hold in self.restore)])

    @property
    def frees_room(self) -> bool:
        return bool(self.delete) or any(write.frees_room for write in self.resize)


def footprint(holds: Iterable[Pod]) -> Resources:
    return Resources.total(hold.demand for hold in holds if hold.nominated)


def slots_are_short(free: Resources, wanted: Resources) -> bool:
    return free[PODS] <= wanted[PODS] + 1000 * SLOT_MARGIN


def resize_holds(
    node: str,
    holds: Sequence[Pod],
    wants: Sequence[Want],
    room: Resources,
    *,
    slots: bool,
    resizes: bool,
    added: Resources,
) -> HoldChanges:
    """The changes after which the holds cover `wants`, highest priority first, as far as `room` goes.

    With `slots`, there is a hold for each pod slot that is wanted. `added` is what admission adds to each hold.
    """
    changes = HoldChanges()
    kept: set[str] = set()
    for want in wants:
        most = min(room[PODS] // 1000, 1 if added else MOST_PIECES)
        room -= added
        target = (want.room & room).without(PODS) if most else NOTHING
        least = min(want.room[PODS] // 1000, most) if slots else 0
        own = [hold for hold in holds if hold.priority == want.level.priority and hold.live and not hold.deleting]
        keep, sizes = _cover(own, target, least, most)
        if resizes and (write := _resize_instead(own, keep, sizes, least)):
            changes.resize.append(write)
            keep, sizes = list(dict.fromkeys([*keep, write.pod])), sizes[1:]
        elif resizes and most and not (keep or sizes or slots or added):
            keep = _worth_keeping_empty(own)
            changes.resize += (ResizeHold(hold, NOTHING) for hold in keep if hold.asked)
        kept.update(hold.uid for hold in keep)
        changes.make += (MakeHold(node, size, want.level, want.serves, want.scheduler) for size in sizes)
        changes.restore += (hold for hold in keep if hold.nominated != node)
        changes.targets[want.level.priority] = target + SLOT * least
        room -= target + SLOT * (len(keep) + len(sizes))
    changes.delete = [hold for hold in holds if hold.uid not in kept and not hold.deleting]
    return changes


def _resize_instead(holds: Sequence[Pod], keep: list[Pod], sizes: list[Resources], least: int) -> ResizeHold | None:
    """One write that does the work of making the first of `sizes`."""
    if not (sizes and sizes[0]):
        return None
    missing, nominated = sizes[0], [hold for hold in holds if hold.nominated]
    for hold in nominated:
        if hold not in keep and _fixed_part(hold.asked) == _fixed_part(missing):
            return ResizeHold(hold, missing)
    needs_the_piece = len(keep) + len(sizes) <= least
    if not (needs_the_piece or _fixed_part(missing)):
        return next((ResizeHold(hold, hold.asked + missing) for hold in nominated if hold in keep), None)
    return None


def _worth_keeping_empty(holds: Sequence[Pod]) -> list[Pod]:
    """The next task's end needs a hold again. One that is still there grows in one write, and a new one takes two."""
    return [hold for hold in holds if hold.nominated and not _fixed_part(hold.asked)][:1]


def _fixed_part(requests: Resources) -> Resources:
    return requests.without("cpu").without("memory")


def _cover(holds: Sequence[Pod], target: Resources, least: int, most: int) -> tuple[list[Pod], list[Resources]]:
    """Which holds to keep and which sizes to add, so that between `least` and `most` pieces add up to `target`."""
    keep: list[Pod] = []
    missing = target
    for hold in sorted(holds, key=lambda hold: (-_share(hold.asked, target), hold.name)):
        rest = missing - hold.asked
        useful = bool(hold.asked) or len(keep) + bool(missing) < least
        if useful and hold.asked.fits(missing) and len(keep) + 1 + bool(rest) <= most:
            keep.append(hold)
            missing = rest
    sizes = [missing] if missing else []
    return keep, sizes + [NOTHING] * (least - len(keep) - len(sizes))


def _share(part: Resources, whole: Resources) -> float:
    return sum(part[name] / amount for name, amount in whole.items())
