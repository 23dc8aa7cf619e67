"""The reasons that the controller gives in Events and in a run's annotation. Their spelling is released."""

from enum import StrEnum

from msgspec import Struct


class Reason(StrEnum):
    # A run waits, and goes on by itself.
    NO_ROOM = "NoRoom"
    WAITING_FOR_TURN = "WaitingForTurn"
    WAITING_FOR_AUTOSCALER = "WaitingForAutoscaler"
    CLAIM_QUEUE = "ClaimQueue"
    ISOLATED = "Isolated"
    MOVING = "Moving"
    PREDICTING = "Predicting"
    LEARNED_SIZE = "LearnedSize"

    # A run waits, and may need a person.
    CLAIM_IN_USE = "ClaimInUse"
    OVER_QUOTA = "OverQuota"
    NO_SUITABLE_NODE = "NoSuitableNode"
    CLAIM_NOT_READY = "ClaimNotReady"
    CLAIMS_APART = "ClaimsApart"
    VOLUME_CANNOT_MOVE = "VolumeCannotMove"
    ANCHOR_PENDING = "AnchorPending"
    UNSCHEDULABLE = "Unschedulable"

    # Only in Events.
    PLACED = "Placed"
    MOVED = "Moved"
    UNKNOWN_MODE = "UnknownMode"
    NOT_PREDICTED = "NotPredicted"
    ROOM_NOT_HELD = "RoomNotHeld"
    NO_SCOUT = "NoScout"
    NO_ANCHOR = "NoAnchor"
    NOT_PINNED = "NotPinned"

    # In an Event on a pod.
    ROOM_IS_HELD = "RoomIsHeld"

    @property
    def is_warning(self) -> bool:
        return self not in _ROUTINE


_ROUTINE = frozenset({
    Reason.NO_ROOM, Reason.WAITING_FOR_TURN, Reason.WAITING_FOR_AUTOSCALER, Reason.CLAIM_QUEUE, Reason.ISOLATED,
    Reason.MOVING, Reason.PREDICTING, Reason.LEARNED_SIZE, Reason.PLACED, Reason.MOVED,
})  # fmt: skip


BY_ITSELF = "Nothing needs doing."
UNTIL_MEMORY_IS_FREE = (
    "It starts when other tasks end, or before it could time out. If the size is wrong, use `moorage sizes --forget`."
)


class Wait(Struct, frozen=True):
    reason: Reason
    message: str
    """The cause, and then one sentence with the remedy."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


def cause_and_remedy(message: str) -> tuple[str, str]:
    """Of a wait that is read back from a run."""
    cause, stop, remedy = message.rpartition(". ")
    return (f"{cause}.", remedy) if stop else (message, "")
