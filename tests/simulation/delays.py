"""How long each run has waited, and whether its budget is spent.

The planner counts whole seconds from stamps, so near the end of a budget both answers are right.
"""

import math
from collections import defaultdict

from moorage.model.pods import Role
from tests.simulation.lengths import DEFAULT_TIMEOUT

SHARE = 0.1
OF_SLACK = 0.5
SLOWEST = 1.1 * 1.2
"""No learned time, with its headroom, is more than this many times a task's length and its start."""


class Stopwatch:
    def __init__(self):
        self._total, self._since = 0, None

    def set(self, is_running, now):
        self._total, self._since = self.read(now), now if is_running else None

    def add(self, seconds):
        self._total += seconds

    def read(self, now):
        return self._total + (0 if self._since is None else now - self._since)


class Delays:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._with_a_pod, self._in_all = defaultdict(Stopwatch), defaultdict(Stopwatch)
        """By run: while a task that it needs has had a pod with no node, and while any task has had no node."""
        self._without_a_node = defaultdict(Stopwatch)
        """By the UID of a helper."""
        self._task_overstayed = set()

    def note_eviction(self, pod):
        """The time for which it ran is lost, and counts as a wait."""
        self._in_all[self.facts.run_of(pod)].add(self.world.now - pod.started)

    def see(self, kind, identity, old, new):
        item = new or old
        if kind == "pods" and item.namespace == "builders":
            self._without_a_node[item.uid].set(bool(new) and not new.node, self.world.now)
        if kind == "pods" and item.role is Role.TASK:
            run = self.facts.run_of(item)
            if old and not old.node and not (new and not new.node) and self._task_share(old) > SHARE:
                self._task_overstayed.add(run)
        elif kind == "task_runs":
            run = self.simulation.runs[item.parent]
        else:
            return
        unfinished = ((each, self.world.pods.get(each.pod)) for each in run.all_attempts() if not run.is_done(each))
        waiting = [(attempt, pod) for attempt, pod in unfinished if not (pod and pod.node)]
        self._in_all[run].set(bool(waiting), self.world.now)
        self._with_a_pod[run].set(any(pod and not each.task.optional for each, pod in waiting), self.world.now)

    def _task_share(self, pod, rounding=0):
        record = self.world.objects["task_runs"].get(pod.owner)
        return (self.world.now + rounding - record.started) / record.timeout if record and record.timeout else 0

    def _rounding(self, run):
        return 1 + sum(1 + attempt.failed for attempt in run.all_attempts())

    def time_to_spend(self, pod):
        """For a waiting pod: the seconds after which its budget is surely spent."""
        run, record, now = self.facts.run_of(pod), self.world.objects["task_runs"].get(pod.owner), self.world.now
        # Where it may be waiting for a learned size, up to half of its time may be slack.
        share = OF_SLACK if self.simulation.case.is_understated else SHARE
        of_run = share * (run.case.timeout or DEFAULT_TIMEOUT) + self._rounding(run) - self._with_a_pod[run].read(now)
        return min(of_run, record.started + share * record.timeout - now if record and record.timeout else math.inf)

    def may_be_spent(self, pod):
        """A clock that is ahead spends every budget."""
        run, now = self.facts.run_of(pod), self.world.now
        if self.world.wall_step > 0 or self._task_share(pod, rounding=1) > SHARE:
            return True
        left = run.began + run.case.timeout - now if run.case.timeout else DEFAULT_TIMEOUT
        waited = self._in_all[run].read(now) + self._rounding(run)
        return waited > SHARE * left or self._may_lack_slack(pod, run, waited, left)

    def _may_lack_slack(self, pod, run, waited, left):
        """With a history, the budget is at most half of what the timeouts leave."""
        case = self.simulation.case
        alike = [each for each in case.runs if (each.pipeline or each.name) == (run.case.pipeline or run.case.name)]
        if not (case.taught_of(run.case) or len(alike) > 1):
            return False
        start = 1 + case.storage.attach + case.storage.detach
        longest = {name: SLOWEST * (max(each.seconds[name] for each in alike) + start) for name in run.case.seconds}
        ends, record = {}, self.world.objects["task_runs"].get(pod.owner)
        unfinished = set(self.facts.remaining(run, run.case.tasks))
        for task in run.case.tasks:
            ends[task.name] = max(map(ends.get, task.after), default=0) + longest[task.name] * (task in unfinished)
        if run.case.timeout and waited > OF_SLACK * (left - max(ends.values())):
            return True
        own = longest[pod.owner.split("-")[2]]
        return bool(record and record.timeout) and self._task_share(pod, 1) > OF_SLACK * (1 - own / record.timeout)

    def has_overstayed(self, run):
        """Whether the run, one of its tasks or its helper has waited for longer than its budget."""
        waited, timeout = self._in_all[run].read(self.world.now), run.case.timeout or DEFAULT_TIMEOUT
        for_helper = self._without_a_node[run.helper].read(self.world.now)
        if run.case.helper and for_helper > SHARE * run.case.timeouts.get(run.case.helper.waiter, timeout):
            return True
        return run in self._task_overstayed or waited > SHARE * timeout
