"""Creates a user's objects in the sandbox. What the API server refuses is bad input."""

import re

from moorage.kube.client import ApiError
from moorage.kube.paths import path, path_of
from moorage.model.errors import Manifest, ObjectError
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.names import ZONAL
from moorage.sandbox.nodes import registered
from moorage.sandbox.specs import Path, field_path
from moorage.sandbox.volumes import NO_PROVISIONER

TEKTON_NAMESPACE = "tekton-pipelines"
TEKTON_SETTINGS = ("config-defaults", "feature-flags")
# Every cluster has some of these already.
BUILT_IN = ("Namespace", "ServiceAccount", "ConfigMap", "PriorityClass")
_IN_TREE = "kubernetes.io/"


def is_tekton_setting(obj: Manifest) -> bool:
    return bool(obj["kind"] == "ConfigMap" and obj["metadata"]["name"] in TEKTON_SETTINGS)


def configures_tekton(obj: Manifest) -> bool:
    """Other than by its settings. The real Tekton would take from such an object, say, a file to write its log to."""
    if obj["kind"] not in ("ConfigMap", "Secret") or is_tekton_setting(obj):
        return False
    return obj["metadata"].get("namespace") in (TEKTON_NAMESPACE, f"{TEKTON_NAMESPACE}-resolvers")


async def create(
    sandbox: Sandbox, obj: Manifest, source: Manifest | None = None, within: Path = (), dry_run: bool = False
) -> None:
    """`source` is the user's object that `obj` is or comes from, and `within` is where `obj` is in it."""
    try:
        if dry_run:
            await sandbox.client.create(registered(obj) if obj["kind"] == "Node" else obj, dry_run=True)
        elif is_tekton_setting(obj):
            # The user's mode goes to Moorage. Tekton's own assistant stays off.
            data = {key: value for key, value in (obj.get("data") or {}).items() if key != "coschedule"}
            await sandbox.client.patch(
                path("v1", "configmaps", TEKTON_NAMESPACE, obj["metadata"]["name"]), {"data": data}
            )
        else:
            await _create_or_merge(sandbox, _disarmed(obj))
    except ApiError as error:
        # A quota that is full now, or a name that is taken, may be free by the object's time.
        if not (dry_run and (error.status == 409 or "exceeded quota" in error.message)):
            raise refused(error, source or obj, within) from error


def _disarmed(obj: Manifest) -> Manifest:
    """The controller manager is real, and so are its volume plugins. No object may give them anything to do.

    They would delete the folder of a hostPath volume on this machine, and call the servers that a class names.
    """
    if obj["kind"] == "PersistentVolume" and not obj["spec"].get("csi"):
        return obj | {"spec": obj["spec"] | {"persistentVolumeReclaimPolicy": "Retain"}}
    if obj["kind"] == "StorageClass" and obj["provisioner"].startswith(_IN_TREE):
        return obj if obj["provisioner"] == NO_PROVISIONER else obj | {"provisioner": ZONAL}
    return obj


async def _create_or_merge(sandbox: Sandbox, obj: Manifest) -> None:
    try:
        await sandbox.apply(obj)
    except ApiError as error:
        if error.status != 409 or obj["kind"] not in BUILT_IN:
            raise
        await sandbox.client.patch(path_of(obj), obj)


def refused(error: ApiError, source: Manifest, within: Path) -> Exception:
    if error.status >= 500 and "admission webhook" not in error.message:
        return error
    field = re.search(
        r"\b(?:spec|metadata|status|data|value|provisioner)\b(?:\.\w+|\[[^\]]*\])*(?=: | of type)", error.message
    )
    where = (*within, *field_path(field[0])) if field else within
    return ObjectError(source, where, f"the API server refuses it: {error.message.rstrip('.')}. Change it to suit.")
