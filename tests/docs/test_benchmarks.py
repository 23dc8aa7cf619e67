"""The benchmarks that the manual names still work. What they measure is not judged here."""

import subprocess
import sys

import pytest

from benchmarks import borrowing, commands, trace
from benchmarks.replay.stage import Stage
from moorage.model.errors import MoorageError


def test_the_command_offers_every_part():
    said = subprocess.run([sys.executable, "-m", "benchmarks", "--help"], capture_output=True, text=True, check=True)

    assert all(part in said.stdout for part in ("lengths", "borrowing", "scale"))


def test_every_newcomer_borrows_in_a_full_cluster():
    assert borrowing.cost_of_a_loan(500) > 0


async def test_the_controller_places_runs_in_the_replayed_cluster():
    async with (stage := Stage(10, 50, 3)).running():
        await stage.runs.play_many(2, 1)

        assert (await stage.metrics())["moorage_decision_seconds_count group"] >= 2


async def test_the_replayed_pipeline_has_sizes_and_each_run_adds_to_them():
    async with (stage := Stage(10, 50, 3, learned=40)).running():
        await stage.runs.play_many(2, 1)

        async def has_written():
            return stage.server.writes["pipelinehistories"] == 2

        await stage.until(has_written)
        assert (await stage.metrics())["moorage_sized_tasks"] == 400


async def test_the_commands_answer_in_the_replayed_cluster():
    assert (await commands.measure(scale=0.02)).keys() == commands.LIMITS.keys()


def test_each_build_of_a_trace_is_held_against_the_size_from_before_it(tmp_path):
    (path := tmp_path / "builds.csv").write_text(
        "\ufefftask,seconds,peak_mib\r\na,9,4000\r\na,0,1000\r\nb,3,7\r\na,5,1000\r\n\r\n", encoding="utf-8"
    )
    figures = trace.measure(trace.read(path))

    assert (figures["builds_with_a_size"], figures["exceed_size_percent"]) == (2, 50)
    assert figures["size_over_used"] == pytest.approx(2 * 1100 / 5000, abs=0.001)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task,seconds\na,1\n", "no column 'peak_mib'"),
        ("task,seconds,peak_mib\na,1,2\na,2\n", "line 3"),
        ("task,seconds,peak_mib\na,1,2\n", "no task that ran twice"),
    ],
)
def test_a_trace_that_will_not_do_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "builds.csv").write_text(text)

    with pytest.raises(MoorageError, match=f"builds.csv.*{cause}"):
        trace.read(path)
