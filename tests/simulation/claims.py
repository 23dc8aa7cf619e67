"""The second half of promise 5: a claim goes when its run ends, if the mode says so, or else never."""

from moorage.model.tasks import Mode
from tests.simulation.facts import require

OUTAGE = 60
SLACK = 25
"""For a watch that lags or an API server that fails, on top of an outage."""


class Claims:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._may_go, self._must_go = set(), set()
        self._changed = {}

    def see(self, kind, identity, old, new):
        if kind == "claims" and old and not old.owner:
            require(new is not None and not new.deleting, f"5: the user's claim {old.name} was deleted")
        if kind != "runs" or new is None or (old and old.done):
            return
        run = self.simulation.runs[new.uid]
        mode = self.facts.asked_mode_of(run)
        goes = mode.whole_run or (new.auto_cleanup and mode is not Mode.DISABLED)
        if old is None or old.mode != new.mode:
            self._changed[run] = self.world.now
        if goes:
            self._may_go.add(run)
        # No leader can mark the claim of a run that it never sees in flight.
        if goes and new.done and self.simulation.handled > self._changed[run] and run.uid not in self.facts.slipped:
            self._must_go.add(run)

    def check_deletion(self, claim):
        run = self.simulation.runs[claim.owner]
        require(run.over, f"5: claim {claim.name} was deleted before its run had ended")
        if claim.goes_with and self.facts.misdated:
            return
        require(run in self._may_go, f"5: claim {claim.name} was deleted, though its run was to keep it")
        outlived = any(began < run.ended + 1 and run.ended + OUTAGE + SLACK < end for began, end in self.facts.outages)
        require(not outlived, f"5: claim {claim.name} was deleted long after its run had ended")

    def check_that_they_went(self):
        for run in self._must_go:
            left = [name for name in run.case.templates if self.world.claim(run.case.namespace, name)]
            is_late = any(run.ended < end and began < run.ended + SLACK for began, end in self.facts.outages)
            require(
                not left or is_late or self.facts.misdated,
                f"5: {run.case.name} was to take its claims with it, but left {left}",
            )

    def freeze(self):
        """Whatever is there now has outlived its run."""
        self._may_go.clear()
