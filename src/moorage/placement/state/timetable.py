"""One node's room from now on, as tasks are booked into it in their turn. Times are by the wall clock."""

import math
from bisect import bisect_right

from moorage.model.resources import Resources


class Timetable:
    def __init__(self, room: Resources, wall: float) -> None:
        self._times = [wall]
        self._free = [room]
        self._is_contended = [False]
        """From each of those times on: what is free, and whether a task is due and waits."""

    def first_gap(self, size: Resources, due: float, seconds: float, polite_until: float = 0) -> float:
        """The first time from `due` on at which that much stays free for so long, or infinity.

        Until `polite_until` it does not start while a task that was booked before it waits.
        """
        start = None
        for index in range(max(bisect_right(self._times, due) - 1, 0), len(self._times)):
            since = max(self._times[index], due)
            until = self._times[index + 1] if index + 1 < len(self._times) else math.inf
            if not size.fits(self._free[index]):
                start = None
            elif start is None:
                since = max(since, polite_until) if self._is_contended[index] else since
                start = since if since < until else None
            if start is not None and start + seconds <= until:
                return start
        return math.inf

    def book(self, size: Resources, due: float, start: float, end: float) -> None:
        waits, starts, ends = self._cut(due), self._cut(start), self._cut(end)
        self._is_contended[waits:starts] = [True] * (starts - waits)
        self._free[starts:ends] = [free - size for free in self._free[starts:ends]]

    def _cut(self, when: float) -> int:
        index = max(bisect_right(self._times, when) - 1, 0)
        if when > self._times[index]:
            index += 1
            self._times.insert(index, when)
            self._free.insert(index, self._free[index - 1])
            self._is_contended.insert(index, self._is_contended[index - 1])
        return index
