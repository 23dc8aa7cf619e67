"""Tasks that use memory and request none, at the lengths that they have in CI."""

import pytest
from msgspec.structs import replace

from moorage.model.autoscaling import Autoscaler
from moorage.model.pods import Role
from moorage.model.resources import SLOT
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Sizing, Subject
from moorage.model.tenants import PodLimits
from moorage.placement.release import release_steps
from tests.placement.scene import Scene, change, node, only_on, run
from tests.simulation.cases import size
from tests.simulation.ruled import spread
from tests.simulation.world import EPOCH

FLAT = (0, 0, 30, 0)
SPIKE = (1024, 100, 120, 160)
"""Of a task of 400 s that uses 1Gi but for a minute."""


def build(name, gi, seconds=300, at=0, pipeline="app", spike=False, **fields):
    """A clone, and then a build."""
    case = run(name, (0, 10), (0, seconds), at=at, **fields)
    uses = ((0.25, 1024), (0.15, gi * 1024), (0.6, 1024)) if spike else ((1, gi * 1024),)
    case.pipeline, case.memory = pipeline, {"t0": ((1, 100),), "t1": uses}
    return case


def earlier(*peaks, seconds=300, pipeline="app", namespace="a", shape=FLAT):
    def lesson(index, gi):
        sample = Sample(str(index), int(EPOCH), seconds, int(gi * 1024), shape=shape)
        tasks = {"t0": TaskHistory((Sample(str(index), int(EPOCH), 10),)), "t1": TaskHistory((sample,))}
        return Lesson(namespace, Subject(pipeline), tasks)

    return [lesson(index, gi) for index, gi in enumerate(peaks)]


def builds(count, *args, gap=0, **named):
    return [build(f"r{index}", *args, at=gap * index, **named) for index in range(count)]


def played(scene, seconds=3600):
    scene.world.run(seconds, lambda: all(each.over for each in scene.simulation.runs.values()))
    return scene


def evictions(scene):
    return [line[2] for line in scene.lines if line[1] == "evicted"]


def longest_wait(scene, count):
    return max(scene.bound(f"r{i}-t1")[0] - scene.when("created", f"r{i}-t1")[0] for i in range(count))


@pytest.mark.parametrize("take_over", [False, True])
@pytest.mark.parametrize("claims", [{}, {"claims": ()}], ids=["claim", "no claim"])
def test_builds_take_turns_for_longer_than_a_budget_without_history(claims, take_over):
    nodes, taught = [node("a", 16), node("b", 16)], earlier(6, seconds=600)
    scene = played(Scene(nodes, builds(8, 6, 600, **claims), taught=taught, take_over=take_over))

    assert not evictions(scene) and len(scene.simulation.succeeded()) == 8
    assert 590 < longest_wait(scene, 8) < 610
    assert not any(pod.requests for pod in scene.pods(Role.TASK))


def test_run_learns_from_the_one_before_it():
    runs = [build("first", 6), *(build(f"r{index}", 6, at=400) for index in range(3))]
    scene = played(Scene([node("n", 16)], runs))

    assert not evictions(scene) and len(scene.simulation.succeeded()) == 4


def test_waiting_run_is_told_the_size_and_where_it_came_from():
    scene = Scene([node("n", 16)], builds(3, 6), taught=earlier(6, 6, 6))
    scene.world.run(60)

    [told] = [each.record.waiting for each in scene.simulation.runs.values() if each.record.waiting]
    assert told.startswith(
        "LearnedSize: Task t1 is expected to use up to 6.6Gi of memory, as learned from 3 runs of app."
    )


@pytest.mark.parametrize("claims", [{}, {"claims": ()}], ids=["claim", "no claim"])
def test_build_waits_for_the_one_node_that_is_large_enough(claims):
    nodes = [*(node(name, 8) for name in "abc"), node("large", 16)]
    scene = played(Scene(nodes, builds(3, 12, **claims), taught=earlier(12)))

    assert [scene.bound(f"r{index}-t1")[1] for index in range(3)] == ["large"] * 3
    assert not evictions(scene)


def test_pods_of_a_matrix_with_no_claim_go_to_different_nodes():
    matrix = change(build("r", 6, claims=()), "t1", pods=6)
    scene = played(Scene([node("a", 16), node("b", 16)], [matrix], taught=earlier(6)))

    assert not evictions(scene) and scene.now < 650
    assert not scene.writes("MakeAnchor")


def test_task_that_uses_more_than_it_requests_counts_with_what_it_uses():
    runs = [change(each, "t1", requests=size(1)) for each in builds(3, 6)]

    assert not evictions(played(Scene([node("n", 16)], runs, taught=earlier(6))))


def test_tasks_that_keep_to_their_requests_fill_the_node_as_before():
    runs = [change(each, "t1", requests=size(8)) for each in builds(2, 8)]

    assert longest_wait(played(Scene([node("n", 16)], runs, taught=earlier(8))), 2) < 3


def test_size_is_no_more_than_the_limit_that_the_task_has_now():
    limited = [change(each, "t1", limits=PodLimits(size(4))) for each in builds(1, 3)]
    scene = Scene([node("n", 32)], limited, taught=earlier(20))
    scene.world.run(5)

    assert scene.held() == size(4)


def test_retry_of_an_evicted_task_moves_to_a_node_that_is_large_enough():
    case = build("r", 12, retries=1)
    scene = Scene([node("small", 8)], [case])
    scene.world.run(5)
    scene.world.put("nodes", "large", node("large", 32))
    played(scene)

    assert scene.bound("r-t1-0-pod1")[1] == "large" and scene.simulation.succeeded()


def test_waiting_build_moves_to_a_node_that_has_come_free():
    scene = Scene([node("a", 16)], builds(2, 12, 900), taught=earlier(12, seconds=900))
    scene.world.run(60)
    scene.world.put("nodes", "b", node("b", 16))
    scene.world.run(60)

    assert {scene.bound(f"r{index}-t1")[1] for index in range(2)} == {"a", "b"}


def test_small_builds_that_keep_coming_do_not_starve_a_large_one():
    large = build("large", 13, 60, at=100, pipeline="big")
    taught = [*earlier(4), *earlier(13, seconds=60, pipeline="big")]
    scene = played(Scene([node("n", 16)], [*builds(12, 4, gap=120), large], taught=taught))

    assert scene.bound("large-t1")[0] < 330 and not evictions(scene)


def test_hold_keeps_other_pods_out_of_a_running_builds_memory():
    scene = Scene([node("n", 16)], builds(1, 12), taught=earlier(12))
    scene.world.run(60)
    scene.simulation._other_pod(size(8))
    played(scene).world.run(15)

    assert scene.bound("other")[0] > scene.when("steps ended", "r0-t1")[0]


def test_hold_for_a_size_stays_within_the_namespaces_limit():
    limit = {"memory": size(8)["memory"]}
    scene = Scene([node("n", 64)], builds(3, 6), taught=earlier(6), namespace_hold=limit)
    scene.world.run(60)

    assert scene.held() == size(8)


def test_scout_asks_for_the_size_and_for_less_once_the_autoscaler_cannot_help():
    scene = Scene([], [build("r", 2, at=1)], taught=earlier(100))
    scene.world.put("autoscalers", "autoscaler", Autoscaler("simulated"))
    scene.world.run(30)
    assert [size(100).fits(scout.requests) for scout in scene.pods(Role.SCOUT)] == [True]

    scene.world.run(60, lambda: scene.pods(Role.SCOUT) and not scene.pods(Role.SCOUT)[0].requests)
    assert [scout.requests for scout in scene.pods(Role.SCOUT)] == [size(0)]


def test_peaks_that_do_not_meet_are_not_added_up():
    taught = earlier(7, 7, seconds=400, shape=SPIKE)
    scene = played(Scene([node("n", 16)], builds(10, 7, 400, gap=90, spike=True), taught=taught))

    assert longest_wait(scene, 10) < 3 and not evictions(scene)


def test_peaks_that_would_meet_are_kept_apart_but_the_tasks_overlap():
    taught = earlier(7, 7, seconds=400, shape=SPIKE)
    scene = played(Scene([node("n", 16)], builds(5, 7, 400, spike=True), taught=taught))

    assert 0 < longest_wait(scene, 5) < 400 and not evictions(scene)


def test_one_outlier_does_not_halve_the_node():
    scene = played(Scene([node("n", 16)], builds(6, 2), taught=earlier(2, 2, 2, 14, 2, 2, 2)))

    assert longest_wait(scene, 6) < 3


def test_builds_that_are_seen_to_use_less_than_before_let_the_next_one_in():
    scene = played(Scene([node("n", 16)], builds(4, 1), taught=earlier(9)))

    assert longest_wait(scene, 4) < 200


def test_size_sends_no_run_where_it_would_break_another_runs_hard_spread():
    older = run("older", (1, 60), (1, 60), constraints=spread())
    older.timeouts = {"t1": 120}
    stale = build("stale", 2, 600, at=20)
    scene = played(Scene([node("large", 32), node("small", 8)], [older, stale], taught=earlier(20, seconds=600)))

    assert scene.bound("older-t1")[1] == "large" and len(scene.simulation.succeeded()) == 2


def test_size_that_no_node_has_delays_no_run():
    scene = played(Scene([node("a", 8), node("b", 8)], builds(6, 2), taught=earlier(20)))

    assert longest_wait(scene, 6) < 3 and not scene.writes("MakeHold")


def test_wait_for_a_size_ends_in_time_for_the_run_to_finish():
    """Neither the size nor the length of the task in the way is what it was."""
    slow, tight = build("slow", 9, 3000), build("tight", 1, at=100, pipeline="other")
    tight.timeout = 500
    scene = Scene([node("n", 16)], [slow, tight], taught=[*earlier(9), *earlier(9, pipeline="other")])
    scene.world.run(600)

    assert scene.bound("tight-t1")[0] > 150 and "run-tight" in scene.simulation.succeeded()


def test_task_that_needs_most_of_its_timeout_has_no_budget_to_spend():
    case = change(build("r", 0, at=5), "t1", requests=size(12))
    case.seconds["t0"], case.timeouts = 570, {"t0": 600}
    scan = Lesson("a", Subject("app"), {"t0": TaskHistory((Sample("old", int(EPOCH), 570),))})
    scene = Scene([node("n", 16)], [case], taught=[scan])
    scene.simulation._other_pod(size(10), 300)

    assert played(scene).simulation.succeeded() == {"run-r"}


def test_task_with_no_history_never_waits_for_the_sizes_of_others():
    scene = Scene([node("n", 16)], [build("known", 15), build("r0", 0.5, at=60, pipeline="new")], taught=earlier(15))

    assert longest_wait(played(scene), 1) < 3


def test_another_namespaces_pipeline_of_the_same_name_has_no_say():
    scene = played(Scene([node("n", 16)], builds(6, 1), taught=earlier(12, namespace="b")))

    assert longest_wait(scene, 6) < 3


@pytest.mark.parametrize("by_the_run", [False, True])
@pytest.mark.parametrize(("sizing", "learned_runs"), [(Sizing.OBSERVE, 5), (Sizing.OFF, 1)])
def test_sizes_that_are_not_used_delay_nothing(sizing, learned_runs, by_the_run):
    runs = builds(4, 1)
    for each in runs if by_the_run else ():
        each.sizing = sizing
    scene = played(Scene([node("n", 16)], runs, taught=earlier(12), sizes=Sizing.USE if by_the_run else sizing))
    scene.world.run(5)

    assert longest_wait(scene, 4) < 3 and not scene.writes("MakeHold")
    assert [record.sizes["t1"].runs for record in scene.simulation.records.values()] == [learned_runs]


def test_release_leaves_a_task_that_was_gated_for_its_size_to_the_scheduler():
    matrix = change(build("r", 12, claims=()), "t1", pods=2)
    scene = Scene([node("n", 16)], [matrix], taught=earlier(12))
    scene.world.run(60)

    steps = [step for step in release_steps(scene.simulation.replica.cluster) if step.what == Role.TASK]
    assert [(step.action, step.node) for step in steps] == [("ungate", "")]


def test_higher_priority_does_not_wait_for_the_memory_of_a_lower_one():
    urgent = build("r0", 6, at=60, priority=10)
    scene = Scene([node("n", 16)], [build("low", 12, pipeline="big"), urgent], taught=earlier(6))
    scene.world.run(100)

    assert longest_wait(scene, 1) < 3


@pytest.mark.parametrize(("first_gi", "young_gi"), [(5, 13), (14, 3)], ids=["its own size", "another's size"])
def test_short_run_does_not_pass_a_waiting_one_only_to_wait_for_memory(first_gi, young_gi):
    first = change(build("first", first_gi, 300, pipeline="long"), "t1", requests=size(6))
    young = change(build("young", young_gi, 60, at=60), "t1", requests=size(4))
    young = change(young, "t0", pods=0)
    taught = [*earlier(first_gi, pipeline="long"), *earlier(young_gi, seconds=60)]
    scene = played(Scene([node("n", 16)], [first, run("large", (14, 20), at=30), young], taught=taught))

    assert scene.bound("large")[0] < scene.bound("young-t1")[0] and not evictions(scene)


def test_no_younger_run_passes_a_waiting_one_on_a_guess_or_because_a_task_is_a_moment_late():
    small = [run(f"r{index}", (4, 30), at=15 * index) for index in range(8)]
    for each in small:
        each.pipeline = "small"
    scene = played(Scene([node("n", 16)], [*small, run("large", (14, 2), at=22)]))

    assert scene.bound("large")[0] < scene.bound("r2")[0]


@pytest.mark.parametrize("rules", [{}, {"constraints": only_on("n")}], ids=["any node", "only that node"])
def test_scout_is_not_made_again_and_again_where_it_takes_the_slot_of_the_pod_that_should_keep_it_away(rules):
    full = replace(node("n", 16), allocatable=size(16, 4) + SLOT)
    scene = Scene([full], [build("r", 2, at=1, **rules)], taught=earlier(2))
    # As when the scheduler tries the scout first each time.
    scheduler = scene.simulation.scheduler
    fits = scheduler._fits
    scheduler._fits = lambda node, pod, residents: bool(pod.requests) and fits(node, pod, residents)
    scene.world.put("autoscalers", "autoscaler", Autoscaler("simulated"))
    scene.world.run(10)

    assert len(scene.writes("MakeScout")) < 10
