"""The five promises, judged from the simulated cluster alone and with none of the planner's reasoning."""

from collections import defaultdict
from itertools import combinations

from moorage.model.pods import Role
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.model.tasks import Access, Mode
from tests.simulation.kubernetes import reaches, suits, total

OWN = (Role.SCOUT, Role.ANCHOR, Role.HOLD, Role.PROBE)
STALLED = 2.0
"""A group that has had no pod for this long may have given up its room."""


class Broken(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Broken(message)


class Promises:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self.slipped = set()
        """Runs with a pod that no webhook saw, or whose mode changed. Only the fifth promise is theirs."""
        self._excused = defaultdict(float)
        self._berth, self._active, self._lapsed = {}, {}, set()
        self._too_much, self._silent, self._freed = {}, {}, []
        self.world.listeners.append(self._see)

    def excuse(self, node, seconds=0):
        """Room can be lost there for now: to a pod of higher priority, or because a webhook's write failed."""
        self._excused[node] = max(self._excused[node], self.world.now + seconds + 25)

    def run_of(self, pod):
        return self.simulation.runs.get("-".join(pod.owner.split("-")[:2]))

    def mode_of(self, run):
        return Mode(run.case.mode or self.simulation.case.settings.mode)

    def groups(self, run):
        tasks = [task for task in run.case.tasks if task.pods]
        if self.mode_of(run).whole_run:
            return [tuple(tasks)]
        groups = []
        for task in tasks:
            if mine := {claim.name for claim in task.claims if claim.ties}:
                joined = [group for group in groups if mine & {c.name for other in group for c in other.claims}]
                groups = [g for g in groups if g not in joined] + [(*(t for g in joined for t in g), task)]
        return groups

    def group_of(self, pod):
        if pod.role is Role.TASK and (run := self.run_of(pod)):
            name = pod.owner.split("-")[2]
            return next(((run, group) for group in self.groups(run) if name in (task.name for task in group)), None)
        return None

    def remaining(self, run, group):
        """A task for each pod that has yet to succeed."""
        if run.over:
            return []
        left = []
        for task in group:
            if task.name in run.attempts:
                for attempt in run.attempts[task.name]:
                    pod = self.world.pods.get(attempt.pod)
                    if not run.is_done(attempt) and not (pod and pod.phase.name == "SUCCEEDED"):
                        left.append(task)
            elif task.name not in run.record.skipped:
                left += [task] * task.pods
        return left

    def peak(self, run, pods):
        """By brute force."""
        before = {}
        for task in run.case.tasks:
            before[task.name] = set(task.after).union(*(before[name] for name in task.after))
        tasks, best = list(dict.fromkeys(pods)), NOTHING
        for count in range(1, len(tasks) + 1):
            for chosen in combinations(tasks, count):
                exclusive = [claim for task in chosen for claim in task.claims if claim.access is Access.ONE_POD]
                ordered = any(a.name in before[b.name] for a in chosen for b in chosen)
                if not ordered and len(exclusive) == len(set(exclusive)):
                    one = {task for task in chosen if any(c.access is Access.ONE_POD for c in task.claims)}
                    best |= Resources.total(t.requests * (1 if t in one else pods.count(t)) for t in chosen)
        return best

    def pool(self, node):
        return node.allocatable - total(pod for pod in self.world.on(node.name) if pod.role is Role.OTHER)

    def can_run(self, run, task, node):
        """Beside the other pods that are there, and their claims."""
        names = [claim.name for claim in task.claims]
        tying = {claim.name for claim in task.claims if claim.ties}
        for pod in self.world.pods.values():
            if pod.role is Role.OTHER and pod.live and pod.node and pod.namespace == run.case.namespace:
                if pod.node != node.name and tying & set(pod.claims):
                    return False
                if any(claim.access is Access.ONE_POD and claim.name in pod.claims for claim in task.claims):
                    return False
        fits = (task.requests + SLOT).fits(self.pool(node))
        return fits and suits(node, task.constraints) and reaches(self.world, node, run.case.namespace, names)

    def _see(self, kind, identity, old, new):
        if kind == "pods" and (found := self.group_of(new or old)):
            key = (found[0].uid, found[1])
            if self._locked_out(*found) or (
                old is None
                and self.world.now - self._active.get(key, self.world.now) > STALLED
                and not self._busy(*found, new)
            ):
                self._lapsed.add(key)
            self._active[key] = self.world.now
        if kind == "pods" and old and old.role is Role.OTHER and old.live and not (new and new.live):
            self._freed.append((self.world.now, old))
        if kind == "claims" and old and not old.owner:
            require(new is not None and not new.deleting, f"5: the user's claim {old.name} was deleted")

    def _busy(self, run, group, but=None):
        return any(
            pod.live and pod is not but and self.group_of(pod) == (run, group) for pod in self.world.pods.values()
        )

    def _locked_out(self, run, group):
        """Whether it may have waited for a ReadWriteOncePod claim until its hold expired."""
        quiet = self.world.now - self._active.get((run.uid, group), self.world.now)
        if quiet < self.simulation.case.settings.idle_hold - 1:
            return False
        pods = [pod for pod in self.world.pods.values() if pod.live and self.group_of(pod) == (run, group)]
        exclusive = {claim.name for task in group for claim in task.claims if claim.access is Access.ONE_POD}
        return bool(pods) and all(not pod.node and exclusive & set(pod.claims) for pod in pods)

    def check_deletion(self, pod):
        require(pod.role in OWN or (pod.role is Role.TASK and not pod.node), f"5: pod {pod.name} was deleted")

    def check_binding(self, pod, name):
        node, run = self.world.nodes[name], self.run_of(pod)
        if pod.role is Role.OTHER:
            self._check_room_is_kept(pod, node)
            if pod.priority > 0:
                self.excuse(name)
        if run is None or run.uid in self.slipped or run.over:
            return
        self._check_claims(pod, name)
        if found := self.group_of(pod):
            self._check_isolation(run, name)
            key = (run.uid, found[1])
            if key not in self._berth:
                self._check_start(*found, node)
            self._berth[key] = name
            self._lapsed.discard(key)

    def _check_claims(self, pod, node):
        for other in self.world.pods.values():
            if other.live and other.node not in ("", node) and other.namespace == pod.namespace:
                slipped = other.role is not Role.OTHER and self.run_of(other).uid in self.slipped
                shared = [c for c in pod.claims if c in other.claims and self.world.claim(pod.namespace, c)]
                tying = [c for c in shared if self.world.claim(pod.namespace, c).access is not Access.MANY]
                require(slipped or not tying, f"1: {pod.name} on {node} and {other.name} on {other.node} share {tying}")

    def _check_isolation(self, run, node):
        for other in self.world.on(node):
            theirs = self.run_of(other)
            if theirs and theirs is not run and theirs.uid not in self.slipped and not theirs.deleted:
                both = self.mode_of(run) is self.mode_of(theirs) is Mode.ISOLATE
                require(not both, f"2: the isolated runs {run.case.name} and {theirs.case.name} are both on {node}")

    def _check_start(self, run, group, node):
        """Where one node of the first cluster suits every task, the group must start on such a node."""
        simulation = self.simulation
        if (
            run.case.tasks != run.case.predicted
            or simulation.nodes_changed
            or run.case.namespace in simulation.case.quota
        ):
            return
        shares = any(claim.name not in run.case.templates for task in group for claim in task.claims)
        tasks = self.remaining(run, group)
        hosts = [n.name for n in self.world.nodes.values() if all(self.can_run(run, task, n) for task in tasks)]
        fits = all(suits(node, task.constraints) and task.requests.fits(node.allocatable) for task in tasks)
        require(shares or fits or not hosts, f"2: {run.case.name} starts on {node.name}, not on one of {hosts}")

    def _check_room_is_kept(self, rival, node):
        if self.world.now < self._excused[node.name] or self.world.now < self._excused[""]:
            return
        needs = [self._need(uid, group, node, rival) for (uid, group), at in self._berth.items() if at == node.name]
        # What another pod has just left was not there to be held.
        fresh = total(pod for when, pod in self._freed if pod.node == node.name and self.world.now - when < STALLED)
        if fresh and (total(self.world.on(node.name)) + fresh)[PODS] >= node.allocatable[PODS]:
            return  # Nor was the slot that a hold needs.
        owed = Resources.total(needs) & (self.pool(node) - fresh)
        taken = (owed - (self.pool(node) - rival.demand)) & rival.requests
        require(not taken, f"2: {rival.name} takes {taken} of the room of the groups on {node.name}")

    def _need(self, uid, group, node, rival):
        run = self.simulation.runs[uid]
        stalled = not self._busy(run, group) and self.world.now - self._active[uid, group] > STALLED
        doubtful = uid in self.slipped or run.case.tasks != run.case.predicted or (uid, group) in self._lapsed
        if (
            stalled
            or self._locked_out(run, group)
            or doubtful
            or run.case.priority < rival.priority
            or run.case.namespace in self.simulation.case.quota
        ):
            return NOTHING
        if run.cancelled or any(attempt.failed > attempt.task.retries for attempt in run.all_attempts()):
            return NOTHING
        tasks = self.remaining(run, group)
        here = any(self.group_of(pod) == (run, group) or pod.owner == uid for pod in self.world.on(node.name))
        if not here or not all(self.can_run(run, task, node) for task in tasks):
            return NOTHING
        # Nothing is held for tasks that wait for a claim which is in use on another node.
        tying = {claim.name for task in tasks for claim in task.claims if claim.ties}
        elsewhere = (p for p in self.world.pods.values() if p.live and p.node not in ("", node.name))
        if any(pod.namespace == run.case.namespace and tying & set(pod.claims) for pod in elsewhere):
            return NOTHING
        whole = self.peak(run, [task for task in group for _ in range(task.pods)])
        if (whole + SLOT * (sum(task.pods for task in group) + 2)).fits(self.pool(node)):
            return self.peak(run, tasks)
        # It may have been given only the room to take turns in.
        return self.peak(run, tasks) & Resources({r: max((t.requests[r] for t in tasks), default=0) for r in whole})

    def patrol(self):
        """What must not last: room that no task needs, and a wait with no reason."""
        world, calm = self.world, self.simulation.calm
        runs = [run for run in self.simulation.runs.values() if run.started and not run.over]
        held = total(pod for pod in world.pods.values() if pod.role is Role.HOLD and pod.nominated).without(PODS)
        needed = Resources.total(self._most(run) for run in runs) if held else NOTHING
        lasting = self._lasts(self._too_much, "", calm and not held.fits(needed))
        require(not lasting, f"3: {held} is held, but the remaining tasks need only {needed}")
        for run in runs:
            gated = any(pod.gated and self.run_of(pod) is run for pod in world.pods.values())
            silent = self._lasts(self._silent, run.uid, calm and gated and not run.record.waiting)
            require(not silent, f"4: {run.case.name} waits and does not say why")

    def _most(self, run):
        if run.case.tasks != run.case.predicted or run.uid in self.slipped:
            return Resources.total(task.requests * task.pods for task in run.case.tasks + run.case.predicted)
        exclusive = {claim for task in run.case.tasks for claim in task.claims if claim.access is Access.ONE_POD}
        groups = [self.remaining(run, group) for group in self.groups(run)]
        if len(exclusive) > 1:
            return Resources.total(task.requests for tasks in groups for task in tasks)
        return Resources.total(self.peak(run, tasks) for tasks in groups)

    def _lasts(self, since, key, condition):
        if not condition:
            since.pop(key, None)
        return condition and self.world.now - since.setdefault(key, self.world.now) > 20

    def could_finish(self, run):
        quota = self.simulation.case.quota.get(run.case.namespace, {})
        tasks = self.remaining(run, run.case.tasks) + [t for t in run.case.predicted if t not in run.case.tasks]
        return all(
            any(self.can_run(run, task, node) for node in self.world.nodes.values())
            and (task.requests + SLOT).capped(quota) == task.requests + SLOT
            for task in tasks
        )

    def check_progress(self):
        stuck = [run for run in self.simulation.runs.values() if not run.over]
        # Pods of a run that can never finish keep their share of a quota.
        hopeless = {
            run.case.namespace for run in stuck if not self.could_finish(run)
        } & self.simulation.case.quota.keys()
        for run in stuck:
            excused = not self.could_finish(run) or run.case.namespace in hopeless
            require(excused, f"3: {run.case.name} could finish, but waits: {run.record.waiting}")

    def check_nothing_is_left(self):
        left = [pod.name for pod in self.world.pods.values() if pod.role in OWN or pod.gated]
        require(not left, f"3: {left} are left")
        for run in self.simulation.runs.values():
            if not run.deleted:
                claims = {claim.name for task in run.case.tasks for claim in task.claims} & run.case.templates.keys()
                found = {name for name in claims if self.world.claim(run.case.namespace, name)}
                expected = set() if self.mode_of(run).whole_run else claims
                require(found == expected, f"5: {run.case.name} in mode {self.mode_of(run)} has the claims {found}")
                require(not run.record.waiting, f"4: {run.case.name} is over but says {run.record.waiting}")
