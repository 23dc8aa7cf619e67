"""Why a run is where it is, or why it waits."""

import difflib
import time

from msgspec import Struct
from msgspec.structs import replace

from moorage.cli.inspection.assistant import steered_finding
from moorage.cli.inspection.findings import Finding, fixes_for, size_of
from moorage.cli.inspection.node_verdicts import Reason, Verdict, Want, having, verdicts
from moorage.cli.inspection.site import peek, peek_all
from moorage.cli.inspection.snapshot import ASSISTANT, MOORAGE, Snapshot
from moorage.cli.inspection.status import CONTROLLER_DOWN, run_status
from moorage.cli.inspection.timeouts import TIMED_OUT_WAITING, timeout_findings
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.errors import InputError, Manifest, MoorageError
from moorage.model.pods import Pod, Role
from moorage.model.resources import PODS, Resources
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.wording import listing, scheduler_said
from moorage.placement.admission.diagnosis import diagnose
from moorage.placement.admission.request import request_of
from moorage.placement.state.budget import time_left
from moorage.placement.state.groups import GroupState, RunState
from moorage.placement.state.volumes import unusable

_KINDS = dict.fromkeys(("pipelinerun", "pipelineruns", "pr", "prs"), PIPELINE_RUN)
_KINDS |= dict.fromkeys(("taskrun", "taskruns", "tr", "trs"), TASK_RUN)
_REVIVE = ("Start the controller. `moorage doctor` says what is wrong.", "Or run `moorage release`.")


class Place(Struct):
    node: str
    running: list[str]
    ended: list[str]
    kept: Resources


class Told(Struct):
    """An Event of Moorage's."""

    time: str
    reason: str
    message: str
    warning: bool


class Explanation(Struct, rename="camel"):
    kind: str
    namespace: str
    name: str
    state: str
    placed_by: str
    tekton_said: str
    places: list[Place]
    findings: list[Finding]
    events: list[Told]
    notes: list[str]


def find_run(snapshot: Snapshot, namespace: str, given: str | None) -> RunRecord:
    """`given` is NAME, TYPE/NAME as kubectl prints it, or None for the newest."""
    if given is None:
        if whole := [run for run in snapshot.cluster.runs.values() if run.namespace == namespace and not run.parent]:
            return max(whole, key=lambda run: (run.created, run.name))
        raise MoorageError(f"Namespace {namespace} has no run. Pass -n NAMESPACE.")
    word, slash, name = given.rpartition("/")
    kind = _KINDS.get(word.lower().removesuffix(".tekton.dev"))
    if slash and kind is None:
        raise InputError(f"{given!r} is not a run. Write NAME, pipelinerun/NAME or taskrun/NAME, with -n NAMESPACE.")
    runs = [run for run in snapshot.cluster.runs.values() if kind in (None, run.kind)]
    if found := [run for run in runs if (run.namespace, run.name) == (namespace, name)]:
        return min(found, key=lambda run: run.kind != PIPELINE_RUN)
    hint = "`moorage status -A` lists those in flight."
    if elsewhere := sorted(run.namespace for run in runs if run.name == name):
        hint = f"There is one in {elsewhere[0]}: pass -n {elsewhere[0]}."
    elif close := difflib.get_close_matches(name, [run.name for run in runs if run.namespace == namespace], 1):
        hint = f"Did you mean {close[0]}?"
    raise MoorageError(f"Namespace {namespace} has no {kind or 'run'} {name!r}. {hint}")


async def explain(client: Client, snapshot: Snapshot, asked: RunRecord) -> Explanation:
    """A part of a run is placed with the whole, so the whole is explained."""
    cluster = snapshot.cluster
    run = cluster.runs.get(cluster.root_of(asked.uid), asked)
    state = snapshot.mirror.runs.state(run.uid) or RunState(run, snapshot.site.options.settings.mode, [], [], [run])
    obj = await client.get(path("tekton.dev/v1", run.kind.lower() + "s", run.namespace, run.name))
    conditions = (obj.get("status") or {}).get("conditions") or ()
    outcome: Manifest = next((c for c in conditions if c.get("type") == "Succeeded"), {})
    findings = [] if run.done else await findings_of(client, snapshot, state)
    phase = {"True": "Succeeded", "False": "Failed"}.get(outcome.get("status", ""))
    if (obj.get("spec") or {}).get("status") == f"{run.kind}Pending":
        phase = "Pending"
    notes = [f"{asked.kind} {asked.name} is a part of this run."] if asked is not run else []
    if not (snapshot.sees_nodes or run.done):
        notes.append("You may not list nodes and all pods, so this leaves out what each node lacks.")
    if place := snapshot.places.get(run.uid):
        notes.append(f"It is number {place} of {len(snapshot.queue)} in the queue. A later run may fill a gap first.")
    if left := time_left(cluster, tuple(pod for pod in state.pods if not (pod.node or run.done)), time.time()):
        notes.append(f"{left} Tekton's clock runs while a pod waits.")
    if phase == "Failed":
        notes += await _assistant_failures(client, state)
        findings = await timeout_findings(client, state, obj)
    # The pod that had Moorage's gate is deleted at its timeout.
    kept_waiting = any(finding.reason == TIMED_OUT_WAITING for finding in findings)
    return Explanation(
        run.kind,
        run.namespace,
        run.name,
        phase or ("Waiting" if findings else run_status(snapshot, state).state),
        MOORAGE if kept_waiting else snapshot.placer(state),
        ": ".join(filter(None, (outcome.get("reason"), outcome.get("message")))),
        _places(snapshot, state),
        findings,
        await _events(client, run),
        notes,
    )


def _places(snapshot: Snapshot, state: RunState) -> list[Place]:
    pods = sorted(snapshot.task_pods(state), key=lambda pod: (pod.created, pod.name))
    placements = snapshot.placements(state)

    def tasks(node: str, live: bool) -> list[str]:
        return list(dict.fromkeys(snapshot.task_name(pod) for pod in pods if pod.node == node and pod.live == live))

    def kept(node: str) -> Resources:
        return Resources.total(placement.need for placement in placements if placement.node == node).without(PODS)

    nodes = dict.fromkeys([*(pod.node for pod in pods if pod.node), *(placement.node for placement in placements)])
    return [Place(node, tasks(node, True), tasks(node, False), kept(node)) for node in nodes]


async def _events(client: Client, run: RunRecord) -> list[Told]:
    query = {"fieldSelector": f"involvedObject.uid={run.uid},source={names.COMPONENT}"}
    events = await peek_all(client, path("v1", "events", run.namespace), query)
    events.sort(key=lambda event: (event["metadata"]["creationTimestamp"], int(event["metadata"]["resourceVersion"])))
    return [
        Told(e["metadata"]["creationTimestamp"], e.get("reason", ""), e.get("message", ""), e.get("type") == "Warning")
        for e in events
    ]


async def _assistant_failures(client: Client, state: RunState) -> list[str]:
    for part in state.parts[:50]:
        where = path("tekton.dev/v1", "taskruns", part.namespace, part.name)
        obj = await peek(client, where) if part.kind == TASK_RUN and part.steered else None
        if obj and "more than one PersistentVolumeClaim" in str((obj.get("status") or {}).get("conditions")):
            return [
                f"Task {part.pipeline_task} failed because it mounts several claims, which the {ASSISTANT} refuses in "
                "the mode workspaces, even where Moorage has taken over. Use subPaths of one claim, or set Tekton's "
                "flag coschedule to pipelineruns, or to disabled with Moorage installed."
            ]
    return []


async def findings_of(client: Client, snapshot: Snapshot, state: RunState) -> list[Finding]:
    """Why a run that is in flight waits."""
    findings: list[Finding] = []
    seen: set[object] = set()
    for pod in sorted(state.pods, key=lambda pod: (pod.created, pod.name)):
        group = snapshot.group_of(pod) if pod.gated and not pod.other_gates else None
        key = group.id if group else (snapshot.task_name(pod), pod.node)
        if key not in seen and not pod.deleting:
            seen.add(key)
            if finding := await _finding(client, snapshot, state, pod, group):
                findings.append(finding)
    for part in state.parts:
        if part.over_quota:
            task = part.pipeline_task or part.name
            fix = f"Wait for other pods to end, or raise the quota. See: kubectl -n {part.namespace} describe quota"
            findings.append(Finding([task], "OverQuota", f"A ResourceQuota has no room for task {task}.", [fix]))
    if not findings and (told := run_status(snapshot, state)).reason:
        findings.append(Finding([], told.reason, told.message))
    return findings


async def _finding(
    client: Client, snapshot: Snapshot, state: RunState, pod: Pod, group: GroupState | None
) -> Finding | None:
    task = snapshot.task_name(pod)
    if pod.node:
        return await _multi_attach(client, snapshot, pod)
    if pod.other_gates:
        obj = await peek(client, path("v1", "pods", pod.namespace, pod.name)) or {"spec": {}}
        gates = [gate["name"] for gate in obj["spec"].get("schedulingGates") or () if gate["name"] != names.GATE]
        cause = f"Task {task} has the {listing('scheduling gate', gates or ['of another controller'])}."
        return Finding([task], "OtherGate", cause, ["Ask whatever set it, such as Kueue, why the pod is not admitted."])
    if pod.gated:
        return _gated(snapshot, state, pod, group)
    if pod.steered:
        return await steered_finding(client, snapshot, pod)
    want = replace(Want.of(snapshot, pod), ties=())
    found = [each for each in verdicts(snapshot, want) if snapshot.cluster.bound_for(pod) in ("", each.node)]
    where = f"on node {snapshot.cluster.bound_for(pod) or pod.pinned}" if pod.pinned else "on any node"
    cause = f"Task {task} needs {size_of(want)}, and the scheduler has not placed it {where}."
    fixes = _claim_fixes(snapshot, pod) or fixes_for(want, found)
    if snapshot.site.leadership.gone and any(
        snapshot.cluster.node_state(node).holds for node in having(found, Reason.BUSY)
    ):
        cause += " Moorage holds room there, and no controller is running to give it to the task."
        return Finding([task], CONTROLLER_DOWN, cause, list(_REVIVE), found, scheduler_said(pod))
    return Finding([task], "Unschedulable" if pod.refused else "Placing", cause, fixes, found, scheduler_said(pod))


def _claim_fixes(snapshot: Snapshot, pod: Pod) -> list[str]:
    if snapshot.denied:
        return []
    return [f"Claim {name} {why}." for name in pod.claims if (why := unusable(snapshot.cluster, (pod.namespace, name)))]


async def _multi_attach(client: Client, snapshot: Snapshot, pod: Pod) -> Finding | None:
    """The scheduler binds a pod whose claim is attached to another node, and it then waits in ContainerCreating."""
    for claim in snapshot.ties(pod):
        users = (user for user in snapshot.cluster.claim_users[pod.namespace, claim] if user.node not in ("", pod.node))
        if user := next(users, None):
            obj = await peek(client, path("v1", "pods", pod.namespace, pod.name))
            if obj and obj["status"].get("phase") == "Pending":
                task = snapshot.task_name(pod)
                cause = (
                    f"Task {task} is on node {pod.node}, but its claim {claim} attaches to one node at a time, and "
                    f"pod {user.name} has it on node {user.node}."
                )
                fixes = ["Let that pod end, or give each run a claim of its own."]
                if user.role is Role.ANCHOR:
                    cause += " That is Moorage's anchor, and the task's pod was made while Moorage was down."
                    fixes = list(_REVIVE)
                return Finding([task], "MultiAttach", cause, fixes)
    return None


def _gated(snapshot: Snapshot, state: RunState, pod: Pod, group: GroupState | None) -> Finding:
    told = run_status(snapshot, state)
    tasks = list(dict.fromkeys(map(snapshot.task_name, group.waiting if group and group.waiting else [pod])))
    finding = Finding(tasks, told.reason, told.message)
    if told.reason == CONTROLLER_DOWN:
        finding.cause = f"Moorage has gated {listing('task', tasks)}, and no controller leads to lift the gate."
        finding.fixes = list(_REVIVE)
        return finding
    want, placement = Want.of(snapshot, pod), snapshot.ledger.placements.get(group.id) if group else None
    if group and group.waiting and placement is None and not snapshot.denied:
        want = _ask_as_the_controller(snapshot, group, finding)
    if unusable_claims := _claim_fixes(snapshot, pod):
        finding.fixes = [fix for fix in unusable_claims if fix != finding.cause]
        return finding
    finding.nodes = verdicts(snapshot, want)
    if placement and finding.reason != "Moving":
        finding.nodes = [each for each in finding.nodes if each.node == placement.node]
    if group:
        finding.nodes = [_isolated(snapshot, group, each) for each in finding.nodes]
    finding.fixes = fixes_for(want, finding.nodes)
    return finding


def _ask_as_the_controller(snapshot: Snapshot, group: GroupState, finding: Finding) -> Want:
    """What the group asks of a node. Until the controller has said why it waits, its reasoning is repeated here."""
    growing = finding.reason == "WaitingForAutoscaler"
    request = request_of(snapshot.view, group, group.waiting, make_do=not growing)
    if finding.reason == "Placing" and not request.viable:
        wait = diagnose(snapshot.view, group, request)
        finding.reason, finding.cause = wait.reason.value, wait.message
    claims = tuple(sorted({claim.name for task in request.tasks for claim in task.claims}))
    return Want(group.run.namespace, request.size, request.needs.constraints, claims, tuple(request.claims))


def _isolated(snapshot: Snapshot, group: GroupState, found: Verdict) -> Verdict:
    if found.reason is Reason.NONE and snapshot.ledger.isolation_bars(group, found.node):
        return Verdict(found.node, Reason.BUSY, "has another isolated run")
    return found
