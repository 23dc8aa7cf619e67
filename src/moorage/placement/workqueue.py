"""What the planner has yet to look at. A key leaves the queue only when its reconcile has succeeded."""

import heapq
import logging
import math
from collections.abc import Callable
from enum import StrEnum

from moorage.placement.backoff import Attempt, BackOffs

log = logging.getLogger(__name__)


class Kind(StrEnum):
    """The values are labels of the metric `moorage_decision_seconds`, where that is kept."""

    CHANGES = "changes"  # Work out which keys the latest changes concern.
    SYNC = "sync"  # A run: hand its groups to the ledger or to the queue.
    SPARE = "spare"  # A node: count its spare room.
    OFFER = "offer"  # Find the waiting groups that the nodes which have changed could now take.
    GROUP = "group"
    NODE = "node"
    CLEAN_UP = "run"
    STATUS = "tell"
    KEPT_OUT = "kept-out"  # Look after the pods that holds keep waiting.
    ASSISTANT = "assistant"
    PROBE = "probe"
    REQUEUE = "nudge"  # Make the scheduler try its pending pods again.
    EXPIRE = "expire"  # Forget old back-offs and facts.


Key = tuple[Kind, str]


class WorkQueue:
    def __init__(self, clock: Callable[[], float], backoffs: BackOffs) -> None:
        self.faults = 0
        """Reconciles that failed on a bug."""
        self._clock, self._backoffs = clock, backoffs
        self._due: dict[Kind, dict[str, None]] = {kind: {} for kind in Kind}
        self._later: dict[Key, float] = {}
        self._heap: list[tuple[float, Key]] = []
        self._writing: set[Key] = set()

    def add(self, kind: Kind, name: str = "") -> None:
        if (kind, name) not in self._writing:
            self._due[kind][name] = None

    def add_at(self, key: Key, when: float) -> None:
        """The earliest time counts. A reconcile that comes too early asks again."""
        if when <= self._clock():
            self.add(*key)
        elif when < self._later.get(key, math.inf):
            self._later[key] = when
            heapq.heappush(self._heap, (when, key))

    def advance(self) -> None:
        now = self._clock()
        while self._heap and self._heap[0][0] <= now:
            when, key = heapq.heappop(self._heap)
            if self._later.get(key) == when:
                del self._later[key]
                self.add(*key)

    @property
    def next_due(self) -> float:
        if any(self._due.values()):
            return -math.inf
        return self._heap[0][0] if self._heap else math.inf

    def due(self, kind: Kind) -> list[str]:
        return list(self._due[kind])

    def process(self, key: Key, work: Callable[[str], object]) -> None:
        """Does the work if the key is due. One odd object must not stop the others, so it gets a back-off."""
        kind, name = key
        if name not in self._due[kind]:
            return
        del self._due[kind][name]
        if pause := self._backoffs.active(Attempt.RECONCILE, name, self._clock()).get(kind):
            self.add_at(key, pause.until)
            return
        try:
            work(name)
        except Exception:
            log.exception("reconcile failed", extra={"kind": kind, "key": name})
            self.faults += 1
            self._settle(key, succeeded=False)
        else:
            if key not in self._writing:
                self._settle(key, succeeded=True)

    def begin_writes(self, key: Key) -> None:
        """One batch per key is under way at a time."""
        self._due[key[0]].pop(key[1], None)
        self._writing.add(key)

    def end_writes(self, key: Key, succeeded: bool) -> None:
        self._writing.discard(key)
        self._settle(key, succeeded)
        self.add(*key)

    def _settle(self, key: Key, succeeded: bool) -> None:
        kind, name = key
        if succeeded:
            self._backoffs.clear(Attempt.RECONCILE, name, kind)
        else:
            pause = self._backoffs.after_failure(Attempt.RECONCILE, name, kind, self._clock())
            self._backoffs.put(pause)
            self.add_at(key, pause.until)
