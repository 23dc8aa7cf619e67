"""How many more volumes each node can attach, by its CSINode. The controller leaves this to the scheduler."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from moorage.model.errors import Manifest
from moorage.model.pods import Pod
from moorage.model.storage import ClaimKey
from moorage.model.wording import counted

_MIGRATED = {
    "awsElasticBlockStore": "ebs.csi.aws.com",
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "gcePersistentDisk": "pd.csi.storage.gke.io",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "azureDisk": "disk.csi.azure.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
}
"""The sources and provisioners from before CSI, with the driver whose limit they count against."""


def driver_of(volume: Manifest | None, provisioner: str) -> str:
    """That of a bound claim's volume, or else of its class."""
    if volume is None:
        return _MIGRATED.get(provisioner, provisioner)
    spec = volume["spec"]
    return str(spec.get("csi", {}).get("driver") or next((_MIGRATED[key] for key in spec if key in _MIGRATED), ""))


class Attachments:
    def __init__(self, csi_nodes: Iterable[Manifest], pods: Iterable[Pod], drivers: Mapping[ClaimKey, str]) -> None:
        """`drivers` has that of each claim that the pods mount."""
        self.limits: dict[str, dict[str, int]] = {}
        for node in csi_nodes:
            for driver in node.get("spec", {}).get("drivers", ()):
                if "count" in driver.get("allocatable", {}):
                    self.limits.setdefault(node["metadata"]["name"], {})[driver["name"]] = driver["allocatable"][
                        "count"
                    ]
        self._attached: dict[str, dict[ClaimKey, str]] = {}
        for pod in pods:
            for key in ((pod.namespace, name) for name in pod.claims):
                self._attached.setdefault(pod.node, {})[key] = drivers.get(key, "")

    def shortage(self, node: str, volumes: Sequence[tuple[ClaimKey, str]]) -> str | None:
        """Why the node cannot have these claims, each with its driver, attached at once."""
        attached = self._attached.get(node, {})
        for driver, wanted in Counter(driver for key, driver in volumes if key not in attached).items():
            if (limit := self.limits.get(node, {}).get(driver)) is not None:
                free = max(0, limit - sum(each == driver for each in attached.values()))
                if wanted > free:
                    return f"can attach {free} of the {counted(wanted, 'volume')} of {driver}"
        return None
