"""Notices that a leader's work has stopped while its process lives.

Work that fails ends the process, and work that blocks the event loop also stops the Lease's renewal and `/healthz`.
What is left is work that waits for ever, or goes round in circles.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

PATIENCE = 120.0
"""Longer than the silence after which a watch connects again, and than the API server's own limit on a request."""
TICK = 1.0


@dataclass(eq=False)
class Work:
    name: str
    allowed: float
    idle: float = 0.0

    def progressed(self) -> None:
        self.idle = 0.0


class StallDetector:
    def __init__(self) -> None:
        self.stalled = ""
        """The work that has stopped. It stays set, since only a restart can be trusted to mend that."""
        self._under_way: set[Work] = set()

    @contextlib.contextmanager
    def expect(self, name: str, extra_seconds: float = 0) -> Iterator[Work]:
        """The block must end, or report progress, in time."""
        work = Work(name, PATIENCE + extra_seconds)
        self._under_way.add(work)
        try:
            yield work
        finally:
            self._under_way.remove(work)

    async def until_stalled(self) -> None:
        while not self.stalled:
            # Counting ticks leaves out the time for which the whole process stood still.
            await asyncio.sleep(TICK)
            for work in self._under_way:
                work.idle += TICK
                if work.idle > work.allowed:
                    self.stalled = work.name
