"""The life cycle of a group, as a table. `placement.node.lifecycle` derives the phase of a placed group."""

from enum import Enum, Flag, auto


class Has(Flag):
    NOTHING = 0
    SCOUT = auto()
    HOLD = auto()
    ANCHOR = auto()
    """One is made, where the namespace and the node allow it."""
    OLD_ANCHOR = auto()
    """One that is there stays, until somebody needs it gone."""
    OPEN_GATES = auto()


class GroupPhase(Enum):
    QUEUED = "It has a gated pod, and no node."
    SCOUTING = "The same, and a pending pod stands for it."
    ANCHORING = "It has a node, which the scheduler has yet to accept."
    ACTIVE = "It has a pod that runs or could run."
    IDLE = "It waits for something else, such as a task outside the group."
    PARKED = "It has been idle for so long that it has given up its room."
    LEAVING = "Its next tasks need another node."
    DONE = "It has no task left."

    def has(self, part: Has) -> bool:
        return part in LIFE_CYCLE[self]


LIFE_CYCLE = {
    GroupPhase.QUEUED: Has.NOTHING,
    GroupPhase.SCOUTING: Has.SCOUT,
    GroupPhase.ANCHORING: Has.HOLD | Has.ANCHOR | Has.OLD_ANCHOR,
    GroupPhase.ACTIVE: Has.HOLD | Has.ANCHOR | Has.OLD_ANCHOR | Has.OPEN_GATES,
    GroupPhase.IDLE: Has.HOLD | Has.ANCHOR | Has.OLD_ANCHOR,
    GroupPhase.PARKED: Has.OLD_ANCHOR,
    GroupPhase.LEAVING: Has.NOTHING,
    GroupPhase.DONE: Has.NOTHING,
}
