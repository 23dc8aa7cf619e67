"""Plays one seed: the runs and mishaps, then calm until all that can finish has, then the end of what cannot."""

import math
import random
from collections import Counter
from functools import partial

from msgspec.json import encode
from msgspec.structs import replace

from moorage.kube.histories import decode_history, record_manifest
from moorage.model import names
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT, Resources
from moorage.model.sizes import MI
from moorage.model.tasks import Access, Mode
from moorage.placement.learning.records import learn
from moorage.placement.state.learned import within
from moorage.placement.writes import MakeAnchor, MakeScout, ResizeHold
from tests.simulation.cases import crowded_case, mixed_case
from tests.simulation.comparison import compare
from tests.simulation.controller import Replica
from tests.simulation.facts import Broken, require
from tests.simulation.hungry import hungry_case, with_use
from tests.simulation.installs import ENABLED, NAMESPACES, install
from tests.simulation.kubernetes import total
from tests.simulation.ordinary import ordinary_case
from tests.simulation.promises import Promises
from tests.simulation.queued import optional_case, slack_case, stream_case
from tests.simulation.ruled import ruled_case
from tests.simulation.stage import Stage
from tests.simulation.tally import Tally, watching_timers
from tests.simulation.watchdog import Watchdog

REACTION = 0.6
"""The time that a leader gets to act on what it has seen."""
RECOVERY = 6
"""The time that it gets after the API server has been failing, which is its longest pause between two tries."""
PATROL = 3
FAMILIES = {
    crowded_case: 13, mixed_case: 37, ruled_case: 24, ordinary_case: 13,
    stream_case: 9, slack_case: 2, optional_case: 2,
}  # fmt: skip
HUNGRY = 0.12
"""The share of the seeds that play `hungry_case` instead."""


def case_of(seed):
    rng = random.Random(f"case {seed}")
    [family] = rng.choices(list(FAMILIES), FAMILIES.values())
    use = random.Random(f"use {seed}")
    family = hungry_case if use.random() < HUNGRY else family
    case = install(family(rng), random.Random(f"install {seed}"))
    return with_use(case, use, may_understate=family in (mixed_case, ruled_case))


def play(seed, trace=None):
    """Raises Broken, with the seed, where a promise is not kept."""
    simulation = Simulation(seed, trace, case_of(seed))
    try:
        with watching_timers(simulation.tally.reached):
            simulation.play()
            compare(simulation, partial(case_of, seed), seed)
            simulation.tally.excuses.update(simulation.facts.excuses.get(run, "") for run in simulation.runs.values())
            simulation.finish()
    except Broken as broken:
        raise Broken(f"seed {seed}: promise {broken}. See `python -m tests.simulation --trace {seed}`") from None
    return simulation


class Simulation(Stage):
    def __init__(self, seed, trace, case, judged=True):
        super().__init__(case, random.Random(seed), trace)
        self.writes, self.flaky_until, self.slow_until, self.denied_until = 0, 0, 0, Counter()
        self.tally, self.withdrawn, self.notified = Tally(), set(), set()
        self.replica, self.planners, self.lease = None, [], {}
        self._handled, self._next_patrol = 0, math.inf
        self.promises = Promises(self)
        self.facts = self.promises.facts
        if judged:
            self.promises.watch()
        self._whim = random.Random(f"whim {seed}")
        self.furnish()
        self.records = {}
        for lesson in case.taught:
            self.teach(lesson)
        self.replica = Replica(self)
        self.replica.lead()
        self.world.run(1)

    def teach(self, lesson):
        namespace, name = key = (lesson.namespace, lesson.subject.record_name)
        if record := learn(self.records.get(key), lesson, self.world.now):
            self.records[key] = record
            meta = {"uid": f"{namespace}/{name}", "namespace": namespace, "name": name, "resourceVersion": "1"}
            self.world.put("histories", meta["uid"], decode_history(encode(record_manifest(record, meta)))[1])

    @property
    def handled(self):
        """A leader has seen all that happened until this time, and has had the time to act on it."""
        return self._note_what_is_handled()

    def _note_what_is_handled(self):
        replica, then = self.replica, self.world.now - REACTION
        if replica and replica.alive and then > max(replica.leads_since, self.flaky_until + RECOVERY):
            self._handled = replica.had_seen_until(then)
        return self._handled

    def play(self):
        self.begin()
        if self.case.fickle:
            self.world.listeners.append(self._abandon)
        self.world.listeners.append(lambda *_: self._patrol_in(PATROL))
        self.wait_for_the_end()
        self.promises.check_progress()

    def finish(self):
        for run in self.runs.values():
            run.cancel()
        self.case.mishaps = []
        self.world.run(max([90, *(end + 30 - self.world.now for _, end in self.facts.outages if end < math.inf)]))
        self.promises.check_nothing_is_left()
        if self.replica.alive:
            self._check_planner()
        self.promises.claims.freeze()
        if self.case.afterwards:
            self._change_afterwards()

    def _change_afterwards(self):
        for change in self.case.afterwards:
            self.world.note("afterwards", change)
            getattr(self, change)()
        if self.replica.alive:
            self._stop()
        else:
            self.world.run(30)
        self._restart(0)
        self.world.run(10)

    def label_namespaces(self):
        for name in NAMESPACES:
            self.world.change("namespaces", f"namespace/{name}", labels=ENABLED)

    def prune_task_runs(self):
        for pod in [pod for pod in self.world.pods.values() if pod.role is Role.TASK]:
            self.world.remove("pods", pod.uid)
        for uid in list(self.world.objects["task_runs"]):
            self.world.remove("task_runs", uid)

    def change_tektons_flag(self):
        self.case.assistant = Mode.PIPELINERUNS if self.case.settings.take_over else Mode.DISABLED

    def change_default_mode(self):
        self.case.settings = replace(self.case.settings, mode=Mode.PIPELINERUNS)

    def _check_planner(self):
        planner = self.replica.planner
        require(not any(each.work.faults for each in [*self.planners, planner]), "0: the planner raised an error")
        kept = (
            planner.view.ledger.placements,
            planner.view.queue.waiting,
            planner.timers,
            planner.waits,
            planner.unsent,
            self.replica.cluster.expected,
            self.replica.cluster.usage,
        )
        require(not any(kept), f"0: the planner remembers runs that are over: {kept}")
        before = self.writes
        self.world.run(60)
        require(self.writes == before, "0: there are writes while no run is live")

    @property
    def calm(self):
        return self.replica.planner and self.replica.alive and self.world.now > max(self.flaky_until, self.slow_until)

    def _abandon(self, kind, identity, old, new):
        """Ends a pod or its run just as the pod is nominated, and sends a pod for the room that it leaves unheld."""
        if kind != "pods" or old is None or old.role is not Role.TASK:
            return
        world, whim = self.world, self._whim
        run = self.facts.run_of(old)
        if new and new.nominated and not old.nominated:
            stays = self.promises.room.stays.items()
            borrows = any(stay.node == new.nominated and group.run is not run for group, stay in stays)
            if whim.random() > (0.7 if borrows else 0.1):
                return
            world.after(
                whim.expovariate(100), whim.choice([run.cancel, run.delete, partial(self.kubelets.remove, new.uid)])
            )
        elif old.nominated in world.nodes and not (new and (new.place or new.refused)):
            world.note("no longer nominated", old.name, old.nominated)
            taken = total(pod for pod in world.pods.values() if pod.place == old.nominated)
            self._other_pod(Resources({"memory": (world.nodes[old.nominated].allocatable - taken)["memory"]}), 2)

    def _patrol_in(self, seconds):
        if (when := self.world.now + seconds) < self._next_patrol:
            self._next_patrol = when
            self.world.after(seconds, self._patrol, when)

    def _patrol(self, when):
        """Idle time is skipped: nothing is looked at until the cluster changes, or time alone could break a promise."""
        if when == self._next_patrol:
            self._next_patrol = math.inf
            due = self.promises.patrol()
            self._patrol_in(PATROL if self.replica.alive and not self.calm else min(max(due, PATROL), 120))

    def _befall(self, mishap):
        if self.case.mishaps:
            self._note_what_is_handled()
            super()._befall(mishap)
            self._patrol_in(PATROL)

    def tektons_mode(self, run):
        return self.case.assistant

    def admit_task(self, run, pod):
        mode = self.facts.mode_of(run)
        if not self.replica.alive:
            self.facts.slipped.add(run.uid)
        if not self.replica.alive or mode is Mode.DISABLED:
            return super().admit_task(run, pod)
        if self._ties(pod) or mode.whole_run:
            return replace(pod, gated=True)
        size = self.replica.runs.size_of_new_pod(pod.owner, run.uid, pod.owner.split("-")[2])
        is_lone = within(size, pod.demand["memory"] // MI, 0).exceeds(pod.demand["memory"])
        return replace(pod, gated=is_lone, lone=is_lone)

    def admit_assistant(self, run, pod):
        mode = self.facts.mode_of(run)
        if not self.replica.alive:
            self.facts.slipped.add(run.uid)
        if not self.replica.alive or mode is Mode.DISABLED or not (self._ties(pod) or mode.whole_run):
            return pod
        return replace(pod, role=Role.ASSISTANT, gated=True, demand=SLOT, serves=run.case.name)

    def _ties(self, pod):
        return any(self.world.claim(pod.namespace, name).access is not Access.MANY for name in pod.claims)

    def go_for_good(self, _):
        self._go(math.inf)

    def long_outage(self, _):
        self._go(self.world.rng.uniform(30, 600))

    def _go(self, seconds):
        if self.replica.alive:
            self._stop()
            self.facts.slipped |= {uid for uid, run in self.runs.items() if run.started and not run.over}
            self.facts.outages.append((self.world.now, self.world.now + seconds))
            Watchdog(self)
            if seconds < math.inf:
                self.world.after(seconds, self._restart, 0)
                self._expect(seconds)

    def crash(self, _):
        """A standby serves the webhooks at once, and leads when the Lease runs out."""
        if self.replica.alive:
            self._stop()
            self._restart(self.world.rng.choice([0, 2, 15]))

    def outage(self, _):
        if self.replica.alive:
            self._stop()
            self.world.after(self.world.rng.uniform(1, 20), self._restart, 0)

    def _stop(self):
        self._note_what_is_handled()
        self.planners += filter(None, [self.replica.planner])
        self.replica.stop()

    def _restart(self, wait):
        self.replica = Replica(self)
        self.world.after(wait, self.replica.lead)

    def change_mode(self, run):
        run.case.mode = self.world.rng.choice(["workspaces", "pipelineruns", "isolate-pipelinerun", "disabled"])
        self.facts.slipped.add(run.uid)
        self.world.change("runs", run.uid, mode=run.case.mode)

    def slow_watch(self, _):
        world = self.world
        kind, until = (
            world.rng.choice(["pods", "runs", "task_runs", "claims", "nodes"]),
            world.now + world.rng.uniform(1, 8),
        )
        self.replica.stalled_until[kind] = max(self.replica.stalled_until[kind], until)
        self.slow_until = max(self.slow_until, until)
        if world.rng.random() < 0.5:
            self.replica.cluster.note_watch(kind, True)
            world.after(until - world.now, self.replica.cluster.note_watch, kind, False)

    def policy(self, _):
        """Denies a kind of write that a run can do without."""
        kind = self.world.rng.choice([MakeAnchor, MakeScout, ResizeHold])
        self.denied_until[kind] = self.world.now + self.world.rng.uniform(20, 600)

    def leave_probe(self, _):
        if self.replica.alive:
            uid = self.world.uid("probe")
            self.world.put("pods", uid, Pod(uid, names.NAMESPACE, uid, SLOT, Role.PROBE, gated=True))

    def step_clock(self, _):
        self.world.wall_step = self.world.rng.choice([-3600, 3600])

    def flaky_api(self, _):
        self.flaky_until = self.world.now + self.world.rng.uniform(2, 15)
