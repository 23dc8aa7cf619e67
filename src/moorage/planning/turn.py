"""One look at one run, group or node: the time, the writes decided so far, and when to look again."""

import math

from moorage.planning.writes import Write

Timers = dict[str, float]
"""Since when each of some conditions has held. They live in memory, so a restart only makes Moorage more patient."""


class Turn:
    def __init__(self, now: float) -> None:
        self.now = now
        self.writes: list[Write] = []
        self.wake = math.inf

    def again_at(self, when: float) -> None:
        self.wake = min(self.wake, when)

    def reached(self, when: float) -> bool:
        """Whether that time has come. If it has not, there is another turn when it does."""
        if self.now >= when:
            return True
        self.again_at(when)
        return False

    def lasted(self, timers: Timers, name: str, condition: object, seconds: float) -> bool:
        """Whether the condition has held at every turn for that long."""
        if not condition:
            timers.pop(name, None)
            return False
        return self.reached(timers.setdefault(name, self.now) + seconds)
