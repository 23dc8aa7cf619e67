"""Why a pod that Tekton's Affinity Assistant steers has no node.

Such a pod can run only beside the assistant's own pod, which the scheduler placed knowing nothing of the tasks. The
scheduler's message counts every node, and so hides that only one of them matters.
"""

import json

import msgspec
from msgspec.structs import replace

from moorage.cli.inspection.findings import Finding, fixes_for, size_of
from moorage.cli.inspection.lookups import Lookups
from moorage.cli.inspection.node_verdicts import Reason, Verdict, Want, having, verdict, verdicts
from moorage.cli.inspection.remedies import leave_it_to_moorage
from moorage.cli.inspection.snapshot import Snapshot
from moorage.kube.pods import decode_pod
from moorage.model.constraints import REQUIRED, Constraints
from moorage.model.errors import Manifest
from moorage.model.pods import Pod, Role
from moorage.model.resources import PODS, Resources
from moorage.model.times import parse_time
from moorage.model.wording import listed, listing, scheduler_said
from moorage.placement.state.groups import floor_of
from moorage.placement.state.node import NodeState

_INSTANCE = "app.kubernetes.io/instance"


async def steered_finding(lookups: Lookups, snapshot: Snapshot, pod: Pod) -> Finding:
    name, task = _assistant_of(pod), snapshot.task_name(pod)
    assistant = await lookups.assistant(pod.namespace, f"{name}-0")
    if assistant is None:
        return await _missing(lookups, pod, name, task)
    if not assistant["spec"].get("nodeName"):
        return _unplaced(snapshot, assistant, task)
    return await _Tie(lookups, snapshot, pod, assistant).finding()


def _assistant_of(pod: Pod) -> str:
    terms = json.loads(pod.constraints.other_affinity or "{}").get("podAffinity", {}).get(REQUIRED) or ()
    names = (((term.get("labelSelector") or {}).get("matchLabels") or {}).get(_INSTANCE, "") for term in terms)
    return next((name for name in names if name.startswith("affinity-assistant")), "affinity-assistant")


async def _missing(lookups: Lookups, pod: Pod, name: str, task: str) -> Finding:
    events = await lookups.refusals_of(pod.namespace, name)
    said = f" Its StatefulSet says: {events[-1].get('message', '')}" if events else ""
    cause = f"Task {task} must run beside the Affinity Assistant's pod {name}-0, which does not exist.{said}"
    fix = f"Remove what keeps that pod out. See: kubectl -n {pod.namespace} describe statefulset {name}"
    return Finding([task], "AssistantMissing", cause, [fix])


def _unplaced(snapshot: Snapshot, assistant: Manifest, task: str) -> Finding:
    pod = _read(snapshot, assistant)
    constraints = Constraints.from_pod_spec(assistant["spec"])
    want = Want(pod.namespace, pod.demand, frozenset([constraints]), pod.claims)
    found, said = verdicts(snapshot, want), scheduler_said(pod)
    fixes = fixes_for(want, found)
    if "anti-affinity" in said:
        fixes.insert(0, "Wait for another run to end, or add a node: in isolate-pipelinerun a node takes one run.")
    if "PersistentVolumeClaim" in said or "persistentvolumeclaim" in said:
        fixes.insert(0, f"Get the claim created and bound. See: kubectl -n {pod.namespace} describe pvc")
    name = assistant["metadata"]["name"]
    cause = f"Task {task} must run beside the Affinity Assistant's pod {name}, which has no node itself."
    return Finding([task], "AssistantPending", cause, fixes, found, said)


class _Tie:
    """A pod, and the node that its assistant ties it to."""

    def __init__(self, lookups: Lookups, snapshot: Snapshot, pod: Pod, assistant: Manifest) -> None:
        self._lookups, self._snapshot, self._pod, self._assistant = lookups, snapshot, pod, assistant
        self._task = snapshot.task_name(pod)
        self._room = snapshot.cluster.node_state(assistant["spec"]["nodeName"])
        # The scheduler does not look at where a claim is attached.
        self._want = replace(Want.of(snapshot, pod), ties=())

    async def finding(self) -> Finding:
        node, said = self._room.name, scheduler_said(self._pod)
        tie = f"Task {self._task} needs {size_of(self._want)}, and Tekton's Affinity Assistant ties it to node {node}"
        if not self._snapshot.sees_nodes:
            fix = f"Ask someone who may read nodes to run this command, or to look at node {node}."
            return Finding([self._task], "TiedToNode", f"{tie}, which does not take it.", [fix], [], said)
        here = verdict(self._snapshot, self._want, self._room)
        found = [self._from_outside(each) for each in verdicts(self._snapshot, self._want) if each.node != node]
        reason, cause, fixes = await self._diagnose(here)
        if reason in ("AssistantOnWrongNode", "AssistantOnFullNode", "RoomTaken"):
            cause += " A new node cannot help this run, since the assistant is not on it."
        joint = "and" if here.reason is Reason.NONE else "but"
        nodes = [replace(here, why=f"has the assistant, {joint} {here.why}"), *found]
        return Finding([self._task], reason, f"{tie}, {cause}", fixes, nodes, said)

    def _from_outside(self, found: Verdict) -> Verdict:
        if found.reason is Reason.NONE:
            return replace(found, reason=Reason.UNSUITED, why="has the room, but the assistant is not there")
        roomy = verdict(self._snapshot, replace(self._want, claims=()), self._snapshot.cluster.node_state(found.node))
        return replace(found, why=f"has the room, but {found.why}") if roomy.reason is Reason.NONE else found

    async def _diagnose(self, here: Verdict) -> tuple[str, str, list[str]]:
        if here.reason is Reason.NONE:
            fix = "Wait a moment. If it lasts, check the run's own affinity rules against what the scheduler says."
            return "Unschedulable", "which has the room.", [fix]
        if here.reason in (Reason.TAKEN, Reason.BUSY):
            return await self._crowded(here)
        if here.why in ("is cordoned", "is not ready", "is gone"):
            switch = self._switch("moves a run off such a node between two tasks")
            return "AssistantOnUnusableNode", f"which {here.why}.", [*fixes_for(self._want, [here])[:-1], switch]
        cause = f"which {here.why}. The assistant was placed without regard to what the tasks need."
        switch = self._switch("chooses a node by all of a run's tasks")
        return "AssistantOnWrongNode", cause, [self._again(), switch]

    async def _crowded(self, here: Verdict) -> tuple[str, str, list[str]]:
        room, size = self._room, self._want.size
        others = [(obj, _read(self._snapshot, obj)) for obj in await self._lookups.pods_on(room.name)]
        if here.reason is Reason.TAKEN:
            others = [(obj, pod) for obj, pod in others if pod.role is Role.OTHER]
        used = Resources.total(pod.demand for _, pod in others)
        late = [(obj, pod) for obj, pod in others if _arrival(obj) > _arrival(self._assistant)]
        short = sorted(size - (room.allocatable - used)) or sorted(size)
        earlier = used - Resources.total(pod.demand for _, pod in late)
        if here.reason is Reason.BUSY:
            cause = f"which {here.why}: {_largest(others, short)}."
            return (
                "WaitingForTurn",
                cause,
                ["Wait for those tasks.", self._switch("starts a run on a node that has room for all its tasks")],
            )
        if size.fits(room.allocatable - earlier):
            cause = (
                f"which {here.why}. The room was there when the run began, but the assistant holds none, and "
                f"{_largest(late, short)} took it."
            )
            fixes = [self._evict(late, short), self._switch("holds a run's room between its tasks")]
            return "RoomTaken", cause, fixes
        cause = (
            f"which {here.why}. It was already that full, with {_largest(others, short)}, but the assistant asks for "
            "almost nothing, so it fitted and no node was added for the run."
        )
        switch = self._switch(
            "asks the scheduler and the autoscaler for all the room that a run needs before it starts"
        )
        return "AssistantOnFullNode", cause, [self._evict(others, short), self._again(), switch]

    def _switch(self, which: str) -> str:
        return leave_it_to_moorage(self._snapshot, self._pod.namespace, which)

    def _evict(self, pods: list[tuple[Manifest, Pod]], short: list[str]) -> str:
        return f"To save this run, move or delete {_largest(pods, short)}, so that node {self._room.name} has the room."

    def _again(self) -> str:
        """The assistant follows the run's own node selector, so that is the way round it."""
        suitable = [room for room in self._snapshot.cluster.nodes.values() if self._suits_the_run(room)]
        how = "with a nodeSelector in spec.taskRunTemplate.podTemplate, which the assistant follows"
        if suitable:
            names = sorted(room.name for room in suitable)
            return f"Start the run again on {listing('node', names)}, where all its tasks fit, {how}."
        if having(verdicts(self._snapshot, replace(self._want, claims=())), Reason.NONE, Reason.BUSY):
            return "No node suits all of the run's tasks. Split the run, or give it a ReadWriteMany claim."
        return f"Add a suitable node with room for {size_of(self._want)}, and start the run again there {how}."

    def _suits_the_run(self, room: NodeState) -> bool:
        snapshot, pod = self._snapshot, self._pod
        run = snapshot.cluster.runs.get(snapshot.cluster.root_of(pod.owner))
        predicted = snapshot.mirror.predictions(run)[0].tasks if run else ()
        tasks = [task for task in predicted if task.pods and (task.claims or not pod.claims)]
        constraints = frozenset([pod.constraints, *(task.constraints for task in tasks)])
        # A new run gets new claims from its templates, but the same ones where it names them.
        named = tuple(c.name for task in tasks for c in task.claims if not c.workspace)
        want = Want(pod.namespace, floor_of(tasks) | pod.demand, constraints, named)
        return verdict(snapshot, want, room).reason in (Reason.NONE, Reason.BUSY)


def _read(snapshot: Snapshot, pod: Manifest) -> Pod:
    return decode_pod(snapshot.site.namespace, msgspec.json.encode(pod))[1]


def _arrival(pod: Manifest) -> tuple[float, int]:
    """When it got its node. Timestamps are whole seconds, so the order of writes breaks a tie."""
    meta, conditions = pod["metadata"], pod["status"].get("conditions") or ()
    bound = next((c.get("lastTransitionTime") for c in conditions if c["type"] == "PodScheduled"), None)
    return parse_time(bound or meta["creationTimestamp"]), int(meta["resourceVersion"])


def _largest(pods: list[tuple[Manifest, Pod]], short: list[str]) -> str:
    """Those that take the most of what is short, such as `pod ci/db (memory 10Gi)`."""
    ranked = sorted(pods, key=lambda each: -each[1].demand[short[0]])
    most = ranked[0][1].demand[short[0]] if ranked else 0
    names = []
    for obj, pod in ranked:
        if pod.demand[short[0]] * 10 >= most:
            taken = Resources({name: pod.demand[name] for name in short}).without(PODS)
            names.append(f"{pod.namespace}/{obj['metadata']['name']}" + (f" ({taken.readable()})" if taken else ""))
    return f"pod{'s' * (len(names) > 1)} {listed(names, most=4)}" if names else "other pods"
