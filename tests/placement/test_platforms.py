"""Beside node autoscalers, Kueue and dynamic resources."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from moorage.model.autoscaling import KARPENTER, Autoscaler, Verdict
from moorage.model.constraints import Constraints, Taint, Toleration
from moorage.model.nodes import DeviceClass
from moorage.model.pods import Phase, Role
from moorage.model.resources import Resources
from tests.placement.scene import Scene, change, node, run
from tests.simulation.cases import size


def _booting(scene):
    scene.world.put("nodes", "new", replace(node("new", 32), ready=False, created=scene.world.now, cordoned=True))


def _announced(scene):
    scene.world.put("autoscalers", "claim", Autoscaler("a", growing=True))


@pytest.mark.parametrize("sign", [_booting, _announced])
def test_silence_is_no_refusal_while_a_node_is_on_its_way(sign):
    scene = Scene([node("old", 8)], [run("r", (6, 1), (6, 1), parallel=True)])
    scene.world.put("autoscalers", "a", Autoscaler("a"))
    sign(scene)
    scene.world.after(200, scene.world.put, "nodes", "new", node("new", 32))
    scene.world.run(210)

    assert scene.bound("r-t0")[1] == scene.bound("r-t1")[1] == "new"


@pytest.mark.parametrize(("named", "waits"), [("new", True), ("old", False)])
def test_nomination_is_a_promise_only_for_a_node_that_is_still_booting(named, waits):
    booting = replace(node("new", 32), ready=False, cordoned=True)
    scene = Scene([node("old", 8), booting], [run("r", (6, 1), (6, 1), parallel=True)])
    scene.world.put("autoscalers", "a", Autoscaler(KARPENTER))
    scene.world.run(5)
    [scout] = scene.pods(Role.SCOUT)
    scene.world.put("verdicts", "v", Verdict(scout.uid, True, scene.world.now, named))
    scene.world.run(200)

    assert (scene.bound("r-t") is None) == waits


def test_group_that_was_declined_asks_for_its_peak_again():
    scene = Scene([node("n", 8)], [run("long", (8, 900)), run("r", (6, 1), (6, 1), parallel=True, at=1)])
    scene.world.put("autoscalers", "a", Autoscaler("a"))
    scene.world.run(5)
    scene.world.put("verdicts", "v", Verdict(scene.pods(Role.SCOUT)[0].uid, False, scene.world.now))
    scene.world.run(130)

    assert [line.split()[-1] for line in scene.writes("MakeScout r")] == ["12Gi", "6Gi", "12Gi"]


@pytest.mark.parametrize(("autoscaler", "scouts"), [(KARPENTER, 1), ("Cluster Autoscaler", 0)])
def test_pod_that_a_hold_keeps_out_gets_a_scout_where_the_autoscaler_does_not_count_holds(autoscaler, scouts):
    scene = Scene([node("n", 32)], [run("r", (0, 60), (20, 1))])
    scene.world.put("autoscalers", "a", Autoscaler(autoscaler))
    scene.world.after(3, scene.simulation._other_pod, size(20))
    scene.world.run(10)
    assert [scout.requests for scout in scene.pods(Role.SCOUT)] == [size(20)] * scouts

    scene.world.put("nodes", "new", node("new", 32))
    scene.world.run(3)

    assert scene.bound("other")[1] == "new"
    assert [(scout.node, scout.requests) for scout in scene.pods(Role.SCOUT)] == [("new", size(0))] * scouts
    scene.world.run(60)
    assert not scene.pods(Role.SCOUT)


def test_scout_that_keeps_a_node_is_not_replaced_before_it_is_bound():
    scene = Scene([node("n", 32)], [run("r", (0, 60), (20, 1))])
    scene.world.put("autoscalers", "a", Autoscaler(KARPENTER))
    scene.world.after(3, scene.simulation._other_pod, size(20))
    scene.world.run(10)
    # A rule that its scout does not carry keeps the pod itself off the new node.
    scene.simulation.scheduler.follows[scene.pods(Role.OTHER)[0].uid] = "absent"
    one_slot = Resources.parse({"memory": "32Gi", "pods": 1})
    scene.world.put("nodes", "new", replace(node("new", 32), allocatable=one_slot))
    scene.world.run(20)

    assert [line.split()[-1] for line in scene.writes("MakeScout")] == ["20Gi", "nothing"]
    assert not scene.pods(Role.SCOUT)


def _on_new_anchors(scene, **fields):
    def see(kind, identity, old, new):
        if kind == "pods" and old is None and new.role is Role.ANCHOR:
            scene.world.after(0, lambda: scene.world.change("pods", new.uid, **fields))

    scene.world.listeners.append(see)


def test_run_does_not_wait_behind_an_anchor_that_another_controller_has_gated():
    scene = Scene([node("n", 16)], [run("r", (1, 1), (1, 1))])
    _on_new_anchors(scene, other_gates=True, gated=True)
    scene.world.run(15)

    assert scene.bound("r-t0")[0] < 5 and scene.simulation.succeeded() == {"run-r"}


def test_anchor_that_the_kubelet_rejects_is_made_again_after_growing_pauses():
    scene = Scene([node("n", 16)], [run("r", (1, 100))])
    _on_new_anchors(scene, node="n", phase=Phase.FAILED)
    scene.world.run(80)

    made = [float(line[0]) for line in scene.lines if line[1] == "write" and line[2].startswith("MakeAnchor")]
    assert [round(later - earlier) for earlier, later in pairwise(made)] == [10, 20, 40]
    assert scene.bound("r-t0")[0] < 2


def test_resource_that_a_device_class_backs_is_left_to_the_scheduler():
    gpu = Resources.parse({"example.com/gpu": 1})
    scene = Scene([node("a", 32), node("b", 16)], [change(run("r", (1, 1), (1, 1)), "t1", requests=gpu)])
    scene.simulation.replica.cluster.apply(None, DeviceClass(("example.com/gpu",)))
    # The scheduler finds the device in a ResourceSlice, which Moorage does not read.
    scene.world.nodes["b"] = replace(node("b", 16), allocatable=node("b", 16).allocatable + gpu)
    scene.world.run(10)

    assert scene.bound("r-t0")[1] == scene.bound("r-t1")[1] == "b"


def test_node_whose_taint_would_evict_a_task_in_time_is_the_last_choice():
    doomed = replace(node("a", 64), taints=(Taint("reclaim", "", "NoExecute"),))
    briefly = Constraints(tolerations=(Toleration("reclaim", "Exists", seconds=60),))
    scene = Scene([doomed, node("b", 8)], [run("r", (1, 1), constraints=briefly)])
    scene.world.run(3)

    assert scene.bound("r-t0")[1] == "b"


def test_toleration_keeps_its_seconds_on_the_way_to_an_anchor():
    given = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}

    assert Toleration.from_manifest(given).to_manifest() == given


def test_operator_that_is_not_known_is_left_to_the_scheduler():
    graded = replace(node("a", 16), taints=(Taint("tier", "3"),))
    above = Constraints(tolerations=(Toleration("tier", "Gt", "2"),))
    scene = Scene([graded], [run("r", (1, 1), constraints=above)])
    scene.world.run(3)

    assert scene.writes("MakeScout") and scene.bound("r-t0")[1] == "a"


def test_groups_that_asked_for_nodes_fill_them_as_the_autoscaler_packed_their_scouts():
    scene = Scene([], [run(f"r{index}", (memory, 60)) for index, memory in enumerate((5, 5, 5, 12))])
    scene.world.put("autoscalers", "a", Autoscaler("a"))
    scene.world.run(5)
    scene.world.listeners.remove(scene.simulation.scheduler._see)
    for name in "ab":
        scene.world.put("nodes", name, node(name, 16))
    scene.world.run(1)

    placed = [line.split()[4] for line in scene.writes("Record") if " Placed " in line]
    assert sorted(map(placed.count, "ab")) == [1, 3]
