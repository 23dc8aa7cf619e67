"""From a task's samples to its size."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.samples import Sample, Seen
from moorage.placement.learning.estimate import estimate


def runs(*peaks, seconds=300):
    return [Sample(f"run{index}", 0, seconds, peak) for index, peak in enumerate(peaks)]


def test_one_run_is_enough_for_a_size():
    size = estimate([Sample("run", 0, 312, 6144, cpu=1792)])

    assert (size.runs, size.memory, size.typical, size.cpu, size.seconds) == (1, 6759, 6144, 1792, 312)


def test_what_was_not_seen_is_unknown():
    size = estimate([Sample("run", 0, 12)])

    assert (size.memory, size.likely, size.typical, size.cpu, size.seconds) == (0, 0, 0, 0, 12)


def test_runs_whose_memory_was_not_seen_do_not_lower_it():
    assert estimate(runs(4096, None, None, None)).typical == 4096


@pytest.mark.parametrize("before", [3, 17])
def test_outlier_stops_counting_beside_other_tasks_after_a_few_runs(before):
    size = estimate(runs(*[2048] * before, 14336, 2048, 2048, 2048))

    assert size.typical == 2048 and size.likely < 2400
    assert size.memory > 14336


def test_task_that_has_just_grown_is_believed():
    assert estimate(runs(*[2048] * 19, 6144)).typical == 6144


def test_task_that_has_shrunk_is_soon_taken_for_small():
    assert estimate(runs(*[20480] * 3, *[2048] * 7)).typical == 2048


def test_eviction_asks_for_more_than_the_task_had_until_a_run_shows_its_peak():
    evicted = Sample("first", 0, memory=5120, seen=Seen.RAN_OUT)

    assert estimate([evicted]).typical == 6144
    assert estimate([evicted, *runs(5120)]).typical == 5120


def test_task_that_was_just_evicted_counts_as_high_throughout():
    spike = Sample("first", 0, 100, 4096, shape=(512, 30, 35, 40))
    evicted = Sample("second", 0, memory=4096, seen=Seen.RAN_OUT)

    assert estimate([spike]).average(4096) < 1024
    assert estimate([spike, evicted]).average(4096) == 4096


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.integers(1, 1 << 20), st.sampled_from(Seen)), min_size=1, max_size=20))
def test_size_covers_every_run_and_its_parts_are_in_order(seen):
    size = estimate([Sample("run", 0, None, memory, kind) for memory, kind in seen])

    assert 0 < size.typical <= size.likely <= size.memory
    assert size.memory >= max(memory for memory, _ in seen)
