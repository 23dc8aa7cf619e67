"""Tekton's controller and the garbage collector."""

import json
import math

from msgspec.structs import replace

from moorage.model import names
from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.sizes import Subject
from moorage.model.storage import VolumeClaim
from tests.simulation.kubelets import Plan
from tests.simulation.lengths import DEFAULT_TIMEOUT


class Attempt:
    """A TaskRun."""

    def __init__(self, uid, task):
        self.uid, self.task = uid, task
        self.pod, self.failed, self.sleeps_until, self.succeeded = None, 0, 0, False
        self.timed_out, self.share_of_timeout = False, 0

    @property
    def is_fine(self):
        return self.succeeded or self.task.optional


class PipelineRun:
    def __init__(self, simulation, case):
        self.simulation, self.world, self.case = simulation, simulation.world, case
        self.kubelets = simulation.kubelets
        self.began = self.ended = math.inf
        self.uid = f"run-{case.name}"
        self.attempts = {}
        self.helper = None
        """The UID of the pod that its task has started."""
        self.started = self.deleted = self.cancelled = self.timed_out = self._due = False

    @property
    def record(self):
        return self.world.objects["runs"].get(self.uid)

    @property
    def over(self):
        return self.deleted or (self.started and self.record.done)

    @property
    def succeeded(self):
        has_run_all = self.over and not self.timed_out and len(self.attempts) == len(self.case.tasks)
        return has_run_all and all(attempt.is_fine for attempt in self.all_attempts())

    @property
    def share_of_timeout(self):
        """The most that the run, or a task that it needs, has used of its own."""
        tasks = (attempt.share_of_timeout for attempt in self.all_attempts() if not attempt.task.optional)
        return max([(self.ended - self.began) / (self.case.timeout or math.inf), *tasks])

    @property
    def was_slowed(self):
        return any(attempt.uid in self.kubelets.slowed for attempt in self.all_attempts())

    @property
    def was_stranded(self):
        return any(attempt.uid in self.kubelets.stranded for attempt in self.all_attempts())

    def start(self):
        world, case = self.world, self.case
        self.started, self.began = True, world.now
        record = RunRecord(self.uid, PIPELINE_RUN, case.namespace, case.name, math.floor(world.now), mode=case.mode)
        record = replace(record, subject=Subject(case.pipeline or case.name), sizing=case.sizing)
        world.put("runs", self.uid, replace(record, started=record.created, timeout=case.timeout))
        if case.timeout:
            world.after(record.created + case.timeout - world.now, self._time_run_out)
        world.change(
            "runs", self.uid, template_claims=tuple(case.templates), holds=case.holds, auto_cleanup=case.auto_cleanup
        )
        access = {claim.name: claim.access for task in case.tasks for claim in task.claims}
        for name, kind in case.templates.items():
            if name in access:
                key = f"{case.namespace}/{name}"
                claim = VolumeClaim(key, case.namespace, name, access[name], kind, owner=self.uid, protected=True)
                world.put("claims", key, claim)
        world.listeners.append(self._see)
        self.poke()

    def _is_waiting(self):
        helper = self.world.pods.get(self.helper)
        return bool(helper and not helper.node)

    def _see(self, kind, identity, old, new):
        may_start = kind == "pods" and self.case.helper and not self.helper and new and new.node
        if may_start and new.owner == f"{self.uid}-{self.case.helper.starter}-0":
            self.helper = "coming"
            self.world.after(0.05, lambda: setattr(self, "helper", self.simulation.start_helper(self)))
        if (
            kind == "pods"
            and (new is None or not new.live or new.ending)
            and old
            and old.owner.startswith(self.uid + "-")
        ):
            self.poke()

    def poke(self):
        if not self._due:
            self._due = True
            self.world.soon(self._reconcile, typical=0.04)

    def wake(self, uid):
        for attempt in self.all_attempts():
            if attempt.uid == uid:
                attempt.sleeps_until = 0
        self.poke()

    def all_attempts(self):
        return [attempt for attempts in self.attempts.values() for attempt in attempts]

    def is_done(self, attempt):
        record = self.world.objects["task_runs"].get(attempt.uid)
        return record is None or record.done

    def _reconcile(self):
        self._due = False
        if self.over:
            return
        world = self.world
        for attempt in self.all_attempts():
            if not self.is_done(attempt):
                self._advance(attempt)
        stopping = (
            self.cancelled or self.timed_out or any(self.is_done(a) and not a.is_fine for a in self.all_attempts())
        )
        for task in self.case.tasks:
            ready = all(name in self.attempts and all(map(self.is_done, self.attempts[name])) for name in task.after)
            if task.name not in self.attempts and ready and not stopping:
                self._begin(task)
        unstarted = frozenset(task.name for task in self.case.tasks if task.name not in self.attempts)
        if stopping and unstarted != self.record.skipped:
            world.change("runs", self.uid, skipped=unstarted)
        if all(map(self.is_done, self.all_attempts())) and (stopping or not unstarted):
            world.note("run done", self.case.name)
            self.ended = world.now
            world.change("runs", self.uid, done=True, ended=world.now)

    def _begin(self, task):
        self.attempts[task.name] = [Attempt(f"{self.uid}-{task.name}-{index}", task) for index in range(task.pods)]
        for attempt in self.attempts[task.name]:
            namespace, created = self.case.namespace, math.floor(self.world.now)
            record = RunRecord(attempt.uid, TASK_RUN, namespace, attempt.uid[4:], created, self.uid, task.name)
            record = replace(record, assistant=self.simulation.assistants.name_for(self, task), started=created)
            if timeout := self.case.timeouts.get(task.name, self.case.timeout and DEFAULT_TIMEOUT):
                record = replace(record, timeout=timeout)
                self.world.after(created + timeout - self.world.now, self._time_attempt_out, attempt, 0)
            self.world.put("task_runs", attempt.uid, record)
        self.poke()

    def _time_run_out(self):
        if not self.over:
            self.timed_out = True
            for attempt in self.all_attempts():
                self._time_out(attempt)

    def _time_attempt_out(self, attempt, failed):
        if attempt.failed == failed:
            self._time_out(attempt)

    def _restart_clock(self, attempt):
        record = self.world.change("task_runs", attempt.uid, started=math.floor(self.world.now))
        if record.timeout:
            left = record.started + record.timeout - self.world.now
            self.world.after(left, self._time_attempt_out, attempt, attempt.failed)

    def _time_out(self, attempt):
        if not self.is_done(attempt):
            self.world.note("timed out", attempt.uid[4:])
            attempt.timed_out = True
            self.poke()

    def _advance(self, attempt):
        world, pod = self.world, self.world.pods.get(attempt.pod)
        # Tekton acts on the end of the steps, and does not wait for the final phase.
        if pod and Phase.FAILED in (pod.phase, pod.steps):
            attempt.failed, attempt.pod, pod = attempt.failed + 1, None, None
            if attempt.failed <= attempt.task.retries:
                self._restart_clock(attempt)
        attempt.succeeded = bool(pod) and Phase.SUCCEEDED in (pod.phase, pod.steps)
        if attempt.timed_out and not attempt.succeeded:
            attempt.failed = attempt.task.retries + 1
        if attempt.succeeded or attempt.failed > attempt.task.retries or self.cancelled:
            record = world.change("task_runs", attempt.uid, done=True, ended=world.now, over_quota=False)
            attempt.share_of_timeout = (world.now - record.started) / (record.timeout or math.inf)
            if pod and pod.live and not attempt.succeeded and (attempt.timed_out or not pod.gated):
                self.kubelets.delete(pod.uid)
            elif pod and pod.gated:
                # As under `keep-pod-on-cancel`: the pod stays, and its steps end as soon as they start.
                self.kubelets.plans[pod.uid] = Plan(0, Phase.FAILED)
        elif pod is None and world.now >= attempt.sleeps_until:
            self._make_pod(attempt)

    def _make_pod(self, attempt):
        world, case, task = self.world, self.case, attempt.task
        name = f"{attempt.uid[4:]}-pod{attempt.failed or ''}"
        claims = tuple(claim.name for claim in task.claims)
        pod = Pod(
            world.uid(name), case.namespace, name, task.requests + SLOT, Role.TASK, priority=case.priority,
            claims=claims, created=math.floor(world.now), owner=attempt.uid, constraints=task.constraints,
            labels=json.dumps({names.PIPELINE_RUN: case.name, **dict(task.labels)}).encode(), added=case.sidecar,
            service_account="builder" if case.helper else "default",
        )  # fmt: skip
        admitted = self.simulation.quotas.admit(pod)
        if world.objects["task_runs"][attempt.uid].over_quota == admitted:
            world.change("task_runs", attempt.uid, over_quota=not admitted)
        if not admitted:
            attempt.sleeps_until = world.now + 60
            world.after(60, self.poke)
            return
        fails = attempt.failed < case.failures[task.name]
        outcome = Phase.FAILED if fails else Phase.SUCCEEDED
        abrupt = fails and task.name in case.abrupt
        waits = self._is_waiting if case.helper and case.helper.waiter == task.name else lambda: False
        self.kubelets.plans[pod.uid] = Plan(
            case.seconds[task.name],
            outcome,
            abrupt,
            case.uses.get(task.name, 0),
            waits,
            task.name in case.lingering,
            case.memory.get(task.name, ()),
        )
        attempt.pod = pod.uid
        world.note("created", name, task.requests, claims, task.constraints.node_selector)
        world.put("pods", pod.uid, self.simulation.admit_task(self, pod))

    def cancel(self):
        self.cancelled = True
        self.poke()

    def delete(self):
        self.deleted, self.ended = True, min(self.ended, self.world.now)
        self.world.remove("runs", self.uid)
        self.collect()

    def collect(self):
        """Deletes, in no order, what the run owned."""
        world = self.world
        for attempt in self.all_attempts():
            world.soon(world.remove, "task_runs", attempt.uid, typical=0.1)
        for pod in world.pods.values():
            if pod.owner == self.uid or pod.owner.startswith(self.uid + "-"):
                world.soon(self.kubelets.delete, pod.uid, typical=0.2)
        for name in self.case.templates:
            world.after(5, world.remove, "claims", f"{self.case.namespace}/{name}")
