"""Reads Kubernetes' other objects into `model` values."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from moorage.kube.cache import Identity
from moorage.kube.decoding import Decode, Json, as_manifest
from moorage.model import names
from moorage.model.autoscaling import CLUSTER_AUTOSCALER, KARPENTER, Autoscaler, Verdict
from moorage.model.errors import Manifest
from moorage.model.nodes import DeviceClass, Node
from moorage.model.quantity import parse_quantity
from moorage.model.resources import NOTHING, PODS, Resources
from moorage.model.selectors import ANYWHERE, NOWHERE, ZONE, Requirement, Selector
from moorage.model.storage import Capacity, StorageClass, Volume, VolumeClaim, clone_source
from moorage.model.tasks import Access, Mode
from moorage.model.tenants import LimitRange, Namespace, Quota
from moorage.model.times import parse_time

T = TypeVar("T")

CLAIM_PROTECTION = "kubernetes.io/pvc-protection"
_BYTES_AND_CORES = ("cpu", "memory", "ephemeral-storage")


def decoder(read: Callable[[Manifest], T]) -> Decode[T]:
    def decode(raw: Json) -> tuple[Identity, T]:
        identity, obj = as_manifest(raw)
        return identity, read(obj)

    return decode


class _NodeMeta(Struct, rename="camel"):
    uid: str
    name: str
    resource_version: str
    creation_timestamp: str | None = None
    labels: dict[str, str] = {}


class _NodeCondition(Struct):
    type: str
    status: str


class _NodeStatus(Struct):
    allocatable: dict[str, str] = {}
    conditions: list[_NodeCondition] = []


class _Node(Struct):
    metadata: _NodeMeta
    spec: dict[str, Any] = {}
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


_node = msgspec.json.Decoder(_Node).decode


def decode_node(raw: Json) -> tuple[Identity, Node]:
    """Skips the list of images, which is most of a node."""
    node = _node(raw)
    identity = Identity(node.metadata.uid, int(node.metadata.resource_version))
    created = parse_time(node.metadata.creation_timestamp)
    return identity, msgspec.structs.replace(Node.from_manifest(msgspec.to_builtins(node)), created=created)


def read_device_class(obj: Manifest) -> DeviceClass:
    named = (obj.get("spec") or {}).get("extendedResourceName")
    return DeviceClass((f"deviceclass.resource.kubernetes.io/{obj['metadata']['name']}", *filter(None, [named])))


def controller_of(obj: Manifest) -> str:
    return next((o["uid"] for o in obj["metadata"].get("ownerReferences") or () if o.get("controller")), "")


def read_claim(obj: Manifest) -> VolumeClaim:
    meta, spec = obj["metadata"], obj["spec"]
    notes = meta.get("annotations") or {}
    return VolumeClaim(
        meta["uid"],
        meta["namespace"],
        meta["name"],
        Access.of(spec.get("accessModes") or ()),
        notes.get("volume.beta.kubernetes.io/storage-class") or spec.get("storageClassName") or "",
        # The scheduler goes by this annotation, which is written before the claim's phase is.
        spec.get("volumeName", "") if "pv.kubernetes.io/bind-completed" in notes else "",
        notes.get("volume.kubernetes.io/selected-node", ""),
        controller_of(obj),
        "deletionTimestamp" in meta,
        CLAIM_PROTECTION in (meta.get("finalizers") or ()),
        parse_quantity(((spec.get("resources") or {}).get("requests") or {}).get("storage", 0)),
        notes.get(names.GOES_WITH, ""),
        spec.get("volumeMode") == "Block",
        clone_source(spec.get("dataSourceRef") or spec.get("dataSource"), meta["namespace"]),
    )


def read_volume(obj: Manifest) -> Volume:
    meta, spec = obj["metadata"], obj["spec"]
    topology = Selector.from_node_selector((spec.get("nodeAffinity") or {}).get("required"))
    if topology == ANYWHERE and (zones := (meta.get("labels") or {}).get(ZONE)):
        # Volumes from before node affinity have their zones in a label. The scheduler lets nodes with no zone pass.
        within = Requirement(ZONE, "In", tuple(sorted(zones.split("__"))))
        topology = Selector.any_of([[within], [Requirement(ZONE, "DoesNotExist")]])
    size, taken = parse_quantity((spec.get("capacity") or {}).get("storage", 0)), spec.get("claimRef")
    # A released volume still names its last claim, and a new claim of that name does not get it.
    released = (obj.get("status") or {}).get("phase") in ("Released", "Failed")
    claim = (taken.get("namespace", ""), taken.get("name", "")) if taken and not released else None
    kind, block = spec.get("storageClassName", ""), spec.get("volumeMode") == "Block"
    return Volume(meta["name"], topology, kind, "claimRef" not in spec, size, claim, block, "hostPath" in spec)


def read_storage_class(obj: Manifest) -> StorageClass:
    terms = [
        [Requirement(e["key"], "In", tuple(sorted(e["values"]))) for e in term.get("matchLabelExpressions") or ()]
        for term in obj.get("allowedTopologies") or ()
    ]
    return StorageClass(
        obj["metadata"]["name"],
        obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        obj.get("provisioner") != "kubernetes.io/no-provisioner",
        Selector.any_of(terms) if terms else ANYWHERE,
        (obj["metadata"].get("annotations") or {}).get("storageclass.kubernetes.io/is-default-class") == "true",
    )


def read_capacity(obj: Manifest) -> Capacity:
    where = NOWHERE if obj.get("nodeTopology") is None else Selector.from_label_selector(obj["nodeTopology"])
    largest = parse_quantity(obj.get("maximumVolumeSize") or obj.get("capacity") or 0)
    return Capacity(obj["metadata"]["uid"], obj["storageClassName"], where, largest)


def read_assistant_mode(feature_flags: Manifest, tekton_version: str = "") -> Mode:
    """Before v1.0, `disable-affinity-assistant` turns the mode `workspaces` off. Later versions ignore that key.

    Where the version is not known, a flag that came with v1.3 shows that the key is a leftover.
    """
    data = feature_flags.get("data") or {}
    value = data.get("coschedule", "").lower()
    mode = Mode(value) if value in tuple(Mode) else Mode.WORKSPACES
    major = re.match(r"v?(\d+)\.", tekton_version)
    reads_old_key = major[1] == "0" if major else "enable-wait-exponential-backoff" not in data
    # These are the spellings of Go's ParseBool.
    is_off = reads_old_key and data.get("disable-affinity-assistant") in ("1", "t", "T", "true", "True", "TRUE")
    return Mode.DISABLED if is_off and mode is Mode.WORKSPACES else mode


def read_namespace(obj: Manifest) -> Namespace:
    return Namespace(obj["metadata"]["name"], obj["metadata"].get("labels") or {})


def read_quota(obj: Manifest) -> Quota:
    meta, spec = obj["metadata"], obj.get("spec") or {}
    counted = (obj.get("status") or {}).get("used") or {}
    hard: dict[str, int] = {}
    spelling: dict[str, str] = {}
    for key, quantity in (spec.get("hard") or {}).items():
        name, amount = _pod_resource(key), parse_quantity(quantity)
        # `cpu` and `requests.cpu` cap the same thing, so the lower counts.
        if name and amount <= hard.get(name, amount):
            hard[name], spelling[name] = amount, key
    used = Resources({name: parse_quantity(counted.get(key, 0)) for name, key in spelling.items()})
    scopes = [Requirement(scope, "Exists") for scope in spec.get("scopes") or ()]
    for term in (spec.get("scopeSelector") or {}).get("matchExpressions") or ():
        scopes.append(Requirement(term["scopeName"], term["operator"], tuple(term.get("values") or ())))
    return Quota(meta["namespace"], meta["name"], hard, used, tuple(scopes), spelling)


def _pod_resource(key: str) -> str | None:
    if key in (PODS, "count/pods"):
        return PODS
    if key in _BYTES_AND_CORES or key.startswith(("limits.", "hugepages-")):
        return key
    return key.removeprefix("requests.") if key.startswith("requests.") and key != "requests.storage" else None


def read_limit_range(obj: Manifest) -> LimitRange:
    least, most, ratio, defaulted = NOTHING, dict[str, int](), dict[str, int](), set[str]()
    for item in (obj.get("spec") or {}).get("limits") or ():
        if item.get("type") in ("Container", "Pod"):
            least |= Resources.parse(item.get("min"))
            for bounds, field in ((most, "max"), (ratio, "maxLimitRequestRatio")):
                for name, amount in Resources.parse(item.get(field)).items():
                    bounds[name] = min(amount, bounds.get(name, amount))
            defaulted.update(*(item.get(field) or () for field in ("default", "defaultRequest", "max")))
    return LimitRange(obj["metadata"]["namespace"], obj["metadata"]["name"], least, most, ratio, frozenset(defaulted))


def read_verdict(event: Manifest) -> Verdict | None:
    """What Cluster Autoscaler or Karpenter says in an Event on a pod. The scheduler also says `FailedScheduling`."""
    reason = event.get("reason")
    source = event.get("reportingComponent") or (event.get("source") or {}).get("component") or ""
    if reason in ("TriggeredScaleUp", "NotTriggerScaleUp"):
        adds_node = reason == "TriggeredScaleUp"
    elif "karpenter" in source and reason in ("Nominated", "FailedScheduling"):
        adds_node = reason == "Nominated"
    else:
        return None
    last = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
    named = re.search(r" node/(\S+)", event.get("message", "")) if reason == "Nominated" else None
    return Verdict(event["involvedObject"].get("uid", ""), adds_node, parse_time(last), named[1] if named else "")


def read_autoscaler_status(config_map: Manifest) -> Autoscaler:
    """Cluster Autoscaler has written its status as text, and writes it as YAML since 1.30."""
    status = (config_map.get("data") or {}).get("status", "")
    return Autoscaler(CLUSTER_AUTOSCALER, bool(re.search(r"(?i)scaleUp:\s+(status:\s+)?InProgress", status)))


def read_node_claim(claim: Manifest) -> Autoscaler:
    conditions = (claim.get("status") or {}).get("conditions") or ()
    is_up = any((each.get("type"), each.get("status")) == ("Initialized", "True") for each in conditions)
    return Autoscaler(KARPENTER, not (is_up or "deletionTimestamp" in claim["metadata"]))
