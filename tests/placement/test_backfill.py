"""The rule for waiting, at any length of tasks: who may pass an older task, and what a run's budget bounds."""

import pytest

from moorage.model.storage import Volume
from moorage.placement.state.runs import Prediction
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import size

LENGTHS = pytest.mark.parametrize("seconds", [3, 30, 120])


def stream(seconds, count=10, **fields):
    return [run(f"s{i}", (4, seconds), at=i * seconds / 2, **fields) for i in range(count)]


def wait_of(scene, name):
    return scene.bound(name)[0] - scene.when("created", name)[0]


@LENGTHS
@pytest.mark.parametrize("has_its_node", [False, True], ids=["in the queue", "on its node"])
@pytest.mark.parametrize("without_a_claim", ["", "small", "large"])
def test_large_task_does_not_wait_for_the_last_of_the_small_ones(seconds, has_its_node, without_a_claim):
    small = stream(seconds, **({"claims": ()} if without_a_claim == "small" else {}))
    steps = [(0, seconds / 10)] * has_its_node + [(14, 1)]
    large = run("large", *steps, at=0.7 * seconds, **({"claims": ()} if without_a_claim == "large" else {}))
    scene = Scene([node("n", 16)], [*small, large])
    scene.world.run(6 * seconds + 10)

    assert wait_of(scene, f"large-t{len(steps) - 1}") < 1.5 * seconds + 4


@pytest.mark.parametrize("has_its_node", [False, True], ids=["in the queue", "on its node"])
@pytest.mark.parametrize(("memory", "passes"), [(2, True), (4, False)])
def test_younger_run_passes_at_once_if_it_takes_none_of_the_older_tasks_room(has_its_node, memory, passes):
    large = run("large", *[(0, 1)] * has_its_node, (14, 1), at=1)
    scene = Scene([node("n", 16)], [run("long", (8, 100)), large, run("young", (memory, 1000), at=10)])
    scene.world.run(150)

    assert (wait_of(scene, "young") < 2) == passes
    assert scene.bound(f"large-t{int(has_its_node)}")[0] < 105


@pytest.mark.parametrize("has_its_node", [False, True], ids=["in the queue", "on its node"])
def test_younger_run_passes_once_it_is_expected_to_end_before_the_task_in_the_way(has_its_node):
    large = run("large", *[(0, 1)] * has_its_node, (14, 1), at=1)
    scene = Scene([node("n", 16)], [run("long", (8, 2000)), large, run("young", (4, 10), at=100)])
    scene.world.run(300)

    assert 180 < scene.bound("young")[0] < 215


def test_tasks_that_have_passed_and_run_on_let_no_further_one_pass():
    young = [run(f"young{i}", (4, 900), at=at) for i, at in enumerate((200, 700))]
    scene = Scene([node("n", 16)], [run("long", (8, 600)), run("large", (14, 1), at=1), *young])
    scene.world.run(1000)

    assert scene.bound("young0")[0] < 202 and not scene.bound("young1")


def test_only_one_node_drains_for_the_first_in_the_queue():
    runs = [run("a", (8, 100)), run("b", (8, 150), at=20), run("large", (14, 1), at=30), run("young", (4, 500), at=40)]
    scene = Scene([node("n0", 16), node("n1", 16)], runs)
    scene.world.run(110)

    assert scene.bound("young")[1] == scene.bound("b")[1] and scene.bound("young")[0] < 42
    assert scene.bound("large")[1] == scene.bound("a")[1]


@pytest.mark.parametrize("fails_over", [False, True])
@pytest.mark.parametrize("claims", [{}, {"claims": ()}], ids=["in a group", "in no group"])
def test_waits_of_a_runs_tasks_come_out_of_one_budget(claims, fails_over):
    chain = run("chain", *[(6, 60)] * 12, at=5, **claims)
    chain.timeout = 900
    scene = Scene([node("n", 16)], [run("release", (1, 1000), (12, 1), priority=10), chain])
    if fails_over:
        scene.world.after(120, scene.simulation.crash, None)
    scene.world.run(900)

    assert 85 < wait_of(scene, "chain-t0") < 93
    assert max(wait_of(scene, f"chain-t{index}") for index in range(1, 12)) < 4
    assert "run-chain" in scene.simulation.succeeded()


def test_clock_that_is_behind_does_not_stretch_a_budget():
    scene = Scene([node("n", 16)], [run("release", (1, 1000), (12, 1), priority=10), run("low", (6, 1), at=5)])
    scene.world.wall_step = -3600
    scene.world.run(400)

    assert 355 < wait_of(scene, "low") < 363


def test_task_that_may_fail_and_fits_nowhere_delays_no_other():
    case = change(run("r", (1, 35), (64, 1), (12, 5)), "t1", optional=True)
    case.timeouts = {"t1": 3}
    scene = Scene([node("small", 8), node("large", 16)], [case])
    scene.world.run(60)

    assert scene.bound("r-t0")[0] < 2 and scene.bound("r-t0")[1] == "large"
    assert scene.simulation.succeeded() == {"run-r"}


@pytest.mark.parametrize(("is_portable", "first_on"), [(True, "small"), (False, "large")])
def test_spent_run_starts_on_a_node_that_it_must_leave_only_where_its_volume_could(is_portable, first_on):
    scene = Scene([node("small", 8), node("large", 16)], [run("full", (16, 600)), run("r", (1, 5), (12, 5), at=1)])
    if is_portable:
        scene.world.put("volumes", "seen", Volume("seen", storage_class="zonal"))
    else:
        scene.simulation.runs["run-full"].case.templates["full-src"] = "local"
    scene.world.run(650)

    assert scene.bound("r-t0")[1] == first_on and "run-r" in scene.simulation.succeeded()


@pytest.mark.parametrize(("left", "moves"), [(10, False), (100, True)])
def test_group_moves_only_when_that_starts_it_sooner(left, moves):
    # It has run for long enough to be expected to last until its timeout.
    borrower = run("borrower", (12, 217 + left), at=1)
    borrower.timeouts = {"t0": 220 + left}
    scene = Scene([node("n", 16)], [run("lender", (1, 220), (12, 1)), borrower])
    scene.world.after(10, scene.world.put, "nodes", "new", node("new", 16))
    scene.world.run(400)

    assert scene.bound("lender-t1")[1] == ("new" if moves else "n")


def test_group_moves_rather_than_wait_for_a_task_that_seems_to_have_timed_out():
    borrower = run("borrower", (12, 900), at=5, claims=(), constraints=only_on("a"))
    runs = [run("blocker", (13, 30), constraints=only_on("b")), run("lender", (1, 60), (12, 1), at=1), borrower]
    scene = Scene([node("a", 16), node("b", 13)], runs)
    scene.world.run(50)
    scene.world.wall_step = 7200
    scene.world.run(100)

    assert scene.bound("lender-t0")[1] == scene.bound("borrower")[1] == "a"
    assert scene.bound("lender-t1")[1] == "b"


def test_spent_run_sits_out_no_pause_after_a_refusal():
    case = run("r", (1, 1), at=1)
    case.timeouts = {"t0": 100}
    scene = Scene([node("a", 16), node("b", 16)], [case])
    limits = scene.simulation.case.attach_limits
    limits.update(a=0, b=0)
    scene.world.after(40, lambda: (limits.clear(), scene.simulation.scheduler.wake()))
    scene.world.run(60)

    assert scene.bound("r-t0")[0] < 43


def test_wait_for_a_slow_prediction_comes_out_of_the_budget():
    case = run("r", (1, 1))
    case.timeouts = {"t0": 40}
    scene = Scene([node("n", 16)], [case])
    scene.simulation.replica.runs._predict = lambda run: Prediction.empty(run)._replace(missed=True, pending=True)
    scene.world.run(10)

    assert "Predicting" in scene.writes("Annotate r")[0] and 3 < scene.bound("r-t0")[0] < 6


def test_spent_run_starts_whichever_of_its_waiting_tasks_has_room():
    case = change(run("r", (1, 1), (8, 1), (64, 1), parallel=True), "t0", requests=size(1, 60))
    case.timeout = 100
    scene = Scene([node("n", 16)], [case, change(run("busy", (0, 500)), "t0", requests=size(0, 60))])
    scene.world.run(20)

    assert scene.bound("r-t1")[0] < 12 and not scene.bound("r-t0")


def test_neither_a_scout_nor_a_task_that_winds_down_puts_off_an_expected_start():
    runs = [run("old", (4, 1000)), run("new", (4, 150), at=200), run("large", (12, 1), at=210)]
    scene = Scene([node("n", 16)], [*runs, run("young", (4, 1000), at=250)])
    scene.world.run(360)

    assert scene.bound("large")[0] < min(355, scene.bound("young")[0])
    assert len(scene.writes("MakeScout young")) <= 2
