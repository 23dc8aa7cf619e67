import os
import statistics
import subprocess
import sys

import pytest

from moorage.model.sizes import Sizing
from tests.simulation.facts import Broken
from tests.simulation.history import case_of, play
from tests.simulation.planted import BUGS
from tests.simulation.tally import Tally

SLICE = 250
FAR_REACHING = (
    0, 9, 94, 105, 106, 111, 136, 150, 184, 192, 231, 264, 276, 304, 370, 610, 813, 928, 1531, 2511, 3183, 3767, 5941,
)  # fmt: skip
"""Seeds that together reach every timer and back-off, and most of them twice."""


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(50, SLICE, 50))])
def test_random_histories_keep_every_promise(first):
    tally = Tally()
    for seed in range(first, first + 50):
        tally.add(play(seed).tally)

    # So few seeds say little of the share. The command checks it on many.
    assert tally.unexcused > 0.55, tally
    assert tally.runs["moorage"] >= tally.runs["assistant"], tally


def test_some_history_reaches_each_timer_and_each_back_off():
    tally = Tally()
    for seed in FAR_REACHING:
        tally.add(play(seed).tally)

    assert tally.unreached == []


def test_tasks_last_as_they_do_in_ci():
    lengths = [seconds for seed in range(500) for run in case_of(seed).runs for seconds in run.seconds.values()]

    assert min(lengths) < 10 and 60 < statistics.median(lengths) < 300 and max(lengths) > 2400


def test_at_least_half_of_the_seeds_play_the_readmes_install():
    cases = [case_of(seed) for seed in range(1000)]
    beside = [case for case in cases if case.settings.take_over]

    assert len(beside) >= 500
    assert sum(any(run.namespace not in case.opted_in for run in case.runs) for case in beside) > 100
    assert sum(any(mishap == "go_for_good" for _, mishap in case.mishaps) for case in beside) > 50
    assert sum(bool(case.afterwards) for case in beside) > 400


def test_most_seeds_play_learning():
    cases = [case_of(seed) for seed in range(500)]
    learning = [case for case in cases if case.settings.sizes is Sizing.USE and case.has_metrics and case.taught]

    assert len(learning) > 300
    assert sum(case.is_understated for case in learning) > 60


def test_a_seed_gives_the_same_history_in_every_process():
    def trace(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--trace", "676"]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout

    assert trace("1") == trace("2")
    assert "write Ungate" in trace("3")


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_planted_bug_breaks_its_promise_and_the_failure_names_the_seed(bug):
    play(bug.seed)

    with bug.planted(), pytest.raises(Broken, match=rf"^seed {bug.seed}: promise {bug.promise}: "):
        play(bug.seed)
