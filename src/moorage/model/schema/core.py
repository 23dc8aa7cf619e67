"""The fields of Kubernetes' own objects that bear on a run's pods."""

from typing import Any, Literal

from msgspec import Struct, field

from moorage.model.errors import Manifest
from moorage.model.quantity import QuantityError, parse_quantity
from moorage.model.schema.checker import FieldError

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
AccessMode = Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]
Quantities = dict[str, Any]
Amounts = dict[str, int]
"""Thousandths by resource. Unlike in `Resources` a zero is kept, as it stops the API server's defaults."""


class Part(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class _Parsed(dict[Any, int]):
    """Quantities that are known to be good. A plain look-up is several times as fast as a cached call."""

    def __missing__(self, quantity: Any) -> int:
        if (amount := parse_quantity(quantity)) < 0:
            raise QuantityError(f"{quantity} is negative. Write a quantity of 0 or more.")
        # Only text is kept, as true would be taken for 1.
        if isinstance(quantity, str) and len(self) < 4096:
            self[quantity] = amount
        return amount


_PARSED = _Parsed()


def amounts(quantities: Quantities) -> Amounts:
    parsed = quantities.copy()
    for name in quantities:
        parsed[name] = _PARSED[quantities[name]]
    return parsed


def check_quantities(name: str, quantities: Quantities) -> None:
    for resource in quantities:
        try:
            _PARSED[quantities[resource]]
        except QuantityError as error:
            raise FieldError((name, resource), f"{resource} {error}") from None
        except TypeError:
            raise FieldError((name, resource), f"{resource} is not a quantity. Write one such as 2 or 20Gi.") from None


class Meta(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, Any] = {}
    annotations: dict[str, Any] = {}


class Requirements(Part):
    requests: Quantities = {}
    limits: Quantities = {}

    def __post_init__(self) -> None:
        check_quantities("requests", self.requests)
        if self.limits:
            check_quantities("limits", self.limits)


class ClaimSource(Part):
    claim_name: str
    read_only: bool = False


class VolumeSource(Part):
    """The sources that a workspace can have."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    empty_dir: Manifest | None = None
    config_map: Manifest | None = None
    secret: Manifest | None = None
    projected: Manifest | None = None
    csi: Manifest | None = None


class Volume(VolumeSource):
    ephemeral: Manifest | None = None
    host_path: Manifest | None = None
    nfs: Manifest | None = None
    downward_api: Manifest | None = field(name="downwardAPI", default=None)


class ClaimSpec(Part):
    access_modes: list[str] = []
    resources: Requirements | None = None
    storage_class_name: str | None = None
    volume_name: str = ""
    volume_mode: str = ""
    data_source: Manifest | None = None
    data_source_ref: Manifest | None = None
    selector: Manifest | None = None


class VolumeClaim(Part):
    metadata: Meta = field(default_factory=Meta)
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class Expression(Part):
    key: str
    operator: str
    values: list[str] = []


class Term(Part):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class NodeSelector(Part):
    node_selector_terms: list[Term] = []


class NodeAffinity(Part):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[Manifest] = []


class Affinity(Part):
    node_affinity: NodeAffinity | None = None
    pod_affinity: Manifest | None = None
    pod_anti_affinity: Manifest | None = None


class Toleration(Part):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class PodTemplate(Part):
    """None stands for a field that is not set, which is what a merge fills."""

    node_selector: dict[str, str] | None = None
    tolerations: list[Toleration] | None = None
    affinity: Affinity | None = None
    volumes: list[Volume] | None = None
    runtime_class_name: str | None = None
    priority_class_name: str | None = None
    scheduler_name: str | None = None
    security_context: Manifest | None = None
    topology_spread_constraints: list[Manifest] | None = None
    automount_service_account_token: bool | None = None
    image_pull_secrets: list[Manifest] | None = None
    host_network: bool | None = None
    host_users: bool | None = None


class Limit(Part):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}

    def __post_init__(self) -> None:
        for name, spelled in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            if name != "type":
                check_quantities(spelled, getattr(self, name))


class LimitRangeSpec(Part):
    limits: list[Limit] = []


class LimitRange(Part):
    metadata: Meta = field(default_factory=Meta)
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class Overhead(Part):
    pod_fixed: Quantities = {}

    def __post_init__(self) -> None:
        check_quantities("podFixed", self.pod_fixed)


class Scheduling(Part):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Part):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)


class ConfigMap(Part):
    data: dict[str, Any] = {}
