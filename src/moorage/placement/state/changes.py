"""What a change of the cluster has touched. `placement.triggers` turns it into keys of the work queue."""

from moorage.model.constraints import Constraints
from moorage.model.pods import Role
from moorage.model.resources import Resources
from moorage.model.storage import ClaimKey

Shape = tuple[Resources, Constraints, int, Role]
"""The demand, constraints, priority and role of a pending pod."""


class Changes:
    """What was touched since the planner last looked. Dictionaries serve as ordered sets, so that replays repeat."""

    def __init__(self) -> None:
        self.runs: dict[str, None] = {}
        self.rooms: dict[str, None] = {}
        """Nodes whose pods or groups changed."""
        self.usage: dict[str, None] = {}
        """Nodes on which a task was measured."""
        self.nodes: dict[str, None] = {}
        self.claims: dict[ClaimKey, None] = {}
        self.claim_lines: dict[ClaimKey, None] = {}
        """Claims whose waiting groups changed."""
        self.groups: dict[str, None] = {}
        """Those whose scouts changed, or that have come to the front of their line."""
        self.probes: dict[str, None] = {}
        self.assistants: dict[str, None] = {}
        self.namespaces: dict[str, None] = {}
        self.occupants: dict[str, None] = {}
        """Namespaces in which a pod that has a node has changed."""
        self.kept: dict[str, None] = {}
        """Namespaces whose groups have more or less room kept for them."""
        self.pending: dict[Shape, None] = {}
        """Shapes that have gained their first pending pod, or lost their last."""
        self.more_pending: dict[Shape, None] = {}
        """Shapes that have gained a further pending pod."""
        self.surroundings = False
        """Storage classes or autoscalers."""

    def __bool__(self) -> bool:
        return any(vars(self).values())
