"""When a waiting run is told that it will start."""

import pytest

from moorage.model.resources import Resources
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Subject
from moorage.model.times import parse_time
from moorage.model.waits import MOST_CHANGES, waits_in, with_change
from moorage.placement.starts import Start
from moorage.placement.state.timetable import Timetable
from tests.placement.scene import Scene, node, patient, run
from tests.simulation.world import EPOCH


def played(runs, timed):
    lengths = {
        each.name: {task: Sample("old", int(EPOCH), int(s)) for task, s in each.seconds.items()} for each in runs
    }
    lessons = [
        Lesson("a", Subject(name), {t: TaskHistory((s,)) for t, s in own.items()}) for name, own in lengths.items()
    ]
    scene = Scene([node("n", 16)], list(map(patient, runs)), taught=lessons * timed)
    scene.world.run(3600, lambda: all(each.over for each in scene.simulation.runs.values()))
    return scene


def told(scene, name):
    start = next(filter(None, map(Start.within, scene.writes(f"Record {name} "))))
    return parse_time(start.time) - EPOCH - scene.began, start.basis


def test_each_run_in_a_queue_is_told_its_start_once_from_the_lengths_of_those_before_it():
    scene = played([run(f"r{index}", (12, 300), (12, 100), at=index) for index in range(4)], timed=True)

    for name in ("r1", "r2", "r3"):
        assert told(scene, name) == (pytest.approx(scene.bound(f"{name}-t0")[0], abs=15), "history")
        assert len(scene.writes(f"Annotate {name} NoRoom")) == 1


def test_run_that_has_its_node_is_told_when_its_turn_comes():
    scene = played([run("long", (12, 600)), run("next", (1, 10), (12, 60), at=5)], timed=True)

    assert told(scene, "next") == (pytest.approx(scene.bound("next-t1")[0], abs=5), "history")


def test_start_behind_a_task_that_was_never_timed_is_called_a_guess():
    assert told(played([run("r0", (12, 300)), run("r1", (12, 300), at=1)], timed=False), "r1")[1] == "guess"


def test_gap_must_be_long_enough():
    table, half = Timetable(Resources({"memory": 2}), 0), Resources({"memory": 1})
    table.book(half, 0, 0, 100)
    table.book(half, 50, 50, 80)

    assert [table.first_gap(half, 0, seconds) for seconds in (50, 51)] == [0, 80]


def test_log_of_waits_is_bounded_and_outlives_an_edit():
    log = "garbage, 2020-13-45 NoRoom"
    for second in range(3):
        log = with_change(log, 100 + second, "NoRoom")
    log = with_change(with_change(with_change(log, 160, "LearnedSize"), 200, ""), 300, "Moving")

    assert waits_in(log, 310) == [(100, 160, "NoRoom"), (160, 200, "LearnedSize"), (300, 310, "Moving")]
    for second in range(100):
        log = with_change(log, 400 + second, "NoRoom" * (second % 2))
    assert log.count(",") == MOST_CHANGES - 1
