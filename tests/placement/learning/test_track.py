"""From a pod's readings to its sample."""

from msgspec.structs import replace

from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT
from moorage.model.samples import Seen
from moorage.model.sizes import Death, Reading, Shortage
from moorage.placement.learning.track import Track

START = 1000
DONE = Pod("uid", "ci", "build-pod", SLOT, Role.TASK, node="n", steps=Phase.SUCCEEDED, ended=START + 120)


def sample(memory_by_age, pod=DONE):
    track = Track(START)
    for age, memory in memory_by_age.items():
        track.add(Reading("ci", "build-pod", START + age, 15, memory, 2000))
    return track.sample("run", pod, START + 500)


def test_sample_has_the_peak_and_when_it_came():
    seen = sample({15: 500, 30: 500, 45: 5000, 60: 7000, 75: 400, 90: 400, 105: 400})

    assert (seen.seconds, seen.memory, seen.seen, seen.cpu) == (120, 7000, Seen.PEAK, 2000)
    assert seen.shape == (500, 38, 60, 68)


def test_task_that_is_high_when_first_and_last_seen_is_high_throughout():
    assert sample(dict.fromkeys(range(30, 120, 15), 4000)).shape == (0, 0, 30, 0)


def test_task_that_was_never_reported_teaches_only_its_time():
    seen = sample({})

    assert (seen.seconds, seen.memory, seen.cpu) == (120, None, None)


def test_gap_in_which_a_peak_could_hide_leaves_only_a_lower_bound():
    assert sample({15: 200, 30: 200}).seen is Seen.AT_LEAST
    assert sample({15: 200, 105: 200}).seen is Seen.AT_LEAST


def test_task_that_failed_or_was_stopped_teaches_no_time():
    for pod in (replace(DONE, steps=Phase.FAILED), replace(DONE, steps=Phase.LIVE, ended=0, deleting=True)):
        seen = sample({15: 200}, pod)

        assert (seen.seconds, seen.memory, seen.seen) == (None, 200, Seen.AT_LEAST)


def test_eviction_is_a_sample_without_any_reading():
    seen = sample({}, replace(DONE, steps=Phase.FAILED, shortage=Shortage(Death.EVICTED, 9000)))

    assert (seen.seconds, seen.memory, seen.seen) == (None, 9000, Seen.RAN_OUT)


def test_reading_of_an_earlier_pod_of_the_same_name_does_not_count():
    assert sample({-10: 9000, **dict.fromkeys(range(15, 120, 15), 300)}).memory == 300


def test_task_of_a_day_keeps_its_peak():
    day = {age: 9000 if age == 15_015 else 300 for age in range(15, 86_400, 15)}
    seen = sample(day, replace(DONE, ended=START + 86_400))

    assert (seen.memory, seen.seen) == (9000, Seen.PEAK)
    assert 0 < seen.shape[1] < 15_015 < seen.shape[3]
