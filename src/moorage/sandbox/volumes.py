"""A simulated provisioner for every StorageClass."""

import asyncio
import itertools
import re

from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model.errors import Manifest
from moorage.model.selectors import ANYWHERE, HOSTNAME, ZONE, Requirement, Selector
from moorage.sandbox import names
from moorage.sandbox.chores import Chores, persist
from moorage.sandbox.view import View, annotations_of, labels_of

DRIVER = "sandbox.moorage.dev"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def storage_class(name: str = "standard", provisioner: str = names.ZONAL, *, default: bool = True) -> Manifest:
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": {names.DEFAULT_CLASS: str(default).lower()}},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    }


def reach_of(volume: Manifest) -> Selector:
    """The nodes that a PersistentVolume can attach to."""
    return Selector.from_node_selector((volume["spec"].get("nodeAffinity") or {}).get("required"))


def allowed_by(storage: Manifest) -> Selector:
    """The nodes that a StorageClass can make volumes for."""
    terms = [
        [Requirement(e["key"], "In", tuple(sorted(e["values"]))) for e in term.get("matchLabelExpressions") or ()]
        for term in storage.get("allowedTopologies") or ()
    ]
    return Selector.any_of(terms) if terms else ANYWHERE


class Volumes:
    def __init__(self, client: Client, view: View, chores: Chores) -> None:
        self._client, self._view, self._chores = client, view, chores
        self._begun: set[str] = set()
        self._turns = itertools.count()
        view.claims.listeners.append(self._claim_changed)
        view.volumes.listeners.append(self._volume_changed)

    def _claim_changed(self, old: Manifest | None, claim: Manifest | None) -> None:
        uid = (claim or old or {})["metadata"]["uid"]
        if claim is None:
            self._begun.discard(uid)
        elif uid not in self._begun and not claim["spec"].get("volumeName") and _is_asked_for(claim):
            self._begun.add(uid)
            self._chores.start(self._provision(claim))

    async def _provision(self, claim: Manifest) -> None:
        meta, selected = claim["metadata"], annotations_of(claim).get(SELECTED_NODE)
        while meta["uid"] in self._begun:
            storage = self._view.classes.get(claim["spec"]["storageClassName"])
            node = self._view.nodes.get(selected) if selected else storage and self._any_node(storage)
            if storage and (node or storage["provisioner"] == names.ANYWHERE):
                volume = _volume(claim, storage, labels_of(node) if node else {})
                await persist(lambda: self._client.create(volume))  # noqa: B023 - the loop ends here
                return
            await asyncio.sleep(0.2)
            if selected and self._view.nodes.get(selected) is None:
                # As a real provisioner does, hand the choice back to the scheduler.
                self._begun.discard(meta["uid"])
                where = path("v1", "persistentvolumeclaims", meta["namespace"], meta["name"])
                undo = {"metadata": {"annotations": {SELECTED_NODE: None, PROVISIONER: None}}}
                await persist(lambda: self._client.patch(where, undo))  # noqa: B023
                return

    def _any_node(self, storage: Manifest) -> Manifest | None:
        """With `Immediate` binding a volume goes to some zone, whatever its pods will need."""
        allowed = allowed_by(storage)
        nodes = sorted(
            (n for n in self._view.nodes if allowed.matches(labels_of(n))), key=lambda n: n["metadata"]["name"]
        )
        return nodes[next(self._turns) % len(nodes)] if nodes else None

    def _volume_changed(self, _: Manifest | None, volume: Manifest | None) -> None:
        if volume is None or PROVISIONED_BY not in annotations_of(volume) or "deletionTimestamp" in volume["metadata"]:
            return
        if volume["status"].get("phase") == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            where = path("v1", "persistentvolumes", name=volume["metadata"]["name"])
            self._chores.start(persist(lambda: self._client.delete(where)))


def _is_asked_for(claim: Manifest) -> bool:
    return annotations_of(claim).get(PROVISIONER, NO_PROVISIONER) != NO_PROVISIONER


def _driver(provisioner: str) -> str:
    """The scheduler counts a node's volumes by driver, against its CSINode. A name with a slash is no CSI driver's."""
    return provisioner if re.fullmatch(r"[a-zA-Z0-9]([-a-zA-Z0-9.]{0,61}[a-zA-Z0-9])?", provisioner) else DRIVER


def _volume(claim: Manifest, storage: Manifest, labels: dict[str, str]) -> Manifest:
    meta, wanted = claim["metadata"], claim["spec"]
    spec = {
        "capacity": {"storage": wanted["resources"]["requests"]["storage"]},
        "accessModes": wanted["accessModes"],
        "volumeMode": wanted["volumeMode"],
        "storageClassName": wanted["storageClassName"],
        "persistentVolumeReclaimPolicy": storage["reclaimPolicy"],
        "csi": {"driver": _driver(storage["provisioner"]), "volumeHandle": meta["uid"]},
        "claimRef": {"kind": "PersistentVolumeClaim", **{key: meta[key] for key in ("namespace", "name", "uid")}},
    }
    key = {names.ANYWHERE: "", names.LOCAL: HOSTNAME}.get(storage["provisioner"], ZONE)
    if key in labels:
        spec["nodeAffinity"] = {"required": Selector.from_labels({key: labels[key]}).to_node_selector()}
    metadata = {"name": f"pvc-{meta['uid']}", "annotations": {PROVISIONED_BY: DRIVER}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
