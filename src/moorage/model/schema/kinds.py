"""What the API server demands of the Kubernetes objects in a user's files, as far as Moorage reads them.

The types of `core` also read what a cluster holds, where a `$(variable)` may stand for a word. These are stricter.
"""

# ruff: noqa: RUF012 - msgspec gives each value a default of its own

import re
from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from moorage.model.constraints import REQUIRED
from moorage.model.errors import Manifest
from moorage.model.schema import core
from moorage.model.schema.checker import FieldError, Path
from moorage.model.schema.core import (
    AccessMode,
    Effect,
    Operator,
    Overhead,
    Part,
    Quantities,
    Requirements,
    check_quantities,
)

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_OPERATORS = get_args(Operator)
_NOT_EMPTY = Meta(min_length=1)

Text = Annotated[str, _NOT_EMPTY]


class Metadata(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Manifest] = []

    def __post_init__(self) -> None:
        in_name = "lower-case letters, digits, `-` and `.`"
        _check_name("name", self.name, _SUBDOMAIN, 253, in_name)
        # The API server adds characters to it, so it may end in `-`.
        _check_name("generateName", self.generate_name, rf"{_SUBDOMAIN}(?:-+|\.)?", 253, in_name)
        _check_name("namespace", self.namespace, _LABEL, 63, "lower-case letters, digits and `-`")


def _check_name(key: str, name: str, pattern: str, length: int, allowed: str) -> None:
    if name and not (len(name) <= length and re.fullmatch(pattern, name)):
        remedy = f"Use at most {length} {allowed}, and start and end with a letter or digit."
        raise FieldError((key,), f"metadata.{key} is not a valid name. {remedy}")


class Object(Part):
    """Of any kind."""

    metadata: Metadata


class Taint(Part):
    key: Text
    effect: Effect
    value: str = ""


class NodeSpec(Part):
    unschedulable: bool = False
    taints: list[Taint] = []


class Condition(Part):
    type: str = ""
    status: str = ""


class NodeStatus(Part):
    allocatable: Quantities = {}
    capacity: Quantities = {}
    conditions: list[Condition] = []

    def __post_init__(self) -> None:
        check_quantities("allocatable", self.allocatable)
        check_quantities("capacity", self.capacity)


class Node(Object):
    spec: NodeSpec | None = None
    status: NodeStatus = field(default_factory=NodeStatus)

    def __post_init__(self) -> None:
        if not (self.status.allocatable or self.status.capacity):
            raise FieldError(("status",), "it has no size. Add status.allocatable, such as {cpu: 8, memory: 16Gi}.")


def _check_selector(path: Path, selector: core.NodeSelector | None) -> None:
    if selector is None:
        return
    if not selector.node_selector_terms:
        raise FieldError(path, "the node affinity has no nodeSelectorTerms. Add one, or remove the affinity.")
    for i, term in enumerate(selector.node_selector_terms):
        for key, expressions in (("matchExpressions", term.match_expressions), ("matchFields", term.match_fields)):
            for j, expression in enumerate(expressions):
                if not expression.key or expression.operator not in _OPERATORS:
                    problem = f"the node affinity needs a key, and one of the operators {', '.join(_OPERATORS)}."
                    raise FieldError((*path, "nodeSelectorTerms", i, key, j), problem)


class Toleration(core.Toleration):
    operator: Literal["", "Equal", "Exists"] = ""
    effect: Literal["", Effect] = ""


class Container(Part):
    name: Text
    resources: Requirements | None = None
    restart_policy: str = ""
    command: list[str] = []
    args: list[str] = []


class ClaimSource(Part):
    claim_name: Text


class PodVolume(Part):
    name: Text
    persistent_volume_claim: ClaimSource | None = None


class Gate(Part):
    name: Text


class PodSpec(Part):
    containers: Annotated[list[Container], _NOT_EMPTY]
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: core.Affinity | None = None
    tolerations: list[Toleration] = []
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    service_account_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: list[Gate] = []
    volumes: list[PodVolume] = []

    def __post_init__(self) -> None:
        check_quantities("overhead", self.overhead)
        if self.affinity and self.affinity.node_affinity:
            required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution
            _check_selector(("affinity", "nodeAffinity", REQUIRED), required)


class Pod(Object):
    spec: PodSpec


class Limit(core.Limit, kw_only=True):
    type: Literal["Container", "Pod", "PersistentVolumeClaim", "openshift.io/Image", "openshift.io/ImageStream"]


class LimitRangeSpec(Part):
    limits: list[Limit] = []


class LimitRange(Object):
    spec: LimitRangeSpec


class Scope(Part):
    scope_name: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []


class ScopeSelector(Part):
    match_expressions: list[Scope] = []


class QuotaSpec(Part):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: ScopeSelector | None = None

    def __post_init__(self) -> None:
        check_quantities("hard", self.hard)


class ResourceQuota(Object):
    spec: QuotaSpec


class StorageSpec(Part):
    """What a claim and a volume have in common."""

    access_modes: Annotated[list[AccessMode], _NOT_EMPTY]
    storage_class_name: str = ""


class ClaimSpec(StorageSpec):
    resources: Requirements | None = None
    volume_name: str = ""


class PersistentVolumeClaim(Object):
    spec: ClaimSpec


class ClaimRef(Part):
    name: str = ""
    namespace: str = ""


class VolumeAffinity(Part):
    required: core.NodeSelector | None = None

    def __post_init__(self) -> None:
        _check_selector(("required",), self.required)


class CSISource(Part):
    driver: Text


class VolumeSpec(StorageSpec):
    csi: CSISource | None = None
    capacity: Quantities = {}
    claim_ref: ClaimRef | None = None
    node_affinity: VolumeAffinity | None = None

    def __post_init__(self) -> None:
        check_quantities("capacity", self.capacity)


class PersistentVolume(Object):
    spec: VolumeSpec


class TopologyLabel(Part):
    key: Text
    values: Annotated[list[str], _NOT_EMPTY]


class Topology(Part):
    match_label_expressions: list[TopologyLabel] = []


class StorageClass(Object):
    provisioner: Text
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: list[Topology] = []


class Scheduling(Part):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Object):
    overhead: Overhead | None = None
    scheduling: Scheduling | None = None


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"


class VolumeLimit(Part):
    count: Annotated[int, Meta(ge=0)] | None = None


class Driver(Part):
    name: Text
    allocatable: VolumeLimit | None = None


class CSINodeSpec(Part):
    drivers: list[Driver] = []


class CSINode(Object):
    spec: CSINodeSpec | None = None


class PoolRequirement(Part):
    key: Text
    operator: Literal[Operator, "Gte", "Lte"]
    values: list[str] = []


class PoolNodeSpec(Part):
    requirements: list[PoolRequirement] = []
    taints: list[Taint] = []


class PoolNodeMetadata(Part):
    labels: dict[str, str] = {}


class PoolNode(Part):
    metadata: PoolNodeMetadata | None = None
    spec: PoolNodeSpec | None = None


class NodePoolSpec(Part):
    template: PoolNode
    limits: Quantities = {}

    def __post_init__(self) -> None:
        check_quantities("limits", self.limits)


class NodePool(Object):
    spec: NodePoolSpec


class ConfigMap(Object):
    data: dict[str, str] = {}


_TYPES = {kind.__name__: kind for kind in Object.__subclasses__()}


def type_of(kind: str) -> type[Object]:
    """Of another kind only the metadata is checked here."""
    return _TYPES.get(kind, Object)
