"""The benchmarks that the manual names still work. What they measure is not judged here."""

import subprocess
import sys

from benchmarks import borrowing
from benchmarks.replay.stage import Stage


def test_the_command_offers_every_part():
    said = subprocess.run([sys.executable, "-m", "benchmarks", "--help"], capture_output=True, text=True, check=True)

    assert all(part in said.stdout for part in ("lengths", "borrowing", "scale"))


def test_every_newcomer_borrows_in_a_full_cluster():
    assert borrowing.cost_of_a_loan(500) > 0


async def test_the_controller_places_runs_in_the_replayed_cluster():
    async with (stage := Stage(10, 50, 3)).running():
        await stage.runs.play_many(2, 1)

        assert (await stage.metrics())["moorage_decision_seconds_count group"] >= 2
