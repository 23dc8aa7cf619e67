"""The readings of one running pod, and the sample that they make once it has ended."""

import math
from itertools import pairwise

from moorage.model.pods import Phase, Pod
from moorage.model.samples import Sample, Seen
from moorage.model.sizes import Reading, Usage

MOST_POINTS = 512
UNSEEN_WINDOWS, UNSEEN_SHARE = 3, 0.25
"""A peak may have been missed in a gap that is longer than both. A new pod is reported after two windows."""
HIGH, REACHED = 0.5, 0.9
"""Shares of a run's peak."""


class Track:
    def __init__(self, started: float) -> None:
        self._started = started
        self._points: list[tuple[float, int]] = []
        """Age and memory."""
        self._peak = self._cpu = self._readings = 0
        self._window = self._longest_gap = 0.0

    def add(self, reading: Reading) -> Usage | None:
        """None for a reading that is no news, or that is of an earlier pod of the same name."""
        age, last = reading.at - self._started, self._last_seen
        if age <= last:
            return None
        if len(self._points) == MOST_POINTS:
            pairs = zip(self._points[::2], self._points[1::2], strict=True)
            self._points = [max(pair, key=lambda point: point[1]) for pair in pairs]
        self._points.append((age, reading.memory))
        self._window, self._longest_gap = max(self._window, reading.window), max(self._longest_gap, age - last)
        self._peak, self._cpu = max(self._peak, reading.memory), self._cpu + reading.cpu
        self._readings += 1
        return Usage(age, reading.memory, self._peak)

    @property
    def _last_seen(self) -> float:
        return self._points[-1][0] if self._points else 0

    def sample(self, run: str, pod: Pod, wall: float) -> Sample:
        """`pod` is as it was last seen."""
        ended = int(pod.ended or wall)
        if pod.shortage:
            memory = max(pod.shortage.memory, self._peak) or None
            return Sample(run, ended, memory=memory, seen=Seen.RAN_OUT)
        succeeded = Phase.SUCCEEDED in (pod.phase, pod.steps) and not pod.deleting
        seconds = max(round(ended - self._started), 0)
        if not self._points:
            return Sample(run, ended, seconds if succeeded else None)
        if not succeeded:
            return Sample(run, ended, memory=self._peak, seen=Seen.AT_LEAST)
        cpu, gap = self._cpu // self._readings, max(self._longest_gap, seconds - self._last_seen)
        # Stamps are whole seconds.
        if gap > max(UNSEEN_WINDOWS * self._window + 1, UNSEEN_SHARE * seconds):
            return Sample(run, ended, seconds, self._peak, Seen.AT_LEAST, cpu)
        return Sample(run, ended, seconds, self._peak, Seen.PEAK, cpu, self._shape())

    def _shape(self) -> tuple[int, int, int, int]:
        """A change is taken to be halfway between two readings. What came before the first is not known to be low."""
        points = self._points
        changes = [0, *((before + after) / 2 for (before, _), (after, _) in pairwise(points)), 0]
        high = [index for index, (_, memory) in enumerate(points) if memory >= HIGH * self._peak]
        base = max((memory for _, memory in (*points[: high[0]], *points[high[-1] + 1 :])), default=0)
        settles = next(age for age, memory in points if memory >= REACHED * self._peak)
        return base, math.ceil(changes[high[0]]), math.ceil(settles), math.ceil(changes[high[-1] + 1])
