"""Long queues cost little, and namespaces take turns."""

import pytest

from benchmarks.queue import Backlog, cost_of_an_end
from tests.placement.scene import Scene, node, run


@pytest.mark.parametrize("claim", ["cache", ""], ids=["shared claim", "own claims"])
def test_end_of_a_run_costs_the_same_writes_and_reconciles_however_many_wait(claim):
    short, long = (cost_of_an_end(count, claim, ends=3)[:2] for count in (50, 300))

    assert short == long and long[0] <= 12


def test_single_run_of_another_namespace_goes_next_after_a_burst():
    backlog = Backlog()
    for _ in range(100):
        backlog.add(namespace="burst")
    backlog.work(20)
    backlog.add(namespace="single")
    backlog.work(1)

    order = []
    for _ in range(3):
        backlog.end_one()
        backlog.work(1)
        order.append(backlog.running().namespace)

    assert "single" in order[:2] and order[2] == "burst"


def test_namespaces_take_turns_among_the_groups_that_share_a_node():
    single = run("single", (0, 1), (12, 2), at=8)
    single.namespace = "b"
    scene = Scene([node("n", 16)], [*(run(f"r{i}", (0, 1), (12, 4)) for i in range(12)), single])
    scene.world.run(90)

    builds = sorted(scene.bound(f"r{index}-t1")[0] for index in range(12))
    assert scene.bound("single-t1")[0] < builds[5]
