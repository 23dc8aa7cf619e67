"""How far the expected start in a waiting run's Event is from its real start, in simulated time."""

import statistics

from benchmarks import lengths
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Sizing, Subject
from moorage.model.times import parse_time
from moorage.placement.starts import Start
from tests.simulation.history import Simulation
from tests.simulation.world import EPOCH

SCALE, SEEDS = 60, 3
PACES = (1, 0.5)
"""Of the stream's gaps between runs. At half, a queue builds up."""


def _case(seed, pace, with_history):
    case = lengths.stream(seed, SCALE)
    for run in case.runs:
        run.at *= pace
        run.pipeline = f"builds-{run.tasks[1].requests['memory']}"
    if with_history:
        # Other runs of the same pipelines, whose tasks' lengths vary as these do.
        for index, run in enumerate(lengths.stream(seed + SEEDS, SCALE).runs):
            samples = {task: Sample(str(index), int(EPOCH), round(took)) for task, took in run.seconds.items()}
            tasks = {task: TaskHistory((sample,)) for task, sample in samples.items()}
            case.taught.append(Lesson(run.namespace, Subject(f"builds-{run.tasks[1].requests['memory']}"), tasks))
    else:
        for run in case.runs:
            run.sizing = Sizing.OFF
    return case


def waits(seed, pace, with_history):
    """The seconds that each Event expected its run to wait for, and those until one of its waiting pods got a node."""
    pending, told, found = {}, {}, []

    def follow(now, what, *details):
        name = str(details[0]) if details else ""
        if what == "created" and name.endswith("-pod"):
            pending.setdefault(name.partition("-")[0], set()).add(name)
        elif what == "write" and name.startswith("Record") and (start := Start.within(name)):
            run = name.split()[1]
            told.setdefault(run, []).append((float(now), parse_time(start.time) - EPOCH, set(pending[run])))
        elif what == "bound" and name in pending.get(run := name.partition("-")[0], ()):
            pending[run].remove(name)
            found.extend((expected - at, float(now) - at) for at, expected, pods in told.get(run, ()) if name in pods)
            told[run] = [each for each in told.get(run, ()) if name not in each[2]]

    stage = Simulation(seed, follow, _case(seed, pace, with_history), judged=False)
    stage.begin()
    stage.wait_for_the_end()
    return found


def measure():
    figures = {}
    for basis in ("history", "guess"):
        plays = (waits(seed, pace, basis == "history") for seed in range(SEEDS) for pace in PACES)
        found = [each for play in plays for each in play]
        errors = [abs(expected - real) for expected, real in found]
        figures |= {
            f"start_{basis}_events": len(found),
            f"start_{basis}_median_wait_s": statistics.median(real for _, real in found),
            f"start_{basis}_median_error_s": statistics.median(errors),
            f"start_{basis}_p90_error_s": statistics.quantiles(errors, n=10)[-1],
            f"start_{basis}_median_bias_s": statistics.median(expected - real for expected, real in found),
        }
    return figures
