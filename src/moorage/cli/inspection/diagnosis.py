"""Why a run in flight waits, for `status`, `explain` and `audit`. Where the controller has said why, that is it."""

import time
from functools import cached_property

from msgspec.structs import replace

from moorage.cli.inspection.assistant import steered_finding
from moorage.cli.inspection.findings import Finding, fixes_for, particular_fixes, size_of
from moorage.cli.inspection.lookups import Lookups
from moorage.cli.inspection.node_verdicts import Reason, Verdict, Want, having, verdicts
from moorage.cli.inspection.remedies import revive
from moorage.cli.inspection.snapshot import Snapshot
from moorage.kube.client import Client
from moorage.model import names
from moorage.model.pods import Pod, Role
from moorage.model.wording import listing, scheduler_said
from moorage.placement.admission.diagnosis import diagnose
from moorage.placement.admission.request import request_of
from moorage.placement.reasons import cause_and_remedy
from moorage.placement.starts import FORESEEABLE, Start, Starts
from moorage.placement.state.groups import GroupState, RunState
from moorage.placement.state.volumes import unusable
from moorage.placement.status import over_quota

CONTROLLER_DOWN, PLACING = "ControllerDown", "Placing"
FORESEEN = 200
"""So many groups at the front of the queue get an expected start."""


class Diagnosis:
    def __init__(self, client: Client, snapshot: Snapshot, node_by_node: bool = False) -> None:
        """`node_by_node` adds what each node lacks for a gated pod, which changes no cause and no first remedy."""
        self.lookups = Lookups(client)
        self._snapshot, self._node_by_node = snapshot, node_by_node

    async def of(self, state: RunState) -> list[Finding]:
        """The first is the one that the run has been told."""
        snapshot, told = self._snapshot, self._told(state)
        findings = [told] if told else []
        seen: set[object] = set()
        for pod in sorted(state.pods, key=lambda pod: (pod.created, pod.name)):
            group = None if pod.node or pod.other_gates else snapshot.group_of(pod)
            key = group.id if group else (snapshot.task_name(pod), pod.node)
            if key not in seen and not pod.deleting:
                seen.add(key)
                finding = await self._of_pod(state, pod, group, told)
                findings += [finding] if finding and finding is not told else []
        for part in (part for part in state.parts if part.over_quota):
            wait, task = over_quota(part), part.pipeline_task or part.name
            if told and told.reason == wait.reason:
                told.tasks.append(task)
            else:
                findings.append(_from_message([task], wait.reason.value, wait.message))
        return findings

    def _told(self, state: RunState) -> Finding | None:
        if not state.run.waiting or self._snapshot.site.leadership.gone:
            return None
        reason, _, message = state.run.waiting.partition(": ")
        return _from_message([], reason, message)

    async def _of_pod(
        self, state: RunState, pod: Pod, group: GroupState | None, told: Finding | None
    ) -> Finding | None:
        snapshot, task = self._snapshot, self._snapshot.task_name(pod)
        if pod.node:
            return await self._multi_attach(pod)
        if pod.other_gates:
            obj = await self.lookups.pending_pod(pod.namespace, pod.name) or {"spec": {}}
            gates = [gate["name"] for gate in obj["spec"].get("schedulingGates") or () if gate["name"] != names.GATE]
            cause = f"Task {task} has the {listing('scheduling gate', gates or ['of another controller'])}."
            return Finding([task], "OtherGate", cause, ["Ask whatever set it, such as Kueue, why it is not admitted."])
        if pod.gated or (pod.pinned and told):
            return await self._kept_waiting(state, pod, group, told)
        if pod.steered:
            return await steered_finding(self.lookups, snapshot, pod)
        return self._unplaced(pod)

    def _unplaced(self, pod: Pod) -> Finding:
        """A pod that is the scheduler's to place."""
        snapshot, task = self._snapshot, self._snapshot.task_name(pod)
        want, bound_for = replace(Want.of(snapshot, pod), ties=()), snapshot.cluster.bound_for(pod)
        found = [each for each in verdicts(snapshot, want) if bound_for in ("", each.node)]
        where = f"on node {bound_for or pod.pinned}" if pod.pinned else "on any node"
        cause = f"Task {task} needs {size_of(want)}, and the scheduler has not placed it {where}."
        busy = map(snapshot.cluster.node_state, having(found, Reason.BUSY))
        if snapshot.site.leadership.gone and any(node.holds for node in busy):
            cause += " Moorage holds room there, and no controller is running to give it to the task."
            return Finding([task], CONTROLLER_DOWN, cause, revive(snapshot), found, scheduler_said(pod))
        fixes = self._claim_fixes(pod) or fixes_for(want, found)
        return Finding([task], "Unschedulable" if pod.refused else PLACING, cause, fixes, found, scheduler_said(pod))

    def _claim_fixes(self, pod: Pod) -> list[str]:
        cluster, claims = self._snapshot.cluster, () if self._snapshot.denied else pod.claims
        return [f"Claim {name} {why}." for name in claims if (why := unusable(cluster, (pod.namespace, name)))]

    async def _multi_attach(self, pod: Pod) -> Finding | None:
        """The scheduler binds a pod whose claim is attached to another node, and it then waits in ContainerCreating."""
        snapshot = self._snapshot
        for claim in snapshot.ties(pod):
            users = snapshot.cluster.claim_users[pod.namespace, claim]
            user = next((user for user in users if user.node not in ("", pod.node)), None)
            if user and await self.lookups.pending_pod(pod.namespace, pod.name):
                task = snapshot.task_name(pod)
                cause = (
                    f"Task {task} is on node {pod.node}, but its claim {claim} attaches to one node at a time, and "
                    f"pod {user.name} has it on node {user.node}."
                )
                fixes = ["Let that pod end, or give each run a claim of its own."]
                if user.role is Role.ANCHOR:
                    cause += " That is Moorage's anchor, and the task's pod was made while Moorage was down."
                    fixes = revive(snapshot) if snapshot.site.leadership.gone else fixes
                return Finding([task], "MultiAttach", cause, fixes)
        return None

    async def _kept_waiting(self, state: RunState, pod: Pod, group: GroupState | None, told: Finding | None) -> Finding:
        snapshot = self._snapshot
        group = group if group and group.waiting else None
        tasks = list(dict.fromkeys(map(snapshot.task_name, group.waiting if group else [pod])))
        if snapshot.site.leadership.gone:
            cause = f"Moorage has gated {listing('task', tasks)}, and no controller leads to lift the gate."
            return Finding(tasks, CONTROLLER_DOWN, cause, revive(snapshot))
        finding = told or self._not_told_yet(tasks[0], group)
        is_first = not finding.tasks
        finding.tasks += tasks
        if is_first and group:
            finding.expected_start = await self._expected_start(state, group, finding.reason)
        if is_first and self._node_by_node:
            self._add_nodes(finding, pod, group)
        return finding

    def _not_told_yet(self, task: str, group: GroupState | None) -> Finding:
        """The controller says nothing of a wait in its first seconds, so its reasoning is repeated here."""
        snapshot = self._snapshot
        if group and group.id not in snapshot.ledger.placements and not snapshot.denied:
            request = request_of(snapshot.view, group, group.waiting, make_do=True)
            if not request.viable:
                wait = diagnose(snapshot.view, group, request)
                return _from_message([], wait.reason.value, wait.message)
        return Finding([], PLACING, f"Task {task} is about to get a node.")

    def _add_nodes(self, finding: Finding, pod: Pod, group: GroupState | None) -> None:
        snapshot = self._snapshot
        finding.scheduler_said = scheduler_said(pod)
        if unusable_claims := self._claim_fixes(pod):
            finding.fixes += (fix for fix in unusable_claims if fix != finding.message)
            return
        want, placement = Want.of(snapshot, pod), snapshot.ledger.placements.get(group.id) if group else None
        if group and placement is None and not snapshot.denied:
            request = request_of(snapshot.view, group, group.waiting, finding.reason != "WaitingForAutoscaler")
            claims = tuple(sorted({claim.name for task in request.tasks for claim in task.claims}))
            want = Want(pod.namespace, request.size, request.needs.constraints, claims, tuple(request.claims))
        for each in verdicts(snapshot, want):
            if each.reason is Reason.NONE and group and snapshot.ledger.isolation_bars(group, each.node):
                each = Verdict(each.node, Reason.BUSY, "has another isolated run")
            elif each.reason is Reason.NONE and finding.reason == "LearnedSize":
                each = Verdict(each.node, Reason.BUSY, "has room for the requests, but not for the learned size")
            if not placement or finding.reason == "Moving" or each.node == placement.node:
                finding.nodes.append(each)
        finding.fixes += particular_fixes(finding.nodes)

    async def _expected_start(self, state: RunState, group: GroupState, reason: str) -> Start | None:
        """Whoever may not see the whole cluster gets what the controller expected when it last told the run."""
        if reason not in FORESEEABLE:
            return None
        if not self._snapshot.denied:
            return self._starts.of(group, reason)
        events = await self.lookups.told(state.run.namespace, state.run.uid)
        messages = [event.get("message", "") for event in events if event.get("reason") == reason]
        return Start.within(messages[-1]) if messages else None

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self._snapshot.view, self._snapshot.waiting_groups[:FORESEEN], time.time())


def _from_message(tasks: list[str], reason: str, message: str) -> Finding:
    cause, remedy = cause_and_remedy(message)
    return Finding(tasks, reason, cause, [remedy] if remedy else [])
