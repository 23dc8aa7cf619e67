"""What many histories add up to."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from moorage.placement.backoff import Attempt, BackOffs
from moorage.placement.reconcile import Reconcile
from moorage.placement.timers import Timer


class Tally:
    def __init__(self):
        self.excuses = Counter()
        """How many runs had each as their first. The empty one stands for none."""
        self.runs = Counter()
        """How many were played, and how many succeeded under each placer."""
        self.reached = set()
        """The timers that have run out, and the back-offs that were begun."""

    def add(self, other):
        self.excuses += other.excuses
        self.runs += other.runs
        self.reached |= other.reached

    @property
    def unexcused(self):
        return self.excuses[""] / max(self.excuses.total(), 1)

    @property
    def unreached(self):
        return [str(each) for each in (*Timer, *Attempt) if each not in self.reached]

    def __str__(self):
        counts = "Of {played} runs that no user ends, {moorage} succeeded, and {assistant} under the assistant."
        total = self.excuses.total()
        return "\n".join(
            [
                counts.format_map(self.runs),
                f"{self.unexcused:.1%} of all {total} runs were judged with no excuse. The rest, by their first:",
                *(f"  {count / total:5.1%}  {why}" for why, count in self.excuses.most_common() if why),
                f"Timers and back-offs not reached: {', '.join(self.unreached) or 'none'}",
            ]
        )


@contextmanager
def watching_timers(reached):
    lasted, put = Reconcile.lasted, BackOffs.put

    def noting_timer(self, timer, *args, **named):
        if has_run_out := lasted(self, timer, *args, **named):
            reached.add(timer)
        return has_run_out

    def noting_back_off(self, entry):
        reached.add(entry.attempt)
        put(self, entry)

    with patch.object(Reconcile, "lasted", noting_timer), patch.object(BackOffs, "put", noting_back_off):
        yield
