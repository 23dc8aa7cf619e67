"""The one memory of failure: what is not to be tried again yet. Each failure in a row doubles the pause."""

from enum import Enum, auto

from msgspec import Struct


class Attempt(Enum):
    """What was tried. Each comment names the subject, and then the detail where there is one."""

    RECONCILE = auto()  # The name in a work queue's key, and its kind.
    NODE = auto()  # A group, and the node that the scheduler refused it.
    NODE_IN_A_HURRY = auto()  # The same, for a group that has no time for a long pause.
    REFUSED_BEFORE = auto()  # A group, and the time of a refusal. The note has the node.
    NEW_VOLUME = auto()  # No subject, and a node that could not take another volume.
    RESERVATION = auto()  # No subject, and a node that did not drain.
    OWN_HOLDS = auto()  # No subject, and a scheduler that turned out to count the default scheduler's holds.
    SPREAD = auto()  # A namespace, and a pod with a spread constraint that was given room. The note has the node.
    SCOUT = auto()  # A group.
    SCOUT_NODE = auto()  # A group, and the node where its scout was of no use.
    AUTOSCALER = auto()  # A group that asked for a node in vain.
    ANCHOR = auto()  # A group.
    REPELLED_ANCHOR = auto()  # A group, and the node that a scout kept its anchor off.
    UNANSWERED_ANCHOR = auto()  # A group whose anchor may exist, though it has not been seen.
    HOLD = auto()  # A node.
    RESIZE = auto()  # A node.
    NOMINATION = auto()  # A pod.
    PIN = auto()  # A pod.
    LOAN = auto()  # A pod in no group that was given held room.
    LENDER = auto()  # The same, and the node whose room it was.
    REVIEW = auto()  # A service account and a namespace.
    WAKE = auto()  # A TaskRun.
    EVENT = auto()  # A run and the text, or a pod.


PAUSES = {
    Attempt.RECONCILE: (0.02, 5),
    Attempt.NODE: (30, 120),
    Attempt.NODE_IN_A_HURRY: (2, 16),
    Attempt.REFUSED_BEFORE: (3600, 3600),
    Attempt.NEW_VOLUME: (120, 600),
    Attempt.RESERVATION: (30, 120),
    Attempt.OWN_HOLDS: (600, 3600),
    Attempt.SPREAD: (2, 2),
    Attempt.SCOUT: (30, 120),
    Attempt.SCOUT_NODE: (5, 30),
    Attempt.AUTOSCALER: (120, 600),
    Attempt.ANCHOR: (10, 120),
    Attempt.REPELLED_ANCHOR: (0.25, 30),
    Attempt.UNANSWERED_ANCHOR: (120, 120),
    Attempt.HOLD: (30, 120),
    Attempt.RESIZE: (60, 600),
    Attempt.NOMINATION: (60, 600),
    Attempt.PIN: (60, 600),
    Attempt.LOAN: (0.5, 5),
    Attempt.LENDER: (2, 60),
    Attempt.REVIEW: (30, 30),
    Attempt.WAKE: (0.5, 10),
    Attempt.EVENT: (600, 3600),
}
"""The first and the longest pause, in seconds."""


class BackOff(Struct, frozen=True):
    attempt: Attempt
    subject: str
    detail: str
    pause: float
    until: float
    note: str = ""
    """What went wrong, where a message repeats it."""

    @property
    def is_repeated(self) -> bool:
        return self.pause > PAUSES[self.attempt][0]

    @property
    def expires(self) -> float:
        """A failure after this time starts again from the first pause."""
        return self.until + PAUSES[self.attempt][1]


class BackOffs:
    def __init__(self) -> None:
        self._entries: dict[tuple[Attempt, str], dict[str, BackOff]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def active(self, attempt: Attempt, subject: str, now: float) -> dict[str, BackOff]:
        """By detail."""
        entries = self._entries.get((attempt, subject))
        return {detail: entry for detail, entry in entries.items() if now < entry.until} if entries else {}

    def after_failure(self, attempt: Attempt, subject: str, detail: str, now: float, note: str = "") -> BackOff:
        """The entry to `put`. A failure during a pause does not make it longer."""
        first, longest = PAUSES[attempt]
        last = self._entries.get((attempt, subject), {}).get(detail)
        if last and now < last.until:
            return last
        pause = min(last.pause * 2, longest) if last and now < last.expires else first
        return BackOff(attempt, subject, detail, pause, now + pause, note)

    def put(self, entry: BackOff) -> None:
        self._entries.setdefault((entry.attempt, entry.subject), {})[entry.detail] = entry

    def clear(self, attempt: Attempt, subject: str, detail: str = "") -> None:
        if entries := self._entries.get((attempt, subject)):
            entries.pop(detail, None)
            if not entries:
                del self._entries[attempt, subject]

    def expire(self, now: float) -> None:
        expired = [entry for entries in self._entries.values() for entry in entries.values() if entry.expires <= now]
        for entry in expired:
            self.clear(entry.attempt, entry.subject, entry.detail)
