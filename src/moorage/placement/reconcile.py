"""One look at one key: the time and the memory that it may read, and what it decides. Only the planner applies that."""

import math

from moorage.placement.backoff import Attempt, BackOff, BackOffs
from moorage.placement.reasons import Wait
from moorage.placement.timers import SECONDS, Started, Timer
from moorage.placement.writes import Record, Write


class Reconcile:
    def __init__(
        self, now: float = 0, wall: float = 0, backoffs: BackOffs | None = None, started: Started | None = None
    ) -> None:
        """`now` is monotonic. `wall` serves only to tell how far off an object's stamp is."""
        self.now, self.wall = now, wall
        self._table = BackOffs() if backoffs is None else backoffs
        self._started = started or {}

        self.writes: list[Write] = []
        self.events: list[Record] = []
        self.waits: dict[str, Wait | None] = {}
        """By group."""
        self.backoffs: list[BackOff] = []
        self.timers: Started = {}
        """Those that go on. A timer that a reconcile does not ask about is stopped."""
        self.nudge = False
        """Whether the scheduler must try its pending pods again after the writes."""
        self.requeue_at = math.inf

    def requeue_after(self, seconds: float) -> None:
        self.requeue_at = min(self.requeue_at, self.now + seconds)

    def reached(self, when: float) -> bool:
        """Whether that time has come. If it has not, the key is reconciled again when it does."""
        if self.now < when:
            self.requeue_at = min(self.requeue_at, when)
        return self.now >= when

    def lasted(
        self, timer: Timer, condition: object, subject: str = "", *, seconds: float | None = None, stamp: float = 0
    ) -> bool:
        """Whether the condition has held at every reconcile for the timer's length.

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

    def back_off(self, attempt: Attempt, subject: str, detail: str = "", note: str = "") -> None:
        self.backoffs.append(self._table.after_failure(attempt, subject, detail, self.now, note))

    def tell_once(self, event: Record, aside: str = "") -> None:
        """Drops the Event if the run has had the same one lately. `aside` is added to it, and may differ each time."""
        text = f"{event.reason} {event.message}"
        if text not in self._table.active(Attempt.EVENT, event.run.uid, self.now):
            self.back_off(Attempt.EVENT, event.run.uid, text)
            self.events.append(Record(event.run, event.reason, f"{event.message} {aside}".strip()))

    def paused(self, attempt: Attempt, subject: str) -> dict[str, BackOff]:
        """The back-offs that are in force, by detail. The key is reconciled again when one ends."""
        entries = self._table.active(attempt, subject, self.now)
        entries.update((new.detail, new) for new in self.backoffs if (new.attempt, new.subject) == (attempt, subject))
        for entry in entries.values():
            self.reached(entry.until)
        return entries
