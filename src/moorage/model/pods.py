"""Pods, as far as placement cares."""

from enum import Enum, StrEnum

from msgspec import Struct

from moorage.model.constraints import UNCONSTRAINED, Constraints
from moorage.model.resources import NOTHING, PODS, Resources
from moorage.model.sizes import Shortage, Steps


class Role(StrEnum):
    OTHER = "other"
    TASK = "task"
    SCOUT = "scout"
    ANCHOR = "anchor"
    HOLD = "hold"
    PROBE = "probe"
    ASSISTANT = "assistant"
    """A pod of Tekton's Affinity Assistant that Moorage has taken over."""


class Phase(Enum):
    LIVE = "Pending or Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Pod(Struct, frozen=True, gc=False):
    """For a pod of role OTHER only the fields up to `labels` are filled, so most of its updates change nothing.

    It also has `other_gates`, and of its `constraints` the ports and the priority class. One that the scheduler has
    refused has them all, and `version` and `created`.
    """

    uid: str
    namespace: str
    name: str
    demand: Resources
    """Its requests and its pod slot."""
    role: Role = Role.OTHER
    node: str = ""
    nominated: str = ""
    priority: int = 0
    phase: Phase = Phase.LIVE
    claims: tuple[str, ...] = ()
    refused: str = ""
    """Why the scheduler could not place it, when it has tried."""
    labels: bytes = b"null"
    """JSON, which is smaller than a dictionary and seldom read. Not kept once the pod has ended."""

    version: int = 0
    created: float = 0
    started: float = 0
    """When a task pod got its node. Read it through `Cluster.started`."""
    deleting: bool = False
    steps: Phase = Phase.LIVE
    """How a task's steps have ended. A kubelet reports that over a second before the pod's final phase."""
    owner: str = ""
    """The UID of a task pod's TaskRun, or of an anchor's run."""
    gated: bool = False
    """By Moorage."""
    other_gates: bool = False
    steered: bool = False
    """By Tekton's Affinity Assistant."""
    pinned: str = ""
    """The hostname in the selector that Moorage gave it. That selector is not among its `constraints`."""
    constraints: Constraints = UNCONSTRAINED
    preempts: bool = True
    service_account: str = ""
    added: Resources = NOTHING
    """The part of its requests that is for containers which admission has added, such as a mesh's sidecar."""
    limit: Resources | None = None
    """On the anchor and task pods of a group that was given less than its peak: what it was given."""

    group: str = ""
    """Whose scout or anchor it is. An assistant has this once it has been sent to serve as an anchor."""
    shape: str = ""
    """A digest of what a scout asks for."""
    held_node: str = ""
    """Which node a hold is for, even while preemption has cleared its nomination."""
    serves: str = ""
    """For an assistant, the name of its PipelineRun."""
    lone: bool = False
    """Whether a task pod was gated only because of its learned size."""
    memory_limit: int = 0
    """The most Mi that a task pod can use. 0 where it has no limit."""
    shortage: Shortage | None = None
    ended: float = 0
    """When a task pod's last step ended, by its kubelet's clock."""
    step_resources: Steps | None = None

    @property
    def live(self) -> bool:
        return self.phase is Phase.LIVE

    @property
    def ending(self) -> bool:
        """Whether it still has its room, but is about to free it."""
        return self.live and bool(self.node) and (self.deleting or self.steps is not Phase.LIVE)

    @property
    def place(self) -> str:
        """The node on which the scheduler counts it."""
        return (self.node or self.nominated) if self.phase is Phase.LIVE else ""

    @property
    def requests(self) -> Resources:
        return self.demand.without(PODS)

    @property
    def asked(self) -> Resources:
        """What its maker asked for."""
        return self.requests - self.added if self.added else self.requests
