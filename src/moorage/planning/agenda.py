"""What is due for a turn, what is under way, and what is to be tried again."""

import heapq
import math

from moorage.planning.writes import Key

FIRST_RETRY = 0.02
LAST_RETRY = 5.0


class Agenda:
    def __init__(self) -> None:
        self.busy: set[Key] = set()
        self._due: dict[str, dict[str, None]] = {}
        self._alarms: dict[Key, float] = {}
        self._heap: list[tuple[float, Key]] = []
        self._failures: dict[Key, tuple[int, float]] = {}

    def add(self, kind: str, name: str) -> None:
        self._due.setdefault(kind, {})[name] = None

    def take(self, kind: str) -> list[str]:
        return list(self._due.pop(kind, ()))

    def may_start(self, key: Key, now: float) -> bool:
        """A key that may not start is put back when its batch ends, or when its pause is over."""
        if key in self.busy:
            return False
        _, not_before = self._failures.get(key, (0, 0))
        if now < not_before:
            self.set_alarm(key, not_before)
        return now >= not_before

    def set_alarm(self, key: Key, when: float) -> None:
        if when == math.inf:
            self._alarms.pop(key, None)
        elif when < self._alarms.get(key, math.inf):
            # An alarm that rings early only costs a turn, which sets it again.
            self._alarms[key] = when
            heapq.heappush(self._heap, (when, key))

    def ring(self, now: float) -> None:
        while self._heap and self._heap[0][0] <= now:
            when, key = heapq.heappop(self._heap)
            if self._alarms.get(key) == when:
                del self._alarms[key]
                self.add(*key)

    def settle(self, key: Key, failed: bool, now: float) -> None:
        if failed:
            count = self._failures.get(key, (0, 0))[0]
            self._failures[key] = (count + 1, now + min(FIRST_RETRY * 2 ** min(count, 16), LAST_RETRY))
        else:
            self._failures.pop(key, None)

    @property
    def next_turn(self) -> float:
        if self._due:
            return 0
        return self._heap[0][0] if self._heap else math.inf
