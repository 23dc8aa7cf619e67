"""Turns an object as a cluster printed it into one that another cluster accepts."""

from moorage.model.errors import Manifest
from moorage.model.selectors import HOSTNAME
from moorage.offline.files.kinds import CLUSTER_SCOPED, RUNS

_WRITTEN_BY_USERS = ("name", "namespace", "labels", "annotations")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NODE_STATUS = ("allocatable", "capacity", "conditions")
_KUBELET_MAX_PODS = "110"


def creatable(obj: Manifest) -> Manifest:
    """A copy with no status but a Node's, and nothing that a server sets. It shares its deeper parts with `obj`."""
    kind, copy = obj["kind"], {key: value for key, value in obj.items() if key != "status"}
    if "metadata" not in obj:
        return copy
    meta = copy["metadata"] = {key: obj["metadata"][key] for key in _WRITTEN_BY_USERS if obj["metadata"].get(key)}
    for key in ("labels", "annotations"):
        if key in meta:
            meta[key] = {name: value or "" for name, value in meta[key].items() if name != _LAST_APPLIED}
    if kind in CLUSTER_SCOPED:
        meta.pop("namespace", None)
    if kind == "Node":
        meta["labels"] = {HOSTNAME: meta["name"]} | meta.get("labels", {})
        copy["status"] = _node_status(obj["status"])
    elif kind == "PersistentVolume" and (claim := obj["spec"].get("claimRef")):
        copy["spec"] = obj["spec"] | {"claimRef": {key: claim.get(key) for key in ("name", "namespace")}}
    elif kind in RUNS and "status" in obj and isinstance(obj.get("spec"), dict):
        # That it was cancelled or held back is part of the old run's story.
        copy["spec"] = {key: value for key, value in obj["spec"].items() if key not in ("status", "statusMessage")}
    return copy


def _node_status(status: Manifest) -> Manifest:
    """What a kubelet would fill in is filled in, so that a Node written by hand can be short."""
    kept = {key: status[key] for key in _NODE_STATUS if status.get(key)}
    for key in ("allocatable", "capacity"):
        if key in kept:
            kept[key] = {"pods": _KUBELET_MAX_PODS} | {name: str(amount or 0) for name, amount in kept[key].items()}
    return kept
