"""Turns manifests as users write them into what a cluster would store, which is what the controller's decoders read."""

from collections.abc import Iterable

import msgspec

from moorage.model.errors import Manifest
from moorage.model.schema.checker import without_nulls
from moorage.model.schema.core import LimitRange
from moorage.offline.forecast.pod_defaults import fill_resources, fill_runtime
from moorage.tekton.limits import Limits, limits_of

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_BOUND = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_KINDS = (
    "Pod",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StorageClass",
    "PriorityClass",
    "ResourceQuota",
    "LimitRange",
    "RuntimeClass",
    "CSINode",
    "NodePool",
)


class Stored:
    """Fills in the API server's defaults, and binds claims to the volumes that are named for them."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        self._objects: dict[str, list[Manifest]] = {kind: [] for kind in _KINDS}
        for obj in objects:
            if obj["kind"] in _KINDS:
                self._objects[obj["kind"]].append(_with_identity(without_nulls(obj)))
        self.storage_classes = self._objects["StorageClass"]
        self.csi_nodes = self._objects["CSINode"]
        self.node_pools = self._objects["NodePool"]
        self.quotas = self._objects["ResourceQuota"]
        self.volumes = self._objects["PersistentVolume"]
        self._volume_names = {_name(volume) for volume in self.volumes}
        self._default_class = next((_name(kind) for kind in self.storage_classes if _is_default(kind)), "")
        self.claims = self._bind(self._objects["PersistentVolumeClaim"])
        self._limits = _limits_by_namespace(self._objects["LimitRange"])
        self.pods = [self._pod(pod) for pod in self._objects["Pod"]]

    def priority_class(self, name: str) -> Manifest:
        """With no name, the cluster's default. Empty where there is no such class."""
        classes = self._objects["PriorityClass"]
        return next((each for each in classes if (_name(each) == name if name else each.get("globalDefault"))), {})

    def claim_from(self, template: Manifest, namespace: str, name: str) -> Manifest:
        written = (template.get("metadata") or {}).get("annotations") or {}
        annotations = {key: str(value) for key, value in written.items() if value}
        meta = {"name": name, "namespace": namespace, "annotations": annotations}
        claim = {"metadata": meta, "spec": template.get("spec") or {}}
        return self._claim(_with_identity(without_nulls(claim)))

    def _bind(self, claims: list[Manifest]) -> list[Manifest]:
        """Either side can name the other. A volume's word is enough even where its claim is not given."""
        by_key = {(claim["metadata"]["namespace"], _name(claim)): claim for claim in claims}
        named = {claim["spec"].get("volumeName"): key for key, claim in by_key.items()}
        for volume in self.volumes:
            if key := named.get(_name(volume)):
                volume["spec"]["claimRef"] = {"namespace": key[0], "name": key[1]}
            elif reference := volume["spec"].get("claimRef"):
                key = reference.get("namespace", "default"), reference.get("name", "")
                absent = _with_identity({"metadata": {"namespace": key[0], "name": key[1]}, "spec": {}})
                spec = by_key.setdefault(key, absent)["spec"]
                spec["volumeName"] = spec.get("volumeName") or _name(volume)
        return [self._claim(claim) for claim in by_key.values()]

    def _claim(self, claim: Manifest) -> Manifest:
        spec, annotations = claim["spec"], claim["metadata"].setdefault("annotations", {})
        spec.setdefault("storageClassName", self._default_class)
        if spec.get("volumeName") in self._volume_names:
            annotations[_BOUND] = "yes"
        elif spec.get("volumeName"):
            # Its volume is not given, so only its class tells where it can be. The node that it was made for does not.
            annotations.pop(_BOUND, None)
            annotations.pop(_SELECTED_NODE, None)
        return claim

    def _pod(self, pod: Manifest) -> Manifest:
        spec = pod["spec"]
        spec.setdefault("priority", self.priority_class(spec.get("priorityClassName", "")).get("value", 0))
        # A pod that a cluster has printed was admitted under the rules of its day.
        is_new = "creationTimestamp" not in pod["metadata"]
        fill_resources(spec, self._limits.get(pod["metadata"]["namespace"], ()) if is_new else ())
        for runtime_class in self._objects["RuntimeClass"] if is_new else ():
            if _name(runtime_class) == spec.get("runtimeClassName"):
                fill_runtime(spec, runtime_class)
        return pod


def _limits_by_namespace(limit_ranges: Iterable[Manifest]) -> dict[str, list[Limits]]:
    found: dict[str, list[LimitRange]] = {}
    for obj in limit_ranges:
        found.setdefault(obj["metadata"]["namespace"], []).append(msgspec.convert(obj, LimitRange))
    return {namespace: limits_of(each) for namespace, each in found.items()}


def _with_identity(obj: Manifest) -> Manifest:
    meta = obj["metadata"]
    meta.setdefault("namespace", "default")
    meta["uid"] = f"{meta['namespace']}/{meta['name']}"
    return obj


def _name(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def _is_default(storage_class: Manifest) -> bool:
    return bool(storage_class["metadata"].get("annotations", {}).get(_DEFAULT_CLASS) == "true")
