"""Rules that need an exact order of events, or minutes to pass. They run on the simulated cluster."""

import pytest

from moorage.controller.probe import ANSWER_SECONDS
from moorage.model import names
from moorage.model.autoscaling import Autoscaler, Verdict
from moorage.model.pods import Pod, Role
from moorage.model.resources import SLOT
from moorage.placement.settings import Settings, Strategy
from moorage.placement.state.buckets import FEW
from moorage.placement.state.view import BROKEN_WATCH_SECONDS
from moorage.placement.timers import SECONDS, Timer
from tests.placement.scene import Scene, node, patient, run
from tests.simulation.cases import size


@pytest.mark.parametrize("nodes", [3, 4 * FEW])
def test_packing_takes_the_fullest_node_that_fits(nodes):
    fleet = [node(f"n{i}", 64) for i in range(nodes)] + [node("snug", 9), node("short", 3)]
    scene = Scene(fleet, [run(f"r{i}", (4, 60), at=i) for i in range(4)], placement=Strategy.PACK)
    scene.world.run(10)

    places = [scene.bound(f"r{i}-t0")[1] for i in range(4)]
    assert places[:2] == ["snug", "snug"] and places[2] == places[3] != "snug"


def test_runs_that_request_nothing_are_spread_even_when_packing():
    runs = [run(f"r{i}", (0, 60), at=i) for i in range(3)]
    scene = Scene([node(f"n{i}", 16) for i in range(3)], runs, placement=Strategy.PACK)
    scene.world.run(10)

    assert len({scene.bound(f"r{i}-t0")[1] for i in range(3)}) == 3


def test_small_runs_do_not_starve_an_older_large_one_where_nothing_is_lent():
    stream = [run(f"s{i}", (4, 10), at=2 + 3 * i) for i in range(40)]
    scene = Scene([node("n", 16)], [run("first", (4, 10)), run("large", (16, 1), at=1), *stream], overcommit=1)
    scene.world.run(60)

    assert scene.bound("large-t0")[0] < 15


def test_lending_keeps_nodes_busy_while_runs_wait():
    def makespan(overcommit):
        runs = [run(f"r{i}", (1, 4), (8, 4), (2, 2)) for i in range(12)]
        scene = Scene([node("a", 16), node("b", 16)], runs, overcommit=overcommit)
        scene.world.run(100, lambda: all(each.over for each in scene.simulation.runs.values()))
        return scene.now

    assert makespan(Settings().overcommit) < 0.9 * makespan(1)


def test_borrowers_do_not_starve_a_lender():
    borrowers = [run(f"b{i}", *[(3, 7)] * 20, at=1 + 3 * i) for i in range(2)]
    scene = Scene([node("n", 16)], [run("lender", (1, 10), (16, 1)), *borrowers])
    scene.world.run(60)

    assert scene.bound("b1-t0")[0] < 10
    assert scene.bound("lender-t1")[0] < 10 + 7 + 2


def test_nothing_is_borrowed_from_a_higher_priority():
    scene = Scene([node("n", 16)], [run("high", (1, 20), (12, 1), priority=10), run("low", (8, 1), at=1)])
    scene.world.run(30)

    assert scene.bound("low-t0")[0] > scene.bound("high-t1")[0]


def test_lender_moves_when_its_room_stays_lent_and_another_node_is_free():
    scene = Scene([node("n", 16)], [run("lender", (1, 5), (12, 1)), run("borrower", (12, 3600), at=1)])
    scene.world.after(10, scene.world.put, "nodes", "new", node("new", 16))
    scene.world.run(60)

    when, where = scene.bound("lender-t1")
    assert where == "new" and when < 16


@pytest.mark.parametrize(("priority", "winner"), [(0, "old"), (10, "young")])
def test_of_two_scouts_for_one_room_the_lower_priority_yields_and_then_the_younger(priority, winner):
    runs = [run("old", (1, 5), (12, 1)), run("young", (1, 5), (12, 1), at=1, priority=priority)]
    scene = Scene([], runs, always_scout=True, overcommit=1)
    scene.world.run(3)
    scene.world.listeners.remove(scene.simulation.scheduler._see)
    scene.simulation.replica.stop()
    scene.world.put("nodes", "n", node("n", 16))
    for scout in scene.pods(Role.SCOUT):
        scene.world.change("pods", scout.uid, node="n", refused="")
    assert len(scene.world.on("n")) == 2
    scene.world.listeners.append(scene.simulation.scheduler._see)
    scene.simulation._restart(0)
    scene.world.run(4)

    assert [name for name in ("old", "young") if scene.bound(f"{name}-t0")] == [winner]


def test_probe_that_was_left_behind_is_deleted_but_not_one_that_may_be_in_use():
    scene = Scene([node("n", 16)], [])
    scene.world.put("pods", "p", Pod("p", names.NAMESPACE, "probe", SLOT, Role.PROBE, gated=True))
    scene.world.run(ANSWER_SECONDS + 1)
    assert scene.pods(Role.PROBE)
    scene.world.run(SECONDS[Timer.STRAY_PROBE] - ANSWER_SECONDS)

    assert not scene.pods(Role.PROBE)


@pytest.mark.parametrize(("gap", "starts"), [(10, 10), (1000, BROKEN_WATCH_SECONDS)])
def test_pod_waits_for_its_run_while_a_watch_is_broken_but_not_for_ever(gap, starts):
    scene = Scene([node("small", 8), node("large", 32)], [run("r", (1, 1), (20, 1))])
    replica, world = scene.simulation.replica, scene.world
    scene.simulation.facts.slipped.add("run-r")
    replica.stalled_until["task_runs"] = world.now + gap
    replica.cluster.note_watch("taskruns", True)
    world.after(gap, replica.cluster.note_watch, "taskruns", False)
    world.run(70)

    when, where = scene.bound("r-t0")
    assert starts < when < starts + 3 and (where == "large" or gap > starts)


def test_pod_of_an_isolated_run_stays_with_it_though_the_watch_of_task_runs_lags_for_seconds():
    isolated = run("r", (1, 3), (1, 1), mode="isolate-pipelinerun", claims=())
    scene = Scene([node(name, 16) for name in "abcdefgh"], [isolated])
    scene.world.run(2)
    scene.simulation.replica.stalled_until["task_runs"] = scene.world.now + 8
    scene.world.run(15)

    assert scene.writes("Ungate r-t1") == ["Ungate r-t1-0-pod a"]


def test_old_scheduler_is_woken_when_a_hold_goes():
    scene = Scene([node("n", 16)], [run("r", (0, 5), (12, 1), (0, 60))], old_scheduler=True)
    scene.world.after(2, scene.simulation._other_pod, size(12))
    scene.world.run(3)
    scene.world.change("runs", "run-r", skipped=frozenset({"t1"}))
    scene.world.run(1.5)

    assert scene.bound("other")


@pytest.mark.parametrize(("verdict", "waits"), [(None, 60), (False, 5), (True, 905)])
def test_scout_shrinks_when_the_autoscaler_declines_or_stays_silent_or_never_delivers(verdict, waits):
    scene = Scene([node("n", 16)], [patient(run("r", (12, 1), (12, 1), parallel=True))])
    scene.world.put("autoscalers", "a", Autoscaler("a"))
    scene.world.run(5)
    [scout] = scene.pods(Role.SCOUT)
    assert scout.requests == size(24)
    if verdict is not None:
        scene.world.put("verdicts", "v", Verdict(scout.uid, verdict, scene.world.now))
    scene.world.run(1000)

    assert waits <= scene.bound("r-t")[0] < waits + 2
