"""Reads a pod from JSON. This runs for every pod event in the cluster, so it decodes only what it needs."""

import re
import sys
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from moorage.kube.cache import Identity
from moorage.kube.decoding import Json
from moorage.model import assistant, names
from moorage.model.constraints import Constraints, host_ports
from moorage.model.pods import Phase, Pod, Role
from moorage.model.quantity import QuantityError, parse_quantity
from moorage.model.resources import NOTHING, SLOT, Resources, scheduled_requests
from moorage.model.selectors import HOSTNAME
from moorage.model.sizes import MI, Death, Shortage, Steps
from moorage.model.times import parse_time

_ABSENT = Raw(b"null")
_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}
_WAS_USING = re.compile(r"was using (\d{1,20}(?:[KMGT]i|[kMGT])?),")
_OWN_ROLES = {role.value: role for role in (Role.SCOUT, Role.HOLD, Role.PROBE)}


class _Part(Struct, rename="camel", gc=False):
    pass


class _Owner(_Part):
    api_version: str = ""
    kind: str = ""
    uid: str = ""
    controller: bool = False


class _Labels(Struct, gc=False):
    role: str = field(name=names.ROLE, default="")
    component: str = field(name=assistant.COMPONENT, default="")


class _Meta(_Part):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = "0"
    labels: Raw = _ABSENT
    owner_references: tuple[_Owner, ...] = ()


class _Requests(_Part):
    requests: Raw = _ABSENT
    limits: Raw = _ABSENT


class _Container(_Part):
    name: str = ""
    resources: _Requests | None = None
    ports: Raw = _ABSENT
    restart_policy: str = ""


class _ClaimSource(_Part):
    claim_name: str


class _Volume(_Part):
    persistent_volume_claim: _ClaimSource | None = None


class _Gate(_Part):
    name: str


class _Spec(_Part):
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    overhead: Raw = _ABSENT
    resources: _Requests | None = None
    volumes: tuple[_Volume, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()


class _Status(_Part):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: Raw = _ABSENT


class _Pod(_Part):
    metadata: _Meta
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class _Condition(_Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class _DetailMeta(_Part):
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Placement(_Part):
    node_selector: dict[str, str] = {}
    affinity: Raw = _ABSENT
    tolerations: Raw = _ABSENT
    topology_spread_constraints: Raw = _ABSENT
    priority_class_name: str = ""
    scheduler_name: str = ""
    preemption_policy: str = ""
    service_account_name: str = ""


class _Exit(_Part):
    exit_code: int = 0
    reason: str = ""
    finished_at: str | None = None


class _State(_Part):
    terminated: _Exit | None = None


class _ContainerStatus(_Part):
    name: str = ""
    state: _State = field(default_factory=_State)


class _Progress(_Part):
    reason: str = ""
    message: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Detail(_Part):
    metadata: _DetailMeta
    spec: _Placement
    status: _Progress = field(default_factory=_Progress)


_pod = msgspec.json.Decoder(_Pod).decode
_detail = msgspec.json.Decoder(_Detail).decode
_role_label = msgspec.json.Decoder(_Labels | None).decode
_conditions = msgspec.json.Decoder(list[_Condition] | None).decode


def decode_pod(own_namespace: str, raw: Json) -> tuple[Identity, Pod]:
    read = _pod(raw)
    meta, spec, status = read.metadata, read.spec, read.status
    identity = Identity(meta.uid, int(meta.resource_version))
    labels, label = _labels(bytes(meta.labels))
    role, owner = _role_of(meta, spec, label, own_namespace)
    phase = _PHASES.get(status.phase, Phase.LIVE)
    refusal = "" if spec.node_name else _refusal(status.conditions)
    claims = [v.persistent_volume_claim.claim_name for v in spec.volumes if v.persistent_volume_claim]
    pod = Pod(
        meta.uid,
        sys.intern(meta.namespace),
        # Other pods are named only in messages about their claims, and in Events while they are pending.
        meta.name if claims or refusal or role is not Role.OTHER else "",
        _demand_of(spec),
        role,
        sys.intern(spec.node_name),
        "" if spec.node_name else status.nominated_node_name,
        spec.priority,
        phase,
        tuple(dict.fromkeys(claims)) if claims else (),
        refusal,
        labels if phase is Phase.LIVE else b"null",
    )
    if role is not Role.OTHER:
        detailed = _with_detail(pod, identity.version, owner, read, _detail(raw))
        # An assistant that was let go without a pin is Tekton's again.
        is_let_go = role is Role.ASSISTANT and not (detailed.gated or detailed.pinned)
        return identity, msgspec.structs.replace(detailed, role=Role.OTHER) if is_let_go else detailed
    if refusal:
        detail = _detail(raw)
        created = parse_time(detail.metadata.creation_timestamp)
        constraints = _constraints_of(spec, detail.spec)
        return identity, msgspec.structs.replace(
            pod, version=identity.version, created=created, constraints=constraints
        )
    if spec.scheduling_gates:
        pod = msgspec.structs.replace(pod, other_gates=True)
    if (ports := _ports_of(spec)) or spec.priority:
        return identity, msgspec.structs.replace(pod, constraints=_only(ports, spec.priority_class_name))
    return identity, pod


@lru_cache(maxsize=8192)
def _labels(raw: bytes) -> tuple[bytes, str]:
    """One copy for the pods of a workload, and Moorage's label."""
    read = _role_label(raw)
    if read and read.role == Role.ASSISTANT and read.component != assistant.NAME:
        return raw, ""
    return raw, read.role if read else ""


def _role_of(meta: _Meta, spec: _Spec, label: str, own_namespace: str) -> tuple[Role, str]:
    """Tenants can write any label, so one counts only with a namespace, an owner or a name that they cannot have."""
    for owner in meta.owner_references:
        # Whoever forges these marks only has their own pod follow a run of their own namespace.
        if owner.controller and owner.kind == "StatefulSet" and label == Role.ASSISTANT:
            return Role.ASSISTANT, ""
        if owner.controller and owner.api_version.startswith("tekton.dev/"):
            if label == Role.ANCHOR and _is_anchor_name(meta.name):
                return Role.ANCHOR, owner.uid
            if owner.kind == "TaskRun":
                return Role.TASK, owner.uid
    if spec.scheduling_gates and any(gate.name == names.GATE for gate in spec.scheduling_gates):
        # Its TaskRun was deleted with `--cascade=orphan`. Nobody else would lift the gate.
        return Role.TASK, meta.uid
    return (_OWN_ROLES.get(label, Role.OTHER) if meta.namespace == own_namespace else Role.OTHER), ""


def _is_anchor_name(name: str) -> bool:
    group = name.rpartition("-")[2]
    return name == names.anchor_name(group) and len(group) == 16


def _with_detail(pod: Pod, version: int, owner: str, read: _Pod, detail: _Detail) -> Pod:
    meta, spec, placement, role = detail.metadata, read.spec, detail.spec, pod.role
    notes, gates = meta.annotations, {gate.name for gate in spec.scheduling_gates}
    pinned = ""
    if names.NODE in notes and names.GATE not in gates:
        pinned = placement.node_selector.pop(HOSTNAME, "")
    constraints = _constraints_of(spec, placement)
    is_task = role is Role.TASK
    own = notes if role in (Role.SCOUT, Role.HOLD) else {}
    return msgspec.structs.replace(
        pod,
        # Holds are touched often, and are never written with a precondition.
        version=version if role is Role.TASK and pod.live and not pod.node else 0,
        created=parse_time(meta.creation_timestamp),
        started=_scheduled_at(read.status.conditions) if role is Role.TASK and pod.node else 0,
        deleting=meta.deletion_timestamp is not None,
        steps=_steps(detail.status) if role is Role.TASK and pod.live else Phase.LIVE,
        owner=owner,
        gated=names.GATE in gates,
        other_gates=bool(gates - {names.GATE}),
        steered=bool(notes.get(names.ASSISTANT)),
        pinned=pinned,
        constraints=constraints,
        preempts=placement.preemption_policy != "Never",
        service_account=sys.intern(placement.service_account_name),
        added=_added(pod, spec),
        limit=_limit(notes[names.LIMIT]) if names.LIMIT in notes else None,
        group=_group_of(pod, meta),
        shape=own.get(names.SHAPE, ""),
        held_node=own.get(names.NODE, ""),
        serves=meta.labels.get(names.PIPELINE_RUN, "") if role is Role.ASSISTANT else own.get(names.SERVES, ""),
        lone=is_task and names.LONE in notes,
        memory_limit=_memory_limit(spec) if is_task else 0,
        shortage=_shortage(spec, detail.status) if is_task else None,
        ended=_ended(detail.status) if is_task else 0,
        step_resources=_step_resources(spec) if is_task else None,
    )


def _group_of(pod: Pod, meta: _DetailMeta) -> str:
    if pod.role is Role.ANCHOR:
        return pod.name.rpartition("-")[2]
    return "" if pod.role is Role.TASK else meta.labels.get(names.GROUP, "")


def _scheduled_at(raw: Raw) -> float:
    scheduled = (each for each in _conditions(raw) or () if each.type == "PodScheduled")
    return next((parse_time(each.last_transition_time) for each in scheduled), 0)


def _steps(status: _Progress) -> Phase:
    """Tekton takes a task to be over once every container whose name starts with `step-` has ended."""
    exits = [each.state.terminated for each in status.container_statuses if each.name.startswith("step-")]
    if not exits or None in exits:
        return Phase.LIVE
    return Phase.FAILED if any(each and each.exit_code for each in exits) else Phase.SUCCEEDED


def _ended(status: _Progress) -> float:
    exits = [each.state.terminated for each in status.container_statuses if each.name.startswith("step-")]
    return 0 if None in exits else max((parse_time(each.finished_at) for each in exits if each), default=0)


def memory_in_eviction(message: str) -> int | None:
    """In Mi, or None where it is no eviction for memory. A kubelet names each container that was over its request."""
    return sum(map(parse_quantity, _WAS_USING.findall(message))) // MI if "low on resource: memory" in message else None


def _shortage(spec: _Spec, status: _Progress) -> Shortage | None:
    if status.reason == Death.EVICTED and (used := memory_in_eviction(status.message)) is not None:
        return Shortage(Death.EVICTED, used)
    exits = ((each.name, each.state.terminated) for each in status.container_statuses)
    killed = {name for name, ended in exits if ended and ended.reason == Death.KILLED}
    limits = [_limit_of(each) for each in spec.containers if each.name in killed]
    return Shortage(Death.KILLED, max(limits)) if limits else None


def _memory_limit(spec: _Spec) -> int:
    """Steps run in turn, and the other containers beside them."""
    limits = [(each.name.startswith("step-"), _limit_of(each)) for each in _lasting(spec)]
    if not all(limit for _, limit in limits):
        return _mebibytes(bytes(spec.resources.limits)) if spec.resources else 0
    steps = [limit for is_step, limit in limits if is_step]
    return max(steps, default=0) + sum(limit for is_step, limit in limits if not is_step)


def _step_resources(spec: _Spec) -> Steps | None:
    steps = [each.resources or _Requests() for each in spec.containers if each.name.startswith("step-")]
    return _summed_steps(tuple((bytes(each.requests), bytes(each.limits)) for each in steps)) if steps else None


@lru_cache(maxsize=1024)
def _summed_steps(steps: tuple[tuple[bytes, bytes], ...]) -> Steps:
    requests = [Resources.parse(msgspec.json.decode(raw)) for raw, _ in steps]
    limits = [Resources.parse(msgspec.json.decode(raw)) for _, raw in steps]
    shared = {name: max(each[name] for each in limits) for name in limits[0] if all(each[name] for each in limits)}
    return Steps(len(steps), Resources.total(requests).to_manifest(), Resources(shared).to_manifest())


def _limit_of(container: _Container) -> int:
    return _mebibytes(bytes(container.resources.limits)) if container.resources else 0


@lru_cache(maxsize=1024)
def _mebibytes(limits: bytes) -> int:
    return Resources.parse(msgspec.json.decode(limits))["memory"] // MI


def _added(pod: Pod, spec: _Spec) -> Resources:
    """Tekton names its containers `step-` and `sidecar-`, and Moorage has only `pause`."""
    if pod.role is Role.TASK:
        added = [each for each in _lasting(spec) if not each.name.startswith(("step-", "sidecar-"))]
        return _demand_of(_Spec(containers=tuple(added))) - SLOT if added else NOTHING
    own = tuple(each for each in spec.containers if each.name == "pause")
    return pod.demand - _demand_of(_Spec(containers=own))


def _lasting(spec: _Spec) -> tuple[_Container, ...]:
    return (*spec.containers, *[each for each in spec.init_containers if each.restart_policy])


def _limit(text: str) -> Resources | None:
    """Tenants can edit the annotation, and lose only their own limit by it."""
    try:
        return Resources.parse(msgspec.json.decode(text, type=dict[str, str]))
    except (msgspec.DecodeError, QuantityError):
        return None


def _ports_of(spec: _Spec) -> tuple[str, ...]:
    """The API server has filled in `hostPort` for a pod on the host's network."""
    listed = [bytes(each.ports) for each in _lasting(spec) if each.ports is not _ABSENT]
    return _host_ports(tuple(listed)) if listed else ()


@lru_cache(maxsize=4096)
def _host_ports(listed: tuple[bytes, ...]) -> tuple[str, ...]:
    return host_ports({"containers": [{"ports": msgspec.json.decode(each)} for each in listed]})


@lru_cache(maxsize=256)
def _only(ports: tuple[str, ...], priority_class: str) -> Constraints:
    return Constraints(priority_class=priority_class, ports=ports)


def _constraints_of(spec: _Spec, placement: _Placement) -> Constraints:
    rules = (placement.affinity, placement.tolerations, placement.topology_spread_constraints)
    return _constraints(
        tuple(sorted(placement.node_selector.items())),
        tuple(map(bytes, rules)),
        placement.priority_class_name,
        placement.scheduler_name,
        _ports_of(spec),
    )


@lru_cache(maxsize=1024)
def _constraints(
    selector: tuple[tuple[str, str], ...],
    rules: tuple[bytes, ...],
    priority_class: str,
    scheduler: str,
    ports: tuple[str, ...],
) -> Constraints:
    fields = ("affinity", "tolerations", "topologySpreadConstraints")
    spec: dict[str, Any] = dict(zip(fields, map(msgspec.json.decode, rules), strict=True))
    spec |= {"nodeSelector": dict(selector), "priorityClassName": priority_class, "schedulerName": scheduler}
    return msgspec.structs.replace(Constraints.from_pod_spec(spec), ports=ports)


def _refusal(raw: Raw) -> str:
    for condition in _conditions(raw) or ():
        if condition.type == "PodScheduled" and condition.status == "False" and condition.reason != "SchedulingGated":
            return condition.message or condition.reason or "no reason was given"
    return ""


def _demand_of(spec: _Spec) -> Resources:
    return _demand(
        tuple([bytes(c.resources.requests) for c in spec.containers if c.resources]),
        tuple([(bytes(c.resources.requests), c.restart_policy) for c in spec.init_containers if c.resources]),
        bytes(spec.overhead),
        bytes(spec.resources.requests) if spec.resources else b"null",
    )


@lru_cache(maxsize=8192)
def _demand(
    containers: tuple[bytes, ...], init: tuple[tuple[bytes, str], ...], overhead: bytes, pod: bytes
) -> Resources:
    """Pods of one workload share the result, which is most of what keeps a large cluster small in memory."""

    def parse(raw: bytes) -> Resources:
        return Resources.parse(msgspec.json.decode(raw))

    summed = scheduled_requests(map(parse, containers), ((parse(raw), policy == "Always") for raw, policy in init))
    # Requests of the pod as a whole replace those of its containers.
    return Resources(dict(summed.items()) | dict(parse(pod).items())) + parse(overhead) + SLOT
