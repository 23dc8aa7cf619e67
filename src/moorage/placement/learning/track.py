"""The readings of one running pod, and the sample that they make once it has ended."""

import math
from itertools import pairwise
from operator import itemgetter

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
        self._per_point = 1
        self._window = self._longest_gap = self._last_seen = 0.0

    def add(self, reading: Reading) -> Usage | None:
        """None for a reading that is no news, or that is of an earlier pod of the same name."""
        age = reading.at - self._started
        if age <= self._last_seen:
            return None
        self._note_point(age, reading.memory)
        self._window = max(self._window, reading.window)
        self._longest_gap, self._last_seen = max(self._longest_gap, age - self._last_seen), age
        self._peak, self._cpu = max(self._peak, reading.memory), self._cpu + reading.cpu
        self._readings += 1
        return Usage(age, reading.memory, self._peak)

    def _note_point(self, age: float, memory: int) -> None:
        """In a long task, each point is the highest of several readings."""
        points, height = self._points, itemgetter(1)
        if self._readings % self._per_point:
            points[-1] = max(points[-1], (age, memory), key=height)
            return
        if len(points) == MOST_POINTS:
            points[:] = [max(pair, key=height) for pair in zip(points[::2], points[1::2], strict=True)]
            self._per_point *= 2
        points.append((age, memory))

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
