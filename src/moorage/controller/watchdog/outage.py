"""Tells an outage of Moorage from a change of leader, by what reads of the Lease show. It has no clock of its own."""

import math

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.errors import Manifest

TAKE_OVER_SHARE = 0.5
"""Once a Lease is free, a standby replica gets this share of the Lease's duration to take it."""


class Term(Struct, frozen=True):
    """What a Lease says. A missing one has no holder."""

    holder: str = ""
    renewed: str = ""
    duration: float = 0

    @classmethod
    def of(cls, lease: Manifest | None) -> "Term":
        spec = (lease or {}).get("spec") or {}
        return cls(spec.get("holderIdentity") or "", spec.get("renewTime") or "", spec.get("leaseDurationSeconds") or 0)


class Outage:
    """Only time between two successful reads counts, since no leader can renew while the API server is away."""

    def __init__(self, patience: float) -> None:
        self.seconds = 0.0
        """Since a leader that had lasted was last heard of."""
        self._patience = patience
        self._term: Term | None = None
        self._unchanged = 0.0
        self._tenure = math.inf

    def saw(self, term: Term, elapsed: float) -> None:
        """`elapsed` is the time since the read before, or 0 if that one failed."""
        before = self._term or term
        # A leader makes a deleted Lease again, and gets time for that.
        self._term = term = replace(term, duration=term.duration or before.duration)
        self._unchanged = self._unchanged + elapsed if term == before else 0
        self.seconds += elapsed
        was_settled = bool(before.holder) and self._tenure >= before.duration
        # A replica that crashes as soon as it leads takes the Lease at each restart. That does not end an outage.
        if term != before and was_settled and term.holder in (before.holder, ""):
            self.seconds = 0
        self._tenure = self._tenure + elapsed if term.holder == before.holder else 0

    @property
    def calls_for_release(self) -> bool:
        if self._term is None or self.seconds < self._patience:
            return False
        runs_out = self._term.duration if self._term.holder else 0
        return self._unchanged >= runs_out + self._term.duration * TAKE_OVER_SHARE
