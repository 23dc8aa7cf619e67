"""What goes wrong once is put right, with no further event to prompt it."""

import pytest

from moorage.model.pods import Role
from moorage.model.tasks import Access, Claim
from moorage.placement.state.runs import Runs
from moorage.placement.writes import Outcome
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import size
from tests.simulation.controller import Refused


def refuse(scene, write, seconds):
    replica, until = scene.simulation.replica, scene.world.now + seconds
    original = getattr(replica, write)

    def answer(write):
        if scene.world.now < until:
            raise Refused(Outcome.DENIED, "a policy says no")
        return original(write)

    setattr(replica, write, answer)


def test_run_goes_on_after_an_exception_in_its_reconcile(monkeypatch):
    scene, original = Scene([node("n", 16)], [run("r", (1, 1))]), Runs.state

    def state(self, root):
        if scene.now < 3:
            raise ZeroDivisionError
        return original(self, root)

    monkeypatch.setattr(Runs, "state", state)
    scene.world.run(15)

    assert scene.simulation.replica.planner.work.faults
    assert scene.bound("r-t0")[0] > 3 and scene.when("run done", "r")


def test_new_leader_keeps_a_group_to_the_room_that_it_was_given():
    scene = Scene([node("n", 32)], [change(run("r", (12, 60), (12, 60), (1, 1), parallel=True), "t2", after=("t0",))])
    scene.simulation._other_pod(size(12), 10, node="n")
    scene.world.run(5)
    [before] = scene.simulation.replica.planner.view.ledger.placements.values()
    scene.simulation.crash(None)
    scene.world.run(30)

    [after] = scene.simulation.replica.planner.view.ledger.placements.values()
    assert after.need["memory"] == before.need["memory"] == size(20)["memory"]


def test_anchor_that_was_deleted_comes_back():
    scene = Scene([node("n", 16)], [run("r", (1, 60), (1, 1))])
    scene.world.run(5)
    [anchor] = scene.pods(Role.ANCHOR)
    scene.world.remove("pods", anchor.uid)
    scene.world.run(5)

    assert [pod.node for pod in scene.pods(Role.ANCHOR)] == ["n"]


def test_anchor_that_was_refused_is_made_once_the_policy_has_gone():
    scene = Scene([node("n", 16)], [run("r", (1, 120), (1, 1))])
    refuse(scene, "_makeanchor", 20)
    scene.world.run(20)
    assert scene.bound("r-t0") and not scene.pods(Role.ANCHOR)
    scene.world.run(30)

    assert [pod.node for pod in scene.pods(Role.ANCHOR)] == ["n"]


def test_group_was_last_where_a_pod_was_bound_last_though_a_newer_pod_ran_elsewhere():
    case = change(run("r", (1, 30), (1, 30), (1, 1), parallel=True, constraints=only_on("a")), "t2", after=("t0", "t1"))
    scene = Scene([node("a", 16)], [change(case, "t0", constraints=only_on("b"))])
    scene.world.run(600, lambda: scene.when("ended", "r-t1"))
    scene.world.put("nodes", "b", node("b", 16))
    scene.world.run(60)

    moves = [write.split(" ", 5)[4] for write in scene.writes("Record r Moved")]
    assert [scene.bound(f"r-t{index}")[1] for index in (1, 0, 2)] == ["a", "b", "a"] and moves == ["a", "b"]


def test_scout_that_was_refused_is_tried_again():
    scene = Scene([node("n", 8)], [run("r", (12, 1))])
    refuse(scene, "_makescout", 5)
    scene.world.run(9)
    assert not scene.pods(Role.SCOUT)
    scene.world.run(5)

    assert [pod.requests for pod in scene.pods(Role.SCOUT)] == [size(12)]
    assert len(scene.writes("MakeScout")) == 2


@pytest.mark.parametrize("step", [-3600, 3600])
def test_step_of_the_wall_clock_neither_fires_nor_stalls_a_timer(step):
    case = change(run("r", (1, 1), (0, 300), (12, 1)), "t1", claims=())
    scene = Scene([node("n", 16)], [case], idle_hold=60)
    scene.world.run(10)
    scene.world.wall_step = step
    scene.world.run(45)
    assert scene.held() == size(12)
    scene.world.run(15)

    assert not scene.held()


@pytest.mark.parametrize("locked_from", [0, 3], ids=["before it starts", "after its first task"])
def test_isolated_run_that_is_locked_out_of_a_claim_leaves_the_node_to_another(locked_from):
    exclusive = Claim("db", Access.ONE_POD)
    blocked = run("blocked", (1, 4), (1, 1), at=1, mode="isolate-pipelinerun", claims=())
    change(blocked, "t1" if locked_from else "t0", claims=(exclusive,))
    other = run("free", (1, 1), at=4, mode="isolate-pipelinerun")
    scene = Scene([node("n", 16)], [blocked, other], shared=[exclusive])
    scene.world.after(locked_from, lambda: scene.simulation._other_pod(size(1), 60, claims=("db",)))
    scene.world.run(90)

    assert scene.bound("free-t0")[0] < 20
    assert scene.when("run done", "blocked")[0] > 60


def test_new_leader_does_not_take_one_isolated_runs_hold_for_anothers():
    moved = run("moved", (1, 3), (1, 3), mode="isolate-pipelinerun")
    scene = Scene([node("n", 16)], [moved, run("next", (1, 40), (8, 1), at=4, priority=10, mode="isolate-pipelinerun")])
    scene.world.after(2, lambda: scene.world.change("nodes", "n", cordoned=True))
    scene.world.after(12, lambda: scene.world.change("nodes", "n", cordoned=False))
    scene.world.after(20, scene.simulation.crash, None)
    scene.world.run(90)

    assert scene.bound("next-t0")[0] < 20
    assert scene.bound("moved-t1")[0] > scene.when("run done", "next")[0]
