"""What a record keeps, and which records are kept."""

import msgspec
import pytest

from moorage.model.samples import Lesson, Sample, Seen, TaskHistory
from moorage.model.sizes import History, Subject
from moorage.placement.learning.records import KEPT_FOR, MOST_RECORDS, has_expired, learn, to_make_room

NOW = 2_000_000_000


def lesson(run, ended=NOW, tasks=("build",), **fields):
    return Lesson("ci", Subject("app"), {name: TaskHistory((Sample(run, ended, **fields),)) for name in tasks})


def after(*lessons, wall=NOW):
    record = None
    for each in lessons:
        record = learn(record, each, wall) or record
    return record


@pytest.mark.parametrize("seen", [Seen.AT_LEAST, Seen.RAN_OUT])
def test_task_that_ended_early_teaches_no_small_size(seen):
    early = lesson("second", memory=200, seen=seen)

    assert after(early) is None
    assert learn(after(lesson("first", seconds=60, memory=6144)), early, NOW) is None


def test_task_that_failed_after_using_much_raises_its_size():
    record = after(lesson("first", seconds=60, memory=2048), lesson("second", memory=6144, seen=Seen.AT_LEAST))

    assert (record.sizes["build"].typical, record.sizes["build"].seconds) == (6144, 60)


def test_run_that_is_stored_twice_counts_once():
    once = lesson("run", seconds=60, memory=2048)

    assert learn(after(once), once, NOW) is None


def test_record_keeps_the_last_runs_and_the_last_whose_memory_was_seen():
    record = after(lesson("seen", memory=9000, seen=Seen.RAN_OUT), *(lesson(str(n), seconds=60) for n in range(50)))

    assert [sample.run for sample in record.tasks["build"].samples] == ["seen", *map(str, range(31, 50))]
    assert record.sizes["build"].typical > 9000


def test_task_that_no_longer_runs_expires():
    record = after(lesson("old", NOW - KEPT_FOR - 1, ["gone"], seconds=60), wall=NOW - KEPT_FOR)

    assert list(learn(record, lesson("new", seconds=60), NOW).sizes) == ["build"]


def test_largest_record_is_small_beside_what_etcd_takes():
    tasks = [f"{'long-name-' * 6}{n}" for n in range(300)]
    seen = {"seconds": 3000, "memory": 65_000, "cpu": 16_000, "shape": (30_000, 1000, 2000, 2500)}
    record = after(*(lesson(f"{n:08}", tasks=tasks, **seen) for n in range(22)))

    assert len(record.tasks) == 100 and len(msgspec.json.encode(record)) < 200_000


def test_full_namespace_gives_up_a_pipeline_that_ran_once_before_an_older_one_that_repeats():
    regular = History("ci", "regular", "uid", NOW - 1000, runs=20)
    once = [History("ci", f"once-{n}", str(n), NOW + n, runs=1) for n in range(MOST_RECORDS - 1)]

    assert to_make_room(once) is None
    assert to_make_room([regular, *once]) is once[0]


def test_record_expires_also_with_a_date_far_ahead():
    dates = (NOW - KEPT_FOR + 1, NOW - KEPT_FOR - 1, NOW + 10 * KEPT_FOR)

    assert [has_expired(History("ci", "app", "uid", date), NOW) for date in dates] == [False, True, True]
