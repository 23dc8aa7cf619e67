"""One look at one key: the time and the memory that it may read, and what it decides. Only the planner applies that."""

import math
from collections.abc import Callable, Hashable
from enum import Enum, auto

from moorage.model.pods import Pod
from moorage.placement.backoff import Attempt, BackOff, BackOffs
from moorage.placement.facts import Fact, Facts
from moorage.placement.reasons import Wait
from moorage.placement.timers import SECONDS, Started, Timer
from moorage.placement.writes import Record, Write

SHORTEST_POLL, LONGEST_POLL = 5.0, 30.0


class Lack(Enum):
    """Why a placed group's pods were not let onto its node."""

    NOTHING = auto()
    ROOM = auto()
    MEMORY = auto()
    """The requests fit, but not what the tasks are expected to use."""
    OTHER = auto()
    """A claim, a port or a rule about other pods."""


class Reconcile:
    def __init__(
        self,
        now: float = 0,
        wall: float = 0,
        backoffs: BackOffs | None = None,
        facts: Facts | None = None,
        started: Started | None = None,
    ) -> None:
        """`now` is monotonic. `wall` is the clock of the objects' stamps."""
        self.now, self.wall = now, wall
        self._table = BackOffs() if backoffs is None else backoffs
        self._known = facts or {}
        self._started = started or {}

        self.writes: list[Write] = []
        self.events: list[Record] = []
        self.waits: dict[str, Wait | None] = {}
        """By group."""
        self.lacks: dict[str, Lack] = {}
        """By group."""
        self.promised: list[Pod] = []
        """Pods with a spread constraint that were given room on the node, and may not show that yet."""
        self.backoffs: list[BackOff] = []
        self.facts: Facts = {}
        self.timers: Started = {}
        """Those that go on. A timer that a reconcile does not ask about is stopped."""
        self.requeue_pods = False
        """Whether the scheduler must try its pending pods again after the writes."""
        self.requeue_at = math.inf

    def requeue_after(self, seconds: float) -> None:
        self.requeue_at = min(self.requeue_at, self.now + seconds)

    def poll(self, stamp: float) -> None:
        """For a condition that no watch reports. The longer it has held, the less often it is looked at."""
        self.requeue_after(min(max(SHORTEST_POLL, (self.wall - stamp) / 4), LONGEST_POLL))

    def reached(self, when: float) -> bool:
        """Whether that time has come. If it has not, the key is reconciled again when it does."""
        if self.now < when:
            self.requeue_at = min(self.requeue_at, when)
        return self.now >= when

    def reached_stamp(self, stamp: float) -> bool:
        """The same, by the wall clock."""
        return self.reached(self.now + (stamp - self.wall))

    def lasted(
        self, timer: Timer, condition: object, subject: str = "", *, seconds: float | None = None, stamp: float = 0
    ) -> bool:
        """Runs the timer while the condition holds, and returns whether it has run out.

        `stamp` is an object's own word on when the condition began. It counts only when the timer starts, so that
        a later step of the wall clock changes nothing.
        """
        if not condition:
            return False
        age = max(0.0, self.wall - stamp) if stamp else 0
        since = self.timers[timer, subject] = self._started.get((timer, subject), self.now - age)
        return self.reached(since + (SECONDS[timer] if seconds is None else seconds))

    def has_run_for(self, timer: Timer, subject: str = "", seconds: float = 0) -> bool:
        """Whether an earlier reconcile started the timer, at least that long ago."""
        return self.now >= self._started.get((timer, subject), math.inf) + seconds

    def stop_timers(self, subject: str) -> None:
        self.timers = {key: since for key, since in self.timers.items() if key[1] != subject}

    def back_off(
        self,
        attempt: Attempt,
        subject: str,
        detail: str = "",
        *,
        cause: str = "",
        message: str = "",
        first_pause: float = 0,
    ) -> None:
        self.backoffs.append(
            self._table.after_failure(
                attempt, subject, detail, self.now, cause=cause, message=message, first_pause=first_pause
            )
        )

    def failures(self, attempt: Attempt, subject: str) -> dict[str, BackOff]:
        """By detail, whether or not their pauses are over."""
        entries = self._table.remembered(attempt, subject, self.now)
        for new in self.backoffs:
            if new.attempt is attempt and new.subject == subject:
                entries[new.detail] = new
        return entries

    def paused(self, attempt: Attempt, subject: str) -> dict[str, BackOff]:
        """The back-offs that are in force, by detail. The key is reconciled again when one ends."""
        entries = self.failures(attempt, subject)
        return entries and {detail: entry for detail, entry in entries.items() if not self.reached(entry.until)}

    def deny(self, kind: type[Write], subject: str) -> None:
        """Does without this kind of write for that node, group or pod, for a while."""
        self.back_off(Attempt.WRITE, subject, kind.__name__)

    def is_denied(self, kind: type[Write], subject: str) -> bool:
        return kind.__name__ in self.paused(Attempt.WRITE, subject)

    def note(self, fact: Fact, subject: Hashable) -> None:
        self.facts[fact, subject] = self.now + fact.value

    def knows(self, fact: Fact, subject: Hashable) -> bool:
        """The key is reconciled again when the fact is forgotten."""
        until = self.facts.get((fact, subject)) or self._known.get((fact, subject), -math.inf)
        return not self.reached(until)

    def tell_once(self, event: Record, aside: Callable[[], str] = str) -> None:
        """Drops the Event if the run has had the same one lately. `aside` gives an addition, which may differ."""
        said = (event.run.uid, event.reason, event.message)
        if not self.knows(Fact.TOLD, said):
            self.note(Fact.TOLD, said)
            self.events.append(Record(event.run, event.reason, f"{event.message} {aside()}".strip()))
