"""The one memory of failure: what is not to be tried again yet. Each failure in a row doubles the pause."""

from enum import Enum, auto

from msgspec import Struct


class Attempt(Enum):
    """What was tried. Each comment names the subject, and then the detail where there is one."""

    RECONCILE = auto()  # The name in a work queue's key, and its kind.
    WRITE = auto()  # The node, group or pod for which a policy denied a write, and the kind of write.
    NODE = auto()  # A group, or none for all groups, and a node that was refused to it.
    MOVE = auto()  # A group, and the node that it has left. The queue may find no better one, and send it back.
    AUTOSCALER = auto()  # A group that asked for a node in vain.
    LOAN = auto()  # A pod in no group, and the node whose held room it was given.
    REQUEUE = auto()  # A TaskRun or a group whose pod another controller was made to try again.


PAUSES = {
    Attempt.RECONCILE: (0.02, 5),
    Attempt.WRITE: (10, 300),
    Attempt.NODE: (30, 120),
    Attempt.MOVE: (10, 120),
    Attempt.AUTOSCALER: (120, 600),
    Attempt.LOAN: (1, 60),
    Attempt.REQUEUE: (0.25, 10),
}
"""The first and the longest pause, in seconds."""
REMEMBERED = 5
"""For this many of the longest pauses after its own, a failure still counts as the last one in a row."""


class BackOff(Struct, frozen=True):
    attempt: Attempt
    subject: str
    detail: str
    count: int
    """How many failures there have been in a row."""
    at: float
    until: float
    cause: str = ""
    """What failed, such as a pod. A failure can be seen in several reconciles, and counts once."""
    message: str = ""

    @property
    def expires(self) -> float:
        return self.until + REMEMBERED * PAUSES[self.attempt][1]


class BackOffs:
    def __init__(self) -> None:
        self._entries: dict[tuple[Attempt, str], dict[str, BackOff]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def remembered(self, attempt: Attempt, subject: str, now: float) -> dict[str, BackOff]:
        """By detail."""
        entries = self._entries.get((attempt, subject))
        return {detail: entry for detail, entry in entries.items() if now < entry.expires} if entries else {}

    def active(self, attempt: Attempt, subject: str, now: float) -> dict[str, BackOff]:
        entries = self._entries.get((attempt, subject))
        return {detail: entry for detail, entry in entries.items() if now < entry.until} if entries else {}

    def after_failure(
        self,
        attempt: Attempt,
        subject: str,
        detail: str,
        now: float,
        *,
        cause: str = "",
        message: str = "",
        first_pause: float = 0,
    ) -> BackOff:
        """The entry to `put`."""
        last = self.remembered(attempt, subject, now).get(detail)
        if last and now < last.until and cause == last.cause:
            return last
        first, longest = PAUSES[attempt]
        count = last.count + 1 if last else 1
        pause = min((first_pause or first) * 2 ** min(count - 1, 16), longest)
        return BackOff(attempt, subject, detail, count, now, now + pause, cause, message)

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
