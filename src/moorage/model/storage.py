"""Claims and volumes as they stand in a cluster."""

from msgspec import Struct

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


class Volume(Struct, frozen=True, gc=False):
    name: str
    topology: Selector = ANYWHERE
    storage_class: str = ""
    available: bool = False
    size: int = 0
    claim: ClaimKey | None = None
    """Whose it is. The scheduler writes this a moment before the claim says that it is bound."""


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
