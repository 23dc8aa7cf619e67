"""The annotation in which a run keeps when its reason for waiting changed. It outlives Events and pruned pods."""

from contextlib import suppress
from itertools import pairwise

from moorage.model.times import format_time, parse_time

MOST_CHANGES = 40
_OVER = "-"


def with_change(log: str, wall: float, reason: str) -> str:
    """An empty reason ends a wait."""
    entries = log.split(",")[-MOST_CHANGES:] if log else []
    if entries and entries[-1].partition(" ")[2] == (reason or _OVER):
        return ",".join(entries)
    return ",".join([*entries, f"{format_time(wall)} {reason or _OVER}"][-MOST_CHANGES:])


def waits_in(log: str, until: float) -> list[tuple[float, float, str]]:
    """From when to when, and for what. Entries that cannot be read are left out, since anyone may edit it."""
    changes = []
    for stamp, _, reason in (entry.partition(" ") for entry in log.split(",")):
        with suppress(ValueError, OverflowError):
            if stamp and (reason.isalpha() or reason == _OVER):
                changes.append((parse_time(stamp), reason))
    spans = pairwise([*changes, (until, _OVER)])
    return [(began, max(began, ended), reason) for (began, reason), (ended, _) in spans if reason != _OVER]
