"""Claims and volumes as they stand in a cluster."""

from msgspec import Struct

from moorage.model.errors import Manifest
from moorage.model.selectors import ANYWHERE, Selector
from moorage.model.tasks import Access

ClaimKey = tuple[str, str]
"""Namespace and name."""


class VolumeClaim(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    access: Access = Access.ONE_NODE
    storage_class: str = ""
    volume: str = ""
    """Set once the claim is bound."""
    selected_node: str = ""
    """Where the scheduler asked for the volume to be made."""
    owner: str = ""
    deleting: bool = False
    protected: bool = False
    """Whether it has the finalizer `kubernetes.io/pvc-protection`."""
    size: int = 0
    goes_with: str = ""
    """The UID of the run at whose end it is to be deleted."""
    block: bool = False
    """`volumeMode: Block`."""
    source: ClaimKey | None = None
    """The claim that it is a clone of."""


class Volume(Struct, frozen=True, gc=False):
    name: str
    topology: Selector = ANYWHERE
    storage_class: str = ""
    available: bool = False
    size: int = 0
    claim: ClaimKey | None = None
    """Whose it is. The scheduler writes this a moment before the claim says that it is bound."""
    block: bool = False
    is_folder: bool = False
    """A hostPath. What a pod writes there stays on its node."""

    @property
    def is_portable(self) -> bool:
        """Whether it can attach to other nodes. Each driver has its own label for a zone, and its own for a node."""
        keys = (requirement.key for term in self.topology.terms for requirement in term)
        return not self.is_folder and all("zone" in key or "region" in key for key in keys)


class StorageClass(Struct, frozen=True):
    name: str
    waits_for_pod: bool = True
    """`volumeBindingMode: WaitForFirstConsumer`."""
    provisions: bool = True
    topology: Selector = ANYWHERE
    default: bool = False


class Capacity(Struct, frozen=True, gc=False):
    """A CSIStorageCapacity: the largest volume of a class that can be made for some nodes."""

    uid: str
    storage_class: str
    topology: Selector
    largest: int


def clone_source(reference: Manifest | None, namespace: str) -> ClaimKey | None:
    """From a claim's `dataSourceRef`, or else its `dataSource`. A snapshot does not say where it can be restored."""
    if not reference or reference.get("kind") != "PersistentVolumeClaim" or reference.get("apiGroup"):
        return None
    return str(reference.get("namespace") or namespace), str(reference.get("name"))
