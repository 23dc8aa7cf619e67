"""How a group keeps its room from one task to the next."""

import pytest
from msgspec.structs import replace

from moorage.model.constraints import Constraints, Taint, Toleration
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT
from moorage.model.selectors import Selector
from moorage.model.tasks import Access, Claim
from moorage.placement.state.fit import is_kept_out
from moorage.placement.state.node import NodeState
from moorage.placement.writes import MakeAnchor
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import size
from tests.simulation.installs import ENABLED
from tests.simulation.kubernetes import total
from tests.simulation.lengths import Storage
from tests.simulation.ruled import PORT


def test_pod_that_fits_beside_its_held_room_goes_with_one_write():
    scene = Scene([node("n", 32)], [run("r", (0, 5), (12, 5))])
    scene.world.run(4)
    scene.lines.clear()
    scene.world.run(5, lambda: scene.bound("r-t1"))

    assert [write.split()[0] for write in scene.writes()] == ["Ungate"]


def test_pod_that_needs_its_held_room_is_nominated_before_the_hold_shrinks():
    scene = Scene([node("n", 16)], [run("r", (0, 5), (12, 5))])
    scene.world.run(4)
    scene.lines.clear()
    scene.world.run(5, lambda: scene.bound("r-t1"))

    assert [write.split()[0] for write in scene.writes()] == ["Nominate", "ResizeHold", "Ungate"]


def test_pod_without_a_nomination_gets_its_held_room_when_a_rival_is_faster():
    scene = Scene([node("n", 32)], [run("r", (0, 5), (12, 5))])
    scene.world.run(4)
    scene.lines.clear()
    scene.world.run(5, lambda: scene.writes("Ungate"))
    scene.simulation._other_pod(size(20), node="n")
    assert not scene.bound("r-t1")
    scene.world.run(3)

    assert scene.bound("r-t1")[1] == "n"
    assert scene.writes("Nominate r-t1")


@pytest.mark.parametrize(
    ("memory", "selector", "early"),
    [(20, (), True), (40, (), False), (4, (("no-such", "label"),), False)],
    ids=["wants the room", "fits no node", "fits beside the hold"],
)
def test_running_tasks_room_is_held_early_only_where_a_pod_waits_for_it(memory, selector, early):
    scene = Scene([node("n", 32)], [run("r", (20, 10), (20, 5))])
    scene.world.run(3)
    scene.simulation._other_pod(size(memory), constraints=Constraints(selector))
    scene.world.run(3)

    assert scene.held() == size(20 if early else 0)


def test_room_is_held_from_the_kubelets_warning():
    scene = Scene([node("n", 32)], [change(run("r", (20, 3), (0, 30), (20, 1)), "t1", claims=())])
    scene.world.run(10, lambda: scene.when("ended", "r-t0"))

    assert scene.held() == size(20)


def test_rival_gets_no_room_though_the_watch_of_pods_stalls_when_a_task_ends():
    scene = Scene([node("n", 32)], [run("r", (20, 5), (20, 1), (1, 1))])
    scene.world.run(3)
    scene.simulation._other_pod(size(20))
    scene.world.run(2)
    scene.simulation.replica.stalled_until["pods"] = scene.world.now + 20
    scene.world.run(40)

    assert 20 < scene.bound("r-t1")[0] < scene.bound("other")[0]


def test_group_that_takes_turns_on_one_claim_keeps_its_room_when_another_runs_hold_goes():
    exclusive = (Claim("turns-src", Access.ONE_POD),)
    turns = run("turns", (10, 6), (10, 6), (10, 6), parallel=True, mode="isolate-pipelinerun", claims=exclusive)
    scene = Scene([node("n", 16)], [turns, run("brief", (1, 5), (4, 1), at=1)])
    scene.world.after(3, scene.simulation._other_pod, size(8))
    scene.world.run(40)

    assert scene.when("run done", "brief")[0] < scene.when("run done", "turns")[0]
    assert max(scene.bound(f"turns-t{index}")[0] for index in range(3)) < scene.bound("other")[0]


def test_tasks_with_one_host_port_take_turns_on_their_node():
    web = Constraints(ports=("8080/TCP",))
    scene = Scene([node("a", 16), node("b", 16)], [run("r", (1, 20), (1, 20), parallel=True, constraints=web)])
    scene.world.run(50)

    assert scene.bound("r-t0")[1] == scene.bound("r-t1")[1]
    assert scene.when("run done", "r") and not scene.when("scheduler refuses", "r-")


def _cancel_task(scene, pod):
    scene.world.change("task_runs", pod.owner, done=True)


def _delete_pod(scene, pod):
    scene.simulation.kubelets.remove(pod.uid)


def _taint_node(scene, pod):
    scene.world.change("nodes", "n", taints=(Taint("maintenance"),))


def _lent_to_a_nominated_pod():
    tolerant = Constraints(tolerations=(Toleration("maintenance", "Exists"),))
    scene = Scene([node("n", 32)], [run("lender", (0, 60), (20, 1), constraints=tolerant), run("b", (20, 1), at=3)])
    scene.world.run(2)
    scene.simulation.scheduler._provision = lambda *_: None
    scene.world.run(3)
    [pod] = (pod for pod in scene.pods(Role.TASK) if pod.nominated)
    return scene, pod


@pytest.mark.parametrize("befall", [_cancel_task, _taint_node])
def test_lenders_room_stays_held_when_moorage_withdraws_a_nominated_pod(befall):
    scene, pod = _lent_to_a_nominated_pod()
    kept = []
    scene.world.listeners.append(lambda *_: kept.append(total(p for p in scene.world.pods.values() if p.nominated)))

    befall(scene, pod)
    scene.world.run(2)

    assert pod.uid not in (pod.uid for pod in scene.pods(Role.TASK) if pod.nominated)
    assert all(size(20).fits(room) for room in kept)


def test_pending_rival_does_not_get_the_room_of_a_nominated_pod_that_is_deleted():
    scene, pod = _lent_to_a_nominated_pod()
    scene.simulation._other_pod(size(20))
    scene.world.run(2)

    _delete_pod(scene, pod)
    scene.world.run(5)

    assert not scene.bound("other")


def test_holds_do_not_make_way_for_a_pod_whose_run_has_been_deleted():
    scene, _ = _lent_to_a_nominated_pod()
    scene.simulation._other_pod(size(20))
    scene.world.run(2)
    scene.lines.clear()

    scene.simulation.runs["run-b"].deleted = True
    scene.world.remove("runs", "run-b")
    scene.simulation.kubelets.remove(next(each.uid for each in scene.pods(Role.ANCHOR) if each.owner == "run-b"))
    scene.world.run(2)

    assert not scene.writes("Ungate") and size(20).fits(scene.held())


def test_long_task_that_fails_at_once_keeps_its_room_for_the_retry():
    case = change(run("r", (1, 1), (12, 30)), "t1", retries=1)
    case.failures["t1"], case.abrupt = 1, frozenset({"t1"})
    scene = Scene([node("n", 16)], [case], idle_hold=20)
    scene.world.after(5, scene.simulation._other_pod, size(8))
    scene.world.run(70)

    assert scene.bound("r-t1-0-pod1")[0] < scene.bound("other")[0]


def test_holds_make_way_for_no_pod_while_a_rival_waits_for_room_that_is_winding_down():
    big = change(run("big", (20, 5), (0, 5), (20, 1)), "t1", claims=())
    scene = Scene([node("n", 32)], [big, run("small", (0, 5.5), (8, 1))])
    scene.world.run(3)
    scene.simulation._other_pod(size(20))
    scene.world.run(30)

    assert scene.when("created", "small-t1")[0] < scene.when("ended", "big-t0")[0] < scene.bound("small-t1")[0]
    assert scene.bound("big-t2")[0] < scene.bound("other")[0]


def test_higher_priority_that_waits_for_a_pods_claim_does_not_keep_that_pod_from_its_room():
    lock = Claim("lock", Access.ONE_POD)
    runs = [run("low", (14, 1), claims=(lock,)), run("high", (4, 1), at=2, priority=10, claims=(lock,))]
    scene = Scene([node("n", 16)], runs, shared=[lock])
    scene.world.run(1, lambda: scene.writes("Ungate low"))
    scene.simulation._other_pod(size(4), 6, node="n")
    scene.world.run(1, lambda: scene.when("scheduler refuses", "low"))
    scene.world.run(30)

    assert scene.simulation.succeeded() == {"run-low", "run-high"}


@pytest.mark.parametrize(("old_scheduler", "made"), [(False, 1), (True, 4)])
def test_hold_that_can_be_resized_lasts_through_tasks_that_take_all_of_it(old_scheduler, made):
    steps = [(0, 3), (12, 3)] * 4
    scene = Scene([node("n", 16)], [run("r", *steps)], old_scheduler=old_scheduler)
    scene.world.run(60)

    assert scene.when("run done", "r") and not scene.pods(Role.HOLD)
    assert len(scene.writes("MakeHold")) == 2 * made


@pytest.mark.parametrize("old_refusal", ["", "Insufficient memory."])
def test_pod_whose_volume_is_being_made_counts_on_the_node_that_the_scheduler_has_given_it(old_refusal):
    cache = Claim("cache")
    scene = Scene([node("large", 32), node("small", 16)], [run("r", (12, 1), at=2)], shared=[cache])
    scene.simulation.scheduler._provision, provision = lambda *_: None, scene.simulation.scheduler._provision
    other = scene.simulation._other_pod(size(24), claims=("cache",))
    scene.world.run(1)
    scene.world.change("pods", other, refused=old_refusal)
    scene.simulation.scheduler._provision = provision
    scene.world.run(4)

    assert not scene.bound("other") and scene.bound("r-t0")[1] == "small"


def test_refused_pod_does_not_count_on_the_node_for_which_another_pod_has_their_volume_made():
    scene = Scene([node("n", 16)], [run("r", (12, 1), at=5)], shared=[Claim("cache")])
    scene.simulation.scheduler.storage = Storage(provision=100)
    scene.simulation._other_pod(size(20), claims=("cache",))
    scene.world.run(1)
    scene.simulation._other_pod(size(1), claims=("cache",))
    scene.world.run(1)
    scene.simulation.scheduler.storage = Storage()
    scene.world.run(10)

    assert scene.bound("r-t0") and not scene.bound("other")


def test_holds_make_way_for_a_task_that_names_another_profile_of_the_scheduler():
    theirs = run("theirs", (8, 1), at=3, claims=(), mode="disabled", constraints=Constraints(scheduler="batch"))
    scene = Scene([node("n", 16)], [run("r", (0, 60), (12, 1)), theirs])
    scene.world.run(10)

    assert scene.bound("theirs")[0] < 5


def test_task_that_had_to_wait_for_a_port_gets_held_room_as_soon_as_that_is_free():
    theirs = run("theirs", (6, 100), (6, 1), at=3, parallel=True, claims=(), mode="disabled", constraints=PORT)
    scene = Scene([node("n", 16)], [run("r", (0, 200), (15, 1)), theirs])
    scene.world.run(150)

    first, second = sorted(scene.bound(f"theirs-t{index}")[0] for index in range(2))
    assert first < 5 and second < scene.when("ended", "theirs")[0] + 2


def test_hold_makes_way_for_another_teams_task_beside_one_whose_volume_is_still_being_made():
    theirs = [run("slow", (2, 60), at=60, mode="disabled"), run("late", (6, 60), at=61, mode="disabled", claims=())]
    scene = Scene([node("n", 16)], [run("ours", (6, 600), (12, 60)), *theirs])
    scene.world.run(50)
    scene.simulation.scheduler.storage = Storage(provision=100)
    scene.world.run(30)

    assert scene.bound("late-t0")[0] < 63
    assert not scene.bound("slow-t0")


def test_hold_makes_way_for_a_task_under_the_assistant_that_is_seen_before_its_task_run():
    theirs = run("theirs", (0, 60), (6, 60), at=30)
    theirs.namespace = "others"
    ours = run("ours", (2, 600), (14, 60))
    scene = Scene([node("n", 16)], [ours, theirs], take_over=True, namespaces=Selector.from_labels(ENABLED))
    scene.world.run(80)
    scene.simulation.replica.stalled_until["task_runs"] = scene.world.now + 25
    scene.world.run(60)

    assert scene.bound("theirs-t1")[0] < scene.when("created", "theirs-t1")[0] + 3


def test_group_keeps_its_node_while_a_volume_is_made_for_a_task_that_was_refused_once():
    both = (Claim("r-src"), Claim("r-out", Access.MANY))
    scene = Scene([node("n", 16), node("other", 16)], [change(run("r", (1, 10), (6, 10)), "t1", claims=both)])
    scene.simulation.runs["run-r"].case.templates["r-out"] = "anywhere"
    scene.world.run(5)
    scene.simulation.scheduler.storage = Storage(provision=60)
    scene.world.run(10)
    [pod] = [pod for pod in scene.pods(Role.TASK) if not pod.node]
    scene.world.change("pods", pod.uid, refused="Insufficient memory")
    scene.world.run(100, lambda: scene.bound("r-t1"))

    assert scene.bound("r-t1")[1] == scene.bound("r-t0")[1]
    assert not scene.writes("DeletePod r-t1")


def test_claim_for_one_pod_is_not_kept_for_a_task_that_is_far_off():
    lock = Claim("lock", Access.ONE_POD)
    slow = change(run("slow", (16, 3000), (16, 5)), "t1", claims=(Claim("slow-src"), lock))
    scene = Scene([node("a", 16), node("b", 16)], [slow, run("quick", (8, 5), at=5, claims=(lock,))], shared=[lock])
    scene.world.run(3100)

    assert scene.bound("quick-t0")[0] < 10
    assert scene.simulation.succeeded() == {"run-slow", "run-quick"}


def test_run_that_can_wait_no_longer_takes_an_empty_node_before_it_preempts():
    high = run("high", (32, 5), (12, 5), at=2, priority=10, parallel=True)
    scene = Scene([node("a", 16), node("b", 16)], [run("low", (8, 1000)), high])
    scene.world.run(1100)

    assert scene.bound("high-t1")[1] != scene.bound("low-t0")[1]
    assert len(scene.writes("Record high Placed")) == 1
    assert "run-low" in scene.simulation.succeeded()


@pytest.mark.parametrize("take_over", [False, True])
def test_isolated_run_keeps_its_node_while_its_only_pod_is_made_again(take_over):
    runs = [run(name, (1, 50), at=at, mode="isolate-pipelinerun") for name, at in (("first", 0), ("second", 2))]
    scene = Scene([node("n", 16)], runs, take_over=take_over)
    scene.world.run(20)
    scene.simulation.kubelets.remove(next(pod.uid for pod in scene.pods(Role.TASK) if pod.node))
    scene.world.run(20)

    assert [pod.name for pod in scene.pods(Role.TASK) if pod.node] == ["first-t0-0-pod"]
    assert not scene.writes("Record second Placed")


def test_group_that_takes_turns_is_kept_room_for_a_task_that_joins_it_later():
    lock = Claim("lock", Access.ONE_POD)
    turns = run("r", (6, 200), (6, 200), (6, 200), (12, 5), at=2, parallel=True)
    turns = change(turns, "t3", claims=(Claim("r-src"), lock))
    runs = [run("locker", (1, 50), claims=(lock,), constraints=only_on("small")), run("brief", (9, 30)), turns]
    scene = Scene([node("small", 4), node("large", 16)], runs, shared=[lock])
    scene.world.run(100)

    [placement] = scene.simulation.replica.planner.view.ledger.on_node["large"]
    assert placement.assignment.limit["memory"] < placement.need["memory"] == size(12)["memory"]


def test_pod_that_fits_beside_one_profiles_hold_but_not_beside_both_is_kept_out():
    state = NodeState("n")
    state.set_node(node("n", 16))
    for name in ("batch", "default-scheduler"):
        rules = Constraints(scheduler=name)
        state.add(Pod(name, "moorage-system", name, size(6) + SLOT, Role.HOLD, nominated="n", constraints=rules))

    assert is_kept_out(Pod("pod", "a", "pod", size(6) + SLOT), state, state.free)


def test_holds_do_not_make_way_for_a_task_that_outranks_them():
    runs = [run("r", (0, 100), (12, 1)), run("victim", (14, 100), at=2, claims=())]
    scene = Scene([node("n", 16)], [*runs, run("urgent", (4, 5), at=10, priority=10, claims=())])
    scene.world.run(5)
    scene.simulation._other_pod(size(10))
    scene.world.run(20)

    assert scene.bound("urgent") and not scene.bound("other")


def test_anchors_that_come_together_leave_the_last_pod_slot_to_a_hold():
    tiny = replace(node("n", 16), allocatable=size(16, 8) + SLOT * 8)
    scene = Scene([tiny], [run(name, (1, 300), (6, 5)) for name in ("r0", "r1")])
    scene.simulation.denied_until[MakeAnchor] = scene.world.now + 5
    scene.world.run(4)
    others = [scene.simulation._other_pod(size(0), node="n") for _ in range(6)]
    rival = scene.simulation._other_pod(size(14))
    scene.world.run(100)

    for uid in others[:2]:
        scene.world.remove("pods", uid)
    scene.world.run(100)

    assert len(scene.pods(Role.ANCHOR)) == 1
    assert not scene.bound(rival)


def test_anchor_leaves_the_last_pod_slot_to_a_hold_beside_its_own_groups_pods():
    tiny = replace(node("n", 16), allocatable=size(16, 8) + SLOT * 5)
    late = run("late", (1, 100), (1, 100), parallel=True, at=5)
    scene = Scene([tiny], [run("r", (1, 600), (12, 5)), late])
    scene.world.after(3, scene.simulation._other_pod, size(8))
    scene.world.run(500, lambda: scene.bound("late-t1"))
    scene.world.run(5)

    assert scene.bound("late-t0") and scene.bound("late-t1") and not scene.writes("MakeAnchor late")
    assert scene.held()["memory"] >= size(11)["memory"] and not scene.bound("other")


def test_no_anchor_goes_for_a_task_that_only_a_higher_priority_keeps_waiting():
    urgent = run("urgent", (0, 1), (0, 60), (8, 5), priority=10, at=3)
    urgent = change(urgent, "t1", claims=(), constraints=only_on("tiny"))
    runs = [run("r", (0, 10), (12, 5)), run("small", (0, 30), (8, 5)), urgent]
    scene = Scene([node("n", 16), node("tiny", 1)], runs)
    scene.world.run(200)

    assert len(scene.simulation.succeeded()) == 3
    assert len(scene.writes("MakeAnchor")) == 3


def test_room_is_held_again_while_a_volume_is_made_for_a_task_that_the_holds_had_kept_out():
    theirs = run("theirs", (8, 60), at=20, mode="disabled")
    scene = Scene([node("n", 16)], [run("r", (8, 40), (8, 5), (12, 5)), theirs])
    scene.world.run(10)
    scene.simulation._other_pod(size(8))
    scene.simulation.scheduler.storage = Storage(provision=100)
    scene.world.run(100)

    assert scene.bound("r-t1")[0] < 45 and not scene.bound("other")


def test_plain_pod_keeps_its_claim_between_the_making_of_the_volume_and_its_binding():
    cache = Claim("cache")
    ours = run("r", (1, 1), at=5, claims=(cache,), constraints=only_on("b"))
    scene = Scene([node("a", 16), node("b", 16)], [ours], shared=[cache])
    scheduler = scene.simulation.scheduler
    scheduler._finish_binding, finish = lambda _: None, scheduler._finish_binding
    other = scene.simulation._other_pod(size(1), 20, claims=("cache",), constraints=only_on("a"))
    scene.world.run(10)
    finish(other)
    scene.world.run(60)

    assert scene.bound("r-t0")[0] > scene.when("ended", other)[0]


def test_group_does_not_wait_for_the_volume_of_a_workspace_that_only_skipped_tasks_use():
    case = change(run("r", (1, 5), (1, 5), mode="pipelineruns"), "t0", claims=())
    scene = Scene([node("n", 16)], [change(case, "t1", pods=0)], take_over=True)
    scene.simulation.scheduler.storage = Storage(provision=60)
    scene.world.run(100)

    assert scene.bound("r-t0")[0] < 3
