import os
import subprocess
import sys

import pytest

from tests.simulation.facts import Broken
from tests.simulation.history import bare_case_of, case_of, play
from tests.simulation.planted import BUGS
from tests.simulation.promises import Tally

SLICE = 250


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(50, SLICE, 50))])
def test_random_histories_keep_every_promise(first):
    tally = Tally()
    for seed in range(first, first + 50):
        tally.add(play(seed).tally)

    assert tally.share("starts") > 0.6, tally
    assert tally.runs["moorage"] > tally.runs["assistant"], tally


def test_at_least_half_of_the_seeds_play_the_readmes_install():
    cases = [case_of(seed) for seed in range(1000)]
    beside = [case for case in cases if case.settings.take_over]

    assert len(beside) >= 500
    assert sum(any(run.namespace not in case.opted_in for run in case.runs) for case in beside) > 100
    assert sum(any(mishap == "go_for_good" for _, mishap in case.mishaps) for case in beside) > 50
    assert sum(bool(case.afterwards) for case in beside) > 400


RARE = {
    "a-task-goes-while-another-cannot-be-nominated-yet": 700340,
    "mode-changes-on-a-node-with-no-hold": 701855,
    "the-only-spare-room-is-on-nodes-at-their-attach-limit": 703298,
    "scout-lands-on-a-run-that-asks-for-no-hold": 706649,
    "a-group-is-kept-from-the-room-that-a-hurried-one-needs": 810183,
    "a-shared-volume-is-being-made-for-a-task-on-another-node": 904747,
    "the-scheduler-tries-a-more-pressed-borrower-before-the-hold-shrinks": 1204807,
}


@pytest.mark.parametrize("seed", RARE.values(), ids=RARE)
def test_rare_history_keeps_every_promise_and_places_no_run_over_and_over(seed):
    lines = []
    play(seed, lambda *words: lines.append(" ".join(map(str, words))), bare_case_of)

    assert 0 < sum(" Placed " in line for line in lines) < 20


def test_returning_leader_serves_pods_that_a_release_pinned_with_one_exclusive_claim():
    lines = []
    play(4001560, lambda *words: lines.append(words[1:3]))

    assert ("bound", "r3-t1-0-pod") in lines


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
