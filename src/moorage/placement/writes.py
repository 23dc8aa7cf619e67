"""The planner's decisions, as values. The controller sends them to the API server."""

from enum import Enum
from itertools import groupby

from msgspec import Struct

from moorage.model.constraints import Toleration
from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import Selector
from moorage.model.storage import VolumeClaim
from moorage.model.tenants import Reach
from moorage.placement.reasons import Reason, Wait
from moorage.placement.workqueue import Key


class MakeScout(Struct, frozen=True):
    group: str
    run: RunRecord
    model: Pod
    """A task pod that the run's namespace has admitted. It gives the scheduler and the service account."""
    shape: str
    requests: Resources
    selector: Selector
    tolerations: tuple[Toleration, ...]
    affinity: str = ""
    """As JSON, without the selector."""
    isolated: bool = False
    repels_exclusion_pods: bool = False
    repels_anchors: bool = False
    keeps_node: bool = False
    """Whether it tells autoscalers not to remove its node, as an anchor does."""


class MakeAnchor(Struct, frozen=True):
    group: str
    run: RunRecord
    model: Pod
    node: str
    hostname: str
    claims: tuple[str, ...]
    requests: Resources
    limits: Resources
    isolated: bool
    limit: Resources | None = None
    assistant: Pod | None = None
    """A gated pod of Tekton's that is sent to the node and marked as an anchor is, in place of a new pod."""


class Level(Struct, frozen=True, order=True):
    """The priority of a hold."""

    priority: int
    priority_class: str


class MakeHold(Struct, frozen=True):
    """Two writes: the pod is created, then nominated."""

    node: str
    requests: Resources
    level: Level
    serves: str
    scheduler: str


class ResizeHold(Struct, frozen=True):
    pod: Pod
    requests: Resources

    @property
    def frees_room(self) -> bool:
        return not self.pod.asked.fits(self.requests)


class Nominate(Struct, frozen=True):
    pod: Pod
    node: str
    """Empty to withdraw a nomination."""
    limit: Resources | None = None


class Ungate(Struct, frozen=True):
    pod: Pod
    node: str = ""
    hostname: str = ""
    """Empty to lift the gate and leave the pod to the scheduler."""
    limit: Resources | None = None


class DeletePod(Struct, frozen=True):
    pod: Pod
    if_unchanged: bool = False
    """For a task pod, which must not be deleted if it has been bound meanwhile."""


class DeleteAnchor(Struct, frozen=True):
    """By name, for an anchor whose creation got no answer."""

    group: str
    namespace: str


class RequeuePods(Struct, frozen=True):
    """Makes the scheduler try its unschedulable pods again."""


class Annotate(Struct, frozen=True):
    run: RunRecord
    wait: Wait | None


class Record(Struct, frozen=True):
    """An Event on a run."""

    run: RunRecord
    reason: Reason
    message: str


class Notify(Struct, frozen=True):
    """An Event on a pod."""

    pod: Pod
    reason: Reason
    message: str


class Wake(Struct, frozen=True):
    task_run: RunRecord


class Review(Struct, frozen=True):
    """Asks whether a service account may start pods in a namespace. The answer goes into the cluster's view."""

    reach: Reach


class MarkClaim(Struct, frozen=True):
    claim: VolumeClaim
    run_uid: str
    """Of the run that it is to go with. Empty to keep it."""


class DeleteClaim(Struct, frozen=True):
    claim: VolumeClaim


class Unprotect(Struct, frozen=True):
    claim: VolumeClaim


Write = (
    MakeScout | MakeAnchor | MakeHold | ResizeHold | Nominate | Ungate | DeletePod | DeleteAnchor | RequeuePods
    | Annotate | Record | Notify | Wake | Review | MarkClaim | DeleteClaim | Unprotect
)  # fmt: skip


class Batch(Struct, frozen=True):
    """Writes to make step by step, up to the first step that fails. One batch per key is under way at a time."""

    key: Key
    writes: tuple[Write, ...]
    requeue_pods: bool = False
    """Whether the scheduler must try its pending pods again afterwards."""

    @property
    def steps(self) -> list[list[Write]]:
        """The writes of a step are sent at once, since they are safe in any order and with any of them missing."""
        return [list(step) for _, step in groupby(self.writes, _effect)]


def _effect(write: Write) -> object:
    match write:
        case MakeAnchor() | MakeHold():
            return "takes room"
        case ResizeHold():
            return "shrinks" if write.frees_room else "takes room"
        case Nominate() if write.node:
            return (
                "takes room until refused" if write.pod.role is not Role.HOLD and not write.pod.gated else "takes room"
            )
        case DeletePod() if write.pod.role in (Role.HOLD, Role.SCOUT):
            return "frees room"
        case Ungate():
            return "lets go"
    return object()


class Outcome(Enum):
    STALE = "the object is gone or has changed"
    DENIED = "a policy or a quota forbids it"
    UNSURE = "there was no answer, so it may have been stored"


class Failure(Struct, frozen=True):
    write: Write
    outcome: Outcome
    message: str = ""
