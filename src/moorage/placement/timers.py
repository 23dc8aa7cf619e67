"""How long each condition must hold before the planner acts on it.

Each is for a race, a cache or a timeout of another program. How long a task may wait is in `state.budget`, and scales
with its timeouts. Timers live in memory and follow a monotonic clock, and a new leader starts them afresh.
"""

from enum import Enum, auto


class Timer(Enum):
    CACHE = auto()
    STATUS = auto()
    STRAY_PROBE = auto()
    AUTOSCALER_SILENCE = auto()
    AUTOSCALER_DELIVERY = auto()
    CONSOLIDATION = auto()
    IDLE = auto()
    BLOCKED = auto()
    ANCHORING = auto()
    ANCHOR_STUCK = auto()
    POD_REFUSED = auto()
    SETTLE = auto()
    BINDING = auto()
    WIND_DOWN = auto()
    UNBLOCKED = auto()
    SPREAD_TURN = auto()
    COUNTED_TWICE = auto()


SECONDS = {
    # A pod can be seen before its run's Tasks or its assistant are, which may also not exist.
    Timer.CACHE: 2.0,
    # A shorter wait is not worth an Event. Most are for a pod that is winding down.
    Timer.STATUS: 2.0,
    # No probe lasts this long, so its pod was left behind.
    Timer.STRAY_PROBE: 15.0,
    Timer.AUTOSCALER_SILENCE: 60.0,
    # Cluster Autoscaler's `--max-node-provision-time`, and Karpenter's registration timeout.
    Timer.AUTOSCALER_DELIVERY: 900.0,
    # Karpenter looks for nodes to remove every 10 s, and confirms its choice 15 s later.
    Timer.CONSOLIDATION: 30.0,
    # A task that is not placed for this long cannot be. The scheduler's first retries come after 1 and 2 seconds.
    Timer.BLOCKED: 3.0,
    # An older pod that has not taken its place under a spread constraint by then waits for something else.
    Timer.SPREAD_TURN: 2.0,
    # Clouds take several seconds to make a volume, which is no news.
    Timer.ANCHORING: 15.0,
    # An anchor is refused, will not go away, or takes quota that a task lacks.
    Timer.ANCHOR_STUCK: 3.0,
    # The scheduler has tried a pod again after its longest back-off, and still refuses it though there is room.
    Timer.POD_REFUSED: 10.0,
    # Holds that are safe as they are wait for the next change, which usually follows at once. A kubelet's warning
    # comes 1.2 s before the room is free, so this leaves time for the writes.
    Timer.SETTLE: 0.4,
    # How long a change of holds waits for the scheduler to bind the pods that it could get in the way of.
    Timer.BINDING: 1.0,
    # A pod whose steps have ended is gone within 2 s on a busy node. After this long, a sidecar keeps it.
    Timer.WIND_DOWN: 5.0,
    # How long room is left open for a pod that holds kept out. The scheduler's back-off is at most 10 s.
    Timer.UNBLOCKED: 12.0,
    # A pod that the holds have made way for is bound by the scheduler's next try, after a second.
    Timer.COUNTED_TWICE: 2.0,
}
"""`Timer.IDLE` is the setting `idle_hold`."""

Started = dict[tuple[Timer, str], float]
"""When each timer was started, by its kind and its subject."""
