"""What an operator can choose, and how patient the planner is."""

from msgspec import Struct

from moorage.model.selectors import ANYWHERE, Selector
from moorage.model.tasks import Mode


class Settings(Struct, frozen=True):
    mode: Mode = Mode.WORKSPACES
    idle_hold: float = 600
    overcommit: float = 4
    """The peaks on a node may add up to this many times its room. 1 lends nothing. Below the default, runs queue
    while nodes stand idle. Above it they end no sooner, since nothing is lent where a task waits."""
    always_scout: bool = False
    namespace_hold: dict[str, int] = {}
    """The most that is kept for the runs of one namespace."""
    namespaces: Selector = ANYWHERE


# All in seconds.

CACHE_LAG = 2.0
"""A pod can be seen before its run, its Tasks or its claim are. Placement waits this long for them."""
LONGEST_GAP = 60.0
"""And this long while a watch is broken, since it may stay so."""
TELL_AFTER = 1.0
"""A shorter wait is not worth an Event."""
SHRINK_DELAY = 0.5
"""A hold that is too large but in no task's way stays this long, since the next change usually follows at once."""
BIND_WAIT = 0.5
"""How long a change of holds waits for the scheduler to bind a pod that was just let go."""
HEAD_START = 0.2
"""How long a task's end is kept back after its hold, where another pod waits for that room. A scheduler that is
throttled stalls for up to a tenth of a second."""
TAKE_BACK_WAIT = 5.0
"""A hold for an ending pod is dropped if the pod has not ended by then: the kubelet's write must have failed."""
STALL = 3.0
"""A task that is not placed for this long cannot be. The scheduler's first retries come after 1 and 2 seconds."""
REFUSAL = 10.0
"""A task pod that the scheduler refuses for this long, though there is room, is taken elsewhere."""
STRAY_PROBE = 15.0
"""No probe lasts this long, so its pod was left behind."""
RULE_OUT = 30.0
AUTOSCALER_SILENCE = 60.0
AUTOSCALER_DELIVERY = 900.0
"""Cluster Autoscaler's `--max-node-provision-time`, and Karpenter's registration timeout."""
OVERTAKE = 15.0
"""How long younger runs may start ahead of the oldest waiting one before a node is kept for it."""
BORROWER_PATIENCE = 30.0
"""A group whose room is lent out for this long looks for another node. A move costs a detach and an attach."""
RECHECK = 5.0
"""Whatever waits is looked at again this often, and less often as its wait grows."""
