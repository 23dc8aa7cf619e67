from msgspec.structs import replace

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.placement.writes import Batch, DeletePod, MakeHold, Nominate, ResizeHold, Ungate

CORE = Resources.parse({"cpu": 1})


def pod(name, role=Role.TASK, gated=True):
    return Pod(name, "a", name, SLOT, role, gated=gated)


def steps_of(steps):
    return Batch(("node", "n"), tuple(write for step in steps for write in step)).steps


def test_room_is_taken_then_freed_then_used():
    a, b = pod("a"), pod("b")
    steps = [
        [Nominate(a, "n"), Nominate(b, "n"), MakeHold("n", SLOT, a, "run", "default-scheduler")],
        [Nominate(pod("ungrouped", gated=False), "n")],
        [ResizeHold(replace(pod("large", Role.HOLD), demand=SLOT + CORE), NOTHING)],
        [DeletePod(pod("hold", Role.HOLD)), DeletePod(pod("scout", Role.SCOUT))],
        [Ungate(a, "n", "n"), Ungate(b, "n", "n")],
    ]

    assert steps_of(steps) == steps


def test_anchor_goes_only_after_each_pod_has_been_recalled():
    steps = [
        [Nominate(pod("a"), "")],
        [Nominate(pod("b"), "")],
        [DeletePod(pod("c"), if_unchanged=True)],
        [DeletePod(pod("anchor", Role.ANCHOR))],
    ]

    assert steps_of(steps) == steps
