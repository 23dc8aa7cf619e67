"""Which of the pods that holds keep out a run may be waiting for: its builder, its test server or its assistant.

Nothing on a pod says who made it. So it counts if it came after a run began whose service account could have made it.
"""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property

from moorage.model.assistant import is_assistant
from moorage.model.pods import Pod, Role
from moorage.model.runs import RunRecord
from moorage.model.tenants import Reach
from moorage.placement.facts import Fact
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.budget import SHARE, deadline
from moorage.placement.state.view import View
from moorage.placement.writes import Review

REVIEWS_AT_ONCE = 16
LATE = 0.5
"""Of a running task's time. By then it may well be waiting for a pod that it made with credentials of its own."""


@dataclass(slots=True)
class _Run:
    record: RunRecord
    waited_from: float = math.inf
    """When the first of its running tasks has used a budget's share of its time, by the wall clock."""
    late_from: float = math.inf


class Awaited:
    def __init__(self, view: View, reconcile: Reconcile) -> None:
        self.pods: dict[str, str] = {}
        """The namespace of each, by its UID."""
        self.asked: dict[Reach, None] = {}
        self._view, self._cluster, self._reconcile = view, view.cluster, reconcile
        self._accounts: dict[str, set[str]] = {}

    def consider(self, pod: Pod, holders: Container[str]) -> None:
        """`holders` are the runs whose room it could have. One that holds are making way for has none for now."""
        is_being_let_in = pod.uid in self._view.awaited and not holders
        if is_being_let_in or self._is_assistant(pod) or self._could_be_a_runs(pod, holders):
            self.pods[pod.uid] = pod.namespace

    @cached_property
    def _runs(self) -> list[_Run]:
        return _runs_under_way(self._view)

    def _could_be_a_runs(self, pod: Pod, holders: Container[str]) -> bool:
        """A run that has neither the room nor the pod's namespace must first have waited for a while. Otherwise one
        that may deploy anywhere would open every hold."""
        for run in (run for run in self._runs if run.record.created <= pod.created):
            is_near = run.record.uid in holders or run.record.namespace == pod.namespace
            if is_near and self._reconcile.reached_stamp(run.late_from):
                return True
            counts = is_near or self._reconcile.reached_stamp(run.waited_from)
            if counts and self._may_start_pods(run.record, pod.namespace):
                return True
        return False

    def reviews(self) -> Iterator[Review]:
        """For the answers that were missing or old."""
        reconcile, known = self._reconcile, self._cluster.may_start_pods
        due = [each for each in self.asked if each not in known or not reconcile.knows(Fact.REVIEWED, each)]
        for reach in due[:REVIEWS_AT_ONCE]:
            reconcile.note(Fact.REVIEWED, reach)
            yield Review(reach)

    def _is_assistant(self, pod: Pod) -> bool:
        run = self._cluster.runs.get(self._cluster.run_of_assistant(pod)) if is_assistant(pod.labels) else None
        return run is not None and not run.done

    def _may_start_pods(self, run: RunRecord, namespace: str) -> bool:
        if run.uid not in self._accounts:
            self._accounts[run.uid] = {pod.service_account for pod in self._cluster.task_pods(run.uid) if pod.node}
        reaches = [Reach(run.namespace, account, namespace) for account in sorted(self._accounts[run.uid])]
        self.asked |= dict.fromkeys(reaches)
        return any(map(self._cluster.may_start_pods.get, reaches))


def _runs_under_way(view: View) -> list[_Run]:
    """Those that have a node, or a task that runs, whoever has placed it."""
    cluster = view.cluster
    runs = {placement.group.run.uid: _Run(placement.group.run) for placement in view.ledger.placements.values()}
    for pod in (pod for node in cluster.nodes.values() for pod in node.pods.values()):
        record = cluster.runs.get(cluster.root_of(pod.owner))
        if record and pod.role is Role.TASK and pod.node and not pod.ending:
            run = runs.setdefault(record.uid, _Run(record))
            time = deadline(cluster, pod) - pod.created
            run.waited_from = min(run.waited_from, pod.created + SHARE * time)
            run.late_from = min(run.late_from, pod.created + LATE * time)
    return [run for run in runs.values() if not run.record.done]
