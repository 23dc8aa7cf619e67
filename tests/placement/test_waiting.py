"""Waiting costs something: no task is kept from room that it could use, or made to time out."""

import pytest
from msgspec.structs import replace

from moorage.model import names
from moorage.model.autoscaling import Autoscaler
from moorage.model.constraints import Constraints
from moorage.model.pods import Role
from moorage.model.resources import SLOT
from moorage.model.tasks import Access, Claim
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import Helper, size
from tests.simulation.lengths import Storage
from tests.simulation.ruled import PORT, repelling


def timed(case, **timeouts):
    case.timeouts = timeouts
    return case


def test_task_in_no_group_borrows_another_runs_held_room():
    scene = Scene([node("n", 16)], [run("release", (0, 60), (12, 1)), run("checks", (8, 1), at=3, claims=())])
    scene.world.run(10)

    assert scene.bound("checks")[0] < 5
    assert scene.held() == size(12)


def test_task_in_no_group_borrows_from_no_higher_priority_until_its_time_runs_short():
    checks = timed(run("checks", (8, 1), at=3, claims=()), t0=200)
    scene = Scene([node("n", 16)], [run("release", (0, 60), (12, 1), priority=10), checks])
    scene.world.run(40)

    assert 22 <= scene.bound("checks")[0] < 25


@pytest.mark.parametrize(("overcommit", "starts"), [(4, range(2, 3)), (1, range(30, 99))])
def test_far_off_peaks_keep_no_group_from_idle_room_unless_lending_is_off(overcommit, starts):
    nightly = [run(f"nightly{i}", (0, 30), (15, 1)) for i in range(4 if overcommit > 1 else 1)]
    scene = Scene([node("n", 16)], [*nightly, run("unit", (6, 1), at=2)], overcommit=overcommit)
    scene.world.run(60)

    assert int(scene.bound("unit")[0]) in starts


def test_first_task_starts_in_time_on_the_node_that_could_finish_the_run():
    scene = Scene([node("small", 8), node("large", 16)], [timed(run("r", (1, 1), (12, 1), at=1), t0=30)])
    scene.simulation._other_pod(size(10), 40, node="large")
    scene.world.run(60)

    when, where = scene.bound("r-t0")
    assert where == "large" and when < 6
    assert scene.simulation.succeeded() == {"run-r"}
    assert "Task t0 times out in 2" in scene.writes("Record r Placed")[0]


def test_first_task_starts_within_its_budget_though_no_node_could_finish_the_run():
    scene = Scene([node("n", 8)], [timed(run("r", (1, 1), (12, 1)), t0=60)])
    scene.world.run(60)

    assert 5 <= scene.bound("r-t0")[0] < 8
    assert "times out in 5" in scene.writes("Record r NoSuitableNode")[0]


def test_older_task_has_its_node_drain_however_long_that_takes():
    large = timed(run("large", (1, 2), (14, 1), at=1), t1=80)
    scene = Scene([node("n", 16)], [run("long", (8, 40)), large, run("young", (1, 12), (4, 60), at=2)])
    scene.world.run(60)

    assert scene.bound("large-t1")[0] < scene.bound("young-t1")[0]


def test_of_two_tasks_that_must_take_turns_the_one_that_times_out_first_goes_first():
    scene = Scene([node("n", 16)], [timed(run("r", (12, 20), (12, 5), parallel=True), t0=60, t1=15)])
    scene.world.run(60)

    assert scene.simulation.succeeded() == {"run-r"}


@pytest.mark.parametrize(("timeout", "first"), [(30, "t2"), (300, "t1")])
def test_task_in_no_group_takes_turns_with_its_runs_group_by_their_timeouts(timeout, first):
    case = change(run("r", (6, 5), (12, 40), (6, 2)), "t2", after=("t0",), claims=())
    scene = Scene([node("a", 16)], [timed(case, t1=150, t2=timeout)])
    scene.world.run(60)

    assert min(("t1", "t2"), key=lambda task: scene.bound(f"r-{task}") or (60,)) == first


def test_group_starts_beside_a_task_in_no_group_that_has_the_room_of_its_peak_for_now():
    scene = Scene([node("a", 16)], [run("loose", (10, 20), claims=()), run("r", (1, 2), (12, 2), at=1)])
    scene.world.run(30)

    assert scene.bound("r-t0")[0] < 3 and 20 < scene.bound("r-t1")[0] < 23


def test_lender_with_little_time_moves_without_waiting_for_its_room():
    lender = timed(run("lender", (1, 5), (12, 1)), t1=25)
    scene = Scene([node("n", 16)], [lender, run("borrower", (12, 3600), at=1)])
    scene.world.after(4, scene.world.put, "nodes", "new", node("new", 16))
    scene.world.run(20)

    assert scene.bound("lender-t1")[1] == "new" and "run-lender" in scene.simulation.succeeded()


def test_run_that_asks_for_no_hold_gets_none():
    case = run("r", (0, 10), (12, 1))
    case.holds = False
    scene = Scene([node("n", 16)], [case])
    scene.world.after(3, scene.simulation._other_pod, size(8), 2)
    scene.world.run(20)

    assert scene.bound("other")[0] < 4 and not scene.writes("MakeHold")
    assert scene.simulation.succeeded() == {"run-r"}


def test_each_pod_that_a_hold_keeps_waiting_is_told_once_whose_it_is():
    scene = Scene([node("n", 16)], [run("r", (0, 60), (12, 1))])
    for memory in (8, 8, 20):
        scene.world.after(3, scene.simulation._other_pod, size(memory))
    scene.world.run(50)

    told = scene.writes("Notify")
    assert len(told) == len({line.split()[1] for line in told}) == 2
    assert all("run a/r" in line and 'moorage.dev/hold: "false"' in line for line in told)


def test_pod_that_a_task_may_be_waiting_for_gets_the_room_at_half_of_the_tasks_time():
    scene = Scene([node("n", 16)], [timed(run("r", (0, 50), (12, 1)), t0=60)])
    scene.world.after(3, scene.simulation._other_pod, size(8), 2)
    scene.world.run(60)

    assert 29 <= scene.bound("other")[0] < 32
    assert scene.simulation.succeeded() == {"run-r"}


@pytest.mark.parametrize(("run_begins", "is_let_in"), [(0, True), (4, False)])
def test_holds_make_way_at_half_time_for_a_pod_of_an_earlier_task_but_not_for_an_older_one(run_begins, is_let_in):
    case = timed(run("r", (0, 10), (0, 50), (12, 1), at=run_begins), t1=60)
    scene = Scene([node("n", 16)], [case])
    # It takes the room that the other pod needs until the run has its hold.
    scene.simulation._other_pod(size(4), 8, name="early")
    scene.world.after(2, scene.simulation._other_pod, size(13))
    scene.world.run(55)

    assert bool(scene.bound("other")) == is_let_in and scene.pods(Role.ANCHOR)


def test_one_group_at_a_time_leaves_for_the_room_that_another_node_has_to_spare():
    runs = [run(name, (0, 4), (12, 60), at=at) for at, name in enumerate(("first", "second", "third", "fourth"))]
    scene = Scene([node("n", 16)], runs)
    scene.world.after(8, scene.world.put, "nodes", "new", node("new", 16))
    scene.world.run(25)

    assert [scene.bound(f"{name}-t1")[1] for name in ("first", "second")] == ["n", "new"]
    assert len(scene.writes("DeletePod anchor")) == 1


def test_task_that_waits_for_its_volume_keeps_no_room_from_a_run_that_is_not_moorages():
    scene = Scene([node("n", 16)], [run("slow", (12, 1)), run("theirs", (8, 1), at=3, claims=(), mode="disabled")])
    scene.simulation.scheduler._provision = lambda key, node: None
    scene.world.run(10)

    assert scene.bound("theirs")[0] < 5 and not scene.bound("slow-t0")


def test_runs_own_pod_goes_before_a_task_that_only_waits_for_another_to_wind_down():
    case = change(run("r", (6, 1), (12, 40), (1, 2)), "t2", after=("t0",))
    case.helper = Helper("t2", "t2", size(8))
    scene = Scene([node("n", 16)], [case])
    scene.world.run(40)

    assert scene.bound("helper")[0] < scene.bound("r-t1")[0]


def test_task_in_no_group_borrows_as_soon_as_the_task_that_repelled_it_has_ended():
    release = change(run("release", (0, 70), (0, 100), (12, 1)), "t0", labels=((names.PIPELINE_TASK, "t0"),))
    checks = run("checks", (8, 1), at=3, claims=(), constraints=repelling("t0"))
    scene = Scene([node("n", 16), node("tiny", 1)], [release, checks])
    # Each that ends makes the scheduler try again.
    for seconds in range(5, 70, 3):
        scene.simulation._other_pod(size(0), seconds, node="tiny")
    scene.world.run(200)

    assert 0 < scene.bound("checks")[0] - scene.when("ended", "release-t0")[0] < 3


def test_new_leader_goes_on_saying_that_an_anchor_is_pending():
    scene = Scene([node("n", 16)], [run("r", (1, 5))])
    scene.simulation.scheduler.storage = Storage(provision=200)
    scene.world.run(20)
    scene.simulation.crash(None)
    scene.world.run(40)

    assert [write.partition(":")[0] for write in scene.writes("Annotate")] == ["Annotate r AnchorPending"]


def test_run_that_can_wait_no_longer_starts_away_from_a_claim_that_only_a_later_task_needs():
    cache = Claim("cache")
    later = change(run("later", (4, 5), (4, 5), at=2), "t1", claims=(Claim("later-src"), cache))
    scene = Scene([node("a", 16), node("b", 16)], [run("first", (16, 1000), claims=(cache,)), later], shared=[cache])
    scene.world.run(1100)

    assert scene.bound("later-t0")[0] < 370
    assert scene.simulation.succeeded() == {"run-first", "run-later"}


def test_run_that_can_wait_no_longer_gets_the_pod_slot_of_an_anchor():
    small = node("n", 16)
    small = replace(small, allocatable=size(16, 64) + SLOT * 4)
    scene = Scene([small], [run("r", (1, 1000), (1, 1000), (1, 1000), (1, 5), parallel=True)])
    scene.world.run(400)

    assert scene.bound("r-t3")[0] < 370


def test_run_waits_for_no_new_node_where_only_its_anchor_lacks_a_pod_slot():
    scene = Scene([replace(node("n", 16), allocatable=size(16, 8) + SLOT * 2)], [run("r", (1, 5), (12, 5))])
    scene.world.put("autoscalers", "autoscaler", Autoscaler("simulated"))
    scene.world.run(20)

    assert scene.simulation.succeeded() == {"run-r"}


def test_run_with_a_task_that_has_no_node_waits_for_no_zone_once_its_budget_is_spent():
    odd = change(run("odd", (4, 5), (1, 5), (12, 5), at=2), "t1", constraints=Constraints((("gpu", "yes"),)))
    scene = Scene([node("large", 16, zone="b"), node("small", 8)], [run("first", (16, 1000)), odd])
    scene.world.run(400)

    assert scene.bound("odd-t0")[1] == "small"


def test_task_in_no_group_borrows_as_soon_as_its_volume_has_been_made_for_another_node():
    shared = Claim("shared", Access.MANY)
    checks = run("checks", (8, 1), at=3, claims=(shared,))
    scene = Scene([node("n", 16), node("tiny", 1)], [run("release", (0, 300), (12, 1)), checks], shared=[shared])
    scene.world.run(2)
    scene.simulation.scheduler.storage = Storage(provision=80)
    scene.simulation._other_pod(size(0), claims=("shared",), constraints=only_on("tiny"))
    # Each that ends makes the scheduler try again.
    for seconds in range(3, 150, 3):
        scene.simulation._other_pod(size(0), seconds, node="tiny")
    scene.world.run(250)

    made = next(float(line[0]) for line in scene.lines if line[1] == "bound" and float(line[0]) > 20) - scene.began
    assert scene.bound("checks")[0] < made + 6


def test_run_with_little_time_leaves_a_node_that_has_filled_up_for_one_with_room_for_its_first_task():
    theirs = run("theirs", (14, 300), at=2, claims=(), mode="disabled")
    scene = Scene([node("a", 16), node("b", 16)], [timed(run("r", (3, 5), (13, 5), at=1), t0=100), theirs])
    scene.simulation.scheduler.storage = Storage(provision=6)
    scene.simulation._other_pod(size(10), 500, node="b")
    scene.world.run(40)

    assert (scene.bound("theirs")[1], scene.bound("r-t0")[1]) == ("a", "b")


def test_group_that_the_queue_sends_back_does_not_leave_again_at_once():
    """With its budget spent it would settle for the other node, but the queue prefers the one that has its peak."""
    theirs = run("theirs", (1, 1000), claims=(), mode="disabled", constraints=PORT)
    ours = change(run("ours", (1, 5), (6, 5), at=1), "t1", pods=3, constraints=PORT)
    scene = Scene([node("large", 32)], [theirs, ours])
    scene.world.run(20)
    scene.world.put("nodes", "small", node("small", 8))
    scene.world.run(500)

    assert len(scene.writes("Record ours Placed") + scene.writes("Record ours Moved")) < 8
