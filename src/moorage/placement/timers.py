"""How long each condition must hold before the planner acts on it.

Timers live in memory and follow a monotonic clock. A new leader starts them afresh, which only makes it more patient.
"""

from enum import Enum, auto


class Timer(Enum):
    CACHE_LAG = auto()
    UNSEEN_RUN = auto()
    BROKEN_WATCH = auto()
    STATUS = auto()
    STRAY_PROBE = auto()
    AUTOSCALER_SILENCE = auto()
    AUTOSCALER_DELIVERY = auto()
    WATCHED = auto()
    IDLE = auto()
    BLOCKED = auto()
    LENT = auto()
    FAR_BACK = auto()
    KEPT_WAITING = auto()
    ANCHORING = auto()
    ANCHOR_IN_DOUBT = auto()
    POD_REFUSED = auto()
    SETTLE = auto()
    BINDING = auto()
    WIND_DOWN = auto()
    UNBLOCKED = auto()
    DRAIN = auto()
    SPREAD_TURN = auto()
    TIMEOUT = auto()
    COUNTED_TWICE = auto()


SECONDS = {
    # A pod can be seen before its run's Tasks are, which may also not exist.
    Timer.CACHE_LAG: 2.0,
    # Its run does exist, or the pod is about to be collected, so waiting longer for that costs nothing.
    Timer.UNSEEN_RUN: 10.0,
    # The longest wait for them while a watch is broken, since it may stay so.
    Timer.BROKEN_WATCH: 60.0,
    # A shorter wait is not worth an Event. Most are for a pod that is winding down.
    Timer.STATUS: 2.0,
    # No probe lasts this long, so its pod was left behind.
    Timer.STRAY_PROBE: 15.0,
    Timer.AUTOSCALER_SILENCE: 60.0,
    # Cluster Autoscaler's `--max-node-provision-time`, and Karpenter's registration timeout.
    Timer.AUTOSCALER_DELIVERY: 900.0,
    # It only says that this leader has looked at a group before.
    Timer.WATCHED: 0.0,
    # A task that is not placed for this long cannot be. The scheduler's first retries come after 1 and 2 seconds.
    Timer.BLOCKED: 3.0,
    # A group whose room is lent out for this long looks for another node. A move costs a detach and an attach.
    Timer.LENT: 30.0,
    # The same for one behind an older group that waits too, since it then has at least a whole task to wait for.
    Timer.FAR_BACK: 5.0,
    # The same for a group in a hurry. A shorter wait is for a pod that is winding down.
    Timer.KEPT_WAITING: 2.0,
    # An older pod that has not taken its place under a spread constraint by then waits for something else.
    Timer.SPREAD_TURN: 2.0,
    # Clouds take several seconds to make a volume, which is no news.
    Timer.ANCHORING: 15.0,
    # An anchor is refused, will not go away, or takes quota that a task lacks.
    Timer.ANCHOR_IN_DOUBT: 3.0,
    # A task pod that the scheduler refuses for this long, though there is room, is taken elsewhere.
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
    # Younger tasks that could run leave room to an older one only while the tasks in its way end this often.
    Timer.DRAIN: 8.0,
    # A pod that the holds have made way for is bound by the scheduler's next try, after a second.
    Timer.COUNTED_TWICE: 2.0,
}
"""`Timer.IDLE` is the setting `idle_hold`, and `Timer.TIMEOUT` a share of a task's own timeout."""

RECHECK = 5.0
"""A condition that no watch reports is looked at again this often."""

Started = dict[tuple[Timer, str], float]
"""When each timer was started, by its kind and its subject."""
