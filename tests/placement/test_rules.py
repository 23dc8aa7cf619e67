"""The scheduler's rules hold for later tasks as for the first, and sizes that are not known leave headroom."""

import json

import pytest
from msgspec.structs import replace

from moorage.model import names
from moorage.model.constraints import Constraints
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, SLOT
from moorage.model.selectors import HOSTNAME, ZONE, Selector
from moorage.model.storage import Capacity, StorageClass, Volume
from moorage.model.tasks import Claim, Scratch
from moorage.placement.settings import Strategy
from moorage.placement.state.buckets import FEW
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.neighbours import Skew
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import size
from tests.simulation.lengths import Storage
from tests.simulation.ruled import PORT, repelling, spread


def places(scene, task, count):
    return [scene.bound(f"r{index}-{task}")[1] for index in range(count)]


@pytest.mark.parametrize("nodes", [20, 4 * FEW])
def test_runs_are_spread_whatever_they_request(nodes):
    scene = Scene([node(f"n{i}", 16) for i in range(nodes)], [run(f"r{i}", (0.25, 60)) for i in range(20)])
    scene.world.run(5)

    assert len(set(places(scene, "t0", 20))) == 20


@pytest.mark.parametrize(("memory", "second"), [(12, "empty"), (2, "large")])
def test_run_that_requests_nothing_takes_an_empty_node_with_as_many_cores_unless_that_is_tiny(memory, second):
    sizes = {"large": size(32, 8), "empty": size(memory, 8)}
    fleet = [replace(node(name, 1), allocatable=room + SLOT * 110) for name, room in sizes.items()]
    scene = Scene(fleet, [run("r0", (0, 60)), run("r1", (0, 60), (0, 60), parallel=True, at=2)])
    scene.world.run(5)

    assert places(scene, "t0", 2) == ["large", second]


def test_node_takes_as_many_more_runs_that_request_little_as_it_is_larger():
    large = replace(node("large", 64), allocatable=size(64, 256) + SLOT * 110)
    scene = Scene([large, node("small", 16)], [run(f"r{i}", (0.25, 60)) for i in range(10)])
    scene.world.run(5)

    assert places(scene, "t0", 10).count("large") == 8


@pytest.mark.parametrize("rule", [PORT, repelling("t1"), spread(), spread(whenUnsatisfiable="ScheduleAnyway")])
def test_runs_whose_later_tasks_would_clash_are_kept_apart_even_when_packing(rule):
    labels = ((names.PIPELINE_TASK, "t1"),)
    runs = [change(run(f"r{i}", (1, 2), (1, 20)), "t1", constraints=rule, labels=labels) for i in range(3)]
    scene = Scene([node(name, 64) for name in "abc"], runs, placement=Strategy.PACK)
    scene.world.run(12)

    assert sorted(places(scene, "t1", 3)) == ["a", "b", "c"]


def test_run_without_rules_keeps_away_from_a_later_task_that_repels_it():
    repellent = change(run("r0", (1, 10), (1, 20)), "t1", constraints=repelling("build"))
    plain = run("r1", (1, 30), at=2, labels=((names.PIPELINE_TASK, "build"),))
    scene = Scene([node("a", 64), node("b", 64)], [repellent, plain], placement=Strategy.PACK)
    scene.world.run(15)

    assert scene.bound("r0-t1")[1] != scene.bound("r1-t0")[1]


def test_run_without_rules_keeps_out_of_the_zone_where_it_would_break_anothers_spread():
    fleet = [node("a1", 64), node("a2", 32), node("b1", 16, zone="b")]
    scene = Scene(fleet, [run("r0", (1, 10), (20, 5), constraints=spread(ZONE)), run("r1", (1, 60), at=2)])
    scene.world.run(20)

    assert scene.bound("r1-t0")[1] == "b1"
    assert scene.bound("r0-t1")[0] < 15


def test_run_waits_for_one_task_to_end_rather_than_break_the_spread_of_another_runs_later_task():
    older = run("r0", (4, 5), (4, 60), (4, 600), constraints=spread())
    older = change(change(older, "t0", constraints=only_on("a")), "t1", claims=(), constraints=only_on("b"))
    younger = run("r1", (4, 100), at=20, constraints=spread())
    scene = Scene([node("a", 16), node("b", 16), node("tiny", 1)], [older, younger])
    scene.world.run(200)

    assert scene.bound("r1-t0")[1] == "b" and max(scene.bound("r1-t0")[0], scene.bound("r0-t2")[0]) < 75


def test_hard_spread_makes_parallel_tasks_take_turns_as_it_would_without_the_pin():
    scene = Scene([node("a", 16), node("b", 16)], [run("r", (1, 5), (1, 5), parallel=True, constraints=spread())])
    scene.world.run(20)

    first, second = sorted(scene.bound(f"r-t{index}") for index in range(2))
    assert first[1] == second[1] and second[0] > first[0] + 5


def test_task_that_has_waited_longest_for_a_hard_spread_goes_before_another_runs_next_task():
    fleet = [node("a1", 16), node("a2", 16), node("b1", 1, zone="b")]
    patient = run("r0", (4, 2), (4, 2), constraints=spread(ZONE))
    busy = change(run("r1", *[(4, 3)] * 6, at=1, constraints=spread(ZONE)), "t0", constraints=Constraints())
    scene = Scene(fleet, [patient, busy])
    scene.world.run(60)

    assert scene.bound("r1-t0")[0] < scene.bound("r0-t1")[0] < scene.bound("r1-t1")[0] < scene.bound("r1-t5")[0]


def test_hard_spread_over_zones_holds_between_nodes_of_one_zone():
    fleet = [node("a1", 16), node("a2", 16), node("b1", 1, zone="b")]
    scene = Scene(fleet, [run(f"r{i}", (4, 5), constraints=spread(ZONE)) for i in range(2)])
    scene.world.run(30)

    first, second = sorted(scene.bound(f"r{index}-t0")[0] for index in range(2))
    assert second > first + 5


@pytest.mark.parametrize(("zones", "broken"), [("aa", ""), ("ab", ZONE)])
def test_pod_on_its_way_breaks_a_spread_only_where_another_domain_is_emptier(zones, broken):
    cluster = Cluster()
    for index, zone in enumerate(zones):
        cluster.apply(None, node(f"n{index}", 16, zone))
    labels = json.dumps({names.PIPELINE_RUN: "r"}).encode()
    sent, waiting = (Pod(uid, "a", uid, SLOT, labels=labels, constraints=spread(ZONE), gated=True) for uid in "pq")
    cluster.apply(None, sent)

    assert Skew(cluster, waiting, {sent.uid: "n0"}).broken_on("n0") == broken


def test_group_with_affinity_rules_can_borrow():
    runs = [run("lender", (1, 60), (15, 1)), run("r", (6, 1), at=2, constraints=repelling("nobody"))]
    scene = Scene([node("n", 16)], runs)
    scene.world.run(10)

    assert scene.bound("r-t0")[0] < 5


def test_nodes_at_their_attach_limit_are_tried_once_and_not_again_by_the_next_run():
    fleet = [node(f"n{i:02}", 16) for i in range(40)] + [node("z", 8)]
    scene = Scene(fleet, [run("r0", (1, 60)), run("r1", (1, 1), at=20)])
    scene.simulation.case.attach_limits.update({each.name: 0 for each in fleet[:-1]})
    scene.world.run(25)

    assert places(scene, "t0", 2) == ["z", "z"]
    assert (len(scene.writes("MakeAnchor r0")), len(scene.writes("MakeAnchor r1"))) == (41, 1)


def test_only_node_is_not_ruled_out_by_a_refusal():
    scene = Scene([node("n", 16)], [run("r0", (1, 16)), run("r1", (1, 1), at=2)])
    scene.simulation.case.attach_limits["n"] = 1
    scene.world.run(25)

    # Its volume has yet to be made, but it does not sit out the 30 s for which a node is ruled out.
    assert scene.bound("r1-t0")[0] < scene.when("ended", "r0-t0")[0] + 5


def test_what_a_webhook_adds_to_the_first_pod_is_counted_for_the_later_ones():
    case = run("r", (2, 1), (17, 1))
    case.sidecar = size(2)
    case.predicted = tuple(replace(task, requests=task.requests - case.sidecar) for task in case.tasks)
    scene = Scene([node("a", 16), node("b", 32)], [case], placement=Strategy.PACK)
    scene.world.run(10)

    assert scene.bound("r-t0")[1] == scene.bound("r-t1")[1] == "b"


def test_run_starts_though_a_later_task_would_fit_nowhere_with_what_was_added_to_its_first_pod():
    case = run("r", (1, 1), (20, 1))
    case.tasks = (replace(case.tasks[0], constraints=Constraints(((HOSTNAME, "host-a"),))), case.tasks[1])
    scene = Scene([node("a", 16), node("b", 32)], [case])
    scene.world.run(30)

    assert scene.simulation.succeeded() == {"run-r"}


def test_node_that_the_peak_would_fill_to_the_brim_is_the_last_choice():
    scene = Scene([node("exact", 8), node("roomy", 9)], [run("r", (1, 1), (8, 1))], placement=Strategy.PACK)
    scene.world.run(5)

    assert scene.bound("r-t0")[1] == "roomy"


def test_task_of_unknown_size_gets_a_large_node():
    case = run("r", (1, 1), (12, 1))
    case.predicted = (case.tasks[0], replace(case.tasks[1], requests=NOTHING, unknown=("Its Task was not found.",)))
    scene = Scene([node("a", 8), node("b", 32), node("c", 8)], [case], placement=Strategy.PACK)
    scene.world.run(10)

    assert scene.bound("r-t0")[1] == scene.bound("r-t1")[1] == "b"


def test_empty_node_comes_before_the_headroom_of_a_busy_one():
    case = run("r", (1, 1), at=1)
    case.predicted = (replace(case.tasks[0], unknown=("The width of its matrix depends on a result.",)),)
    scene = Scene([node("large", 64), node("small", 8)], [run("first", (1, 60)), case])
    scene.world.run(5)

    assert (scene.bound("first")[1], scene.bound("r-t0")[1]) == ("large", "small")


def test_run_is_not_sent_where_a_run_that_was_just_placed_would_break_its_spread():
    runs = [run("r0", (20, 30), constraints=spread()), run("r1", (1, 1), (10, 1), constraints=spread())]
    scene = Scene([node("large", 32), node("small", 8)], runs)
    scene.world.run(1.5)

    assert len(scene.writes("MakeAnchor")) == 1


def test_run_with_little_time_leaves_a_node_that_refuses_it_for_one_that_will_have_room_later():
    case = run("r", (0, 1), (12, 1), at=1)
    case.timeouts = {"t0": 9}
    scene = Scene([node("busy", 16), node("full", 16)], [case])
    scene.simulation.case.attach_limits["full"] = 0
    scene.simulation._other_pod(size(10), 20, node="busy")
    scene.world.run(40)

    assert scene.simulation.succeeded() == {"run-r"}


def _host(name):
    return Selector.from_labels({HOSTNAME: f"host-{name}"})


@pytest.mark.parametrize(
    "storage",
    [
        [StorageClass("fast", topology=_host("c"))],
        [StorageClass("fast"), Capacity("1", "fast", _host("a"), 1), Capacity("2", "fast", _host("c"), 9)],
        [
            StorageClass("fast", provisions=False),
            Volume("1", _host("a"), "fast", True, 1),
            Volume("2", _host("c"), "fast", True, 9),
        ],
    ],
    ids=["allowed topology", "capacity", "static volumes"],
)
def test_run_goes_where_a_later_tasks_ephemeral_volume_can_be_made(storage):
    case = change(run("r", (1, 1), (1, 1)), "t1", scratch=(Scratch("fast", 5),))
    scene = Scene([node(name, 16) for name in "abc"], [case])
    for each in storage:
        scene.simulation.replica.cluster.apply(None, each)
    scene.world.run(5)

    assert scene.bound("r-t0")[1] == "c"


def test_room_of_a_run_with_another_scheduler_is_held_against_both():
    scene = Scene([node("n", 32)], [run("r", (0, 60), (20, 1), constraints=Constraints(scheduler="batch"))])
    scene.world.run(5)

    holds = [pod for pod in scene.world.pods.values() if pod.held_node]
    assert sorted((hold.constraints.scheduler, hold.requests) for hold in holds) == [
        ("batch", size(20)),
        ("default-scheduler", size(20)),
    ]


def test_second_name_that_is_a_profile_of_the_default_scheduler_is_not_blocked_by_its_two_holds():
    # The simulated scheduler counts every nomination, as one process with two profiles does.
    scene = Scene([node("n", 32)], [run("r", (0, 5), (20, 1), constraints=Constraints(scheduler="batch"))])
    scene.world.run(15)

    assert scene.bound("r-t1")[0] < 10


def test_anchor_that_was_long_refused_comes_as_soon_as_a_task_has_been_bound():
    scene = Scene([node("n", 16)], [run("r", (1, 100), (1, 5))])
    limits = scene.simulation.case.attach_limits
    limits["n"] = 0
    scene.world.run(400, lambda: len(scene.writes("DeletePod anchor")) == 4)

    # A pod that leaves makes the scheduler try the task again.
    del limits["n"]
    scene.simulation._other_pod(size(1), 1, node="n")
    scene.world.run(30, lambda: scene.bound("r-t0"))
    scene.world.run(2)

    assert [pod.node for pod in scene.pods(Role.ANCHOR)] == ["n"]


def test_queued_run_starts_as_soon_as_a_pod_on_another_node_no_longer_breaks_its_spread():
    fleet = [node("a1", 32), node("a2", 8), node("b", 8, zone="b")]
    scene = Scene(
        fleet, [run("r0", (4, 300), constraints=only_on("a2")), run("r1", (20, 5), at=2, constraints=spread(ZONE))]
    )
    scene.world.run(400)

    assert 0 < scene.bound("r1-t0")[0] - scene.when("ended", "r0-t0")[0] < 2


def test_run_with_little_time_stays_with_a_node_that_refused_it_where_its_spread_bars_the_other():
    hurried = run("r1", (1, 5), at=2, constraints=spread())
    hurried.timeouts = {"t0": 150}
    scene = Scene([node("a", 16), node("b", 16)], [run("r0", (4, 300), constraints=only_on("a")), hurried])
    limits = scene.simulation.case.attach_limits
    limits["b"] = 0
    scene.world.run(45)

    del limits["b"]
    scene.simulation._other_pod(size(1), 1, node="b")
    scene.world.run(5)

    assert scene.bound("r1-t0")[1] == "b"


def test_run_with_little_time_leaves_a_node_that_its_spread_bars_for_one_with_room_for_its_first_task():
    hurried = run("r", (3, 5), (13, 5), constraints=spread())
    hurried.timeouts = {"t0": 100}
    scene = Scene(
        [node("a", 16), node("b", 16)], [hurried, run("other", (1, 300), at=1, claims=(), constraints=only_on("a"))]
    )
    scene.simulation.scheduler.storage = Storage(provision=6)
    scene.simulation._other_pod(size(10), 200, node="b", namespace="b")
    scene.world.run(30)

    assert scene.bound("r-t0")[1] == "b"


def test_group_does_not_leave_a_node_where_another_runs_assistant_has_its_claim():
    tools = Claim("tools")
    first = run("first", (1, 200), (1, 30), parallel=True, mode="pipelineruns", claims=())
    first = change(change(first, "t0", constraints=PORT), "t1", claims=(tools,))
    second = run("second", (1, 5), at=2, mode="pipelineruns", claims=(tools,), constraints=PORT)
    scene = Scene([node("a", 16), node("b", 16)], [first, second], shared=[tools], take_over=True)
    scene.world.run(300)

    assert scene.simulation.succeeded() == {"run-first", "run-second"}
    assert len(scene.writes("Record second Placed")) <= 2


def test_task_that_its_node_refuses_keeps_no_place_in_a_spread_and_does_not_break_it_later():
    stuck = run("stuck", (20, 5), constraints=spread(ZONE))
    second = run("second", (12, 200), at=10, constraints=spread(ZONE))
    scene = Scene([node("large", 24), node("medium", 16), node("tiny", 1, zone="b")], [stuck, second])
    limits = scene.simulation.case.attach_limits
    limits["large"] = 0
    scene.world.run(30)

    del limits["large"]
    scene.simulation._other_pod(size(1), 1, node="large")
    scene.world.run(400)

    assert scene.bound("second-t0")[0] < 20
    assert scene.bound("stuck-t0")[0] > scene.when("steps ended", "second-t0")[0]
