"""One stream of runs at 1, 10 and 60 times the task lengths, in simulated time, beside the model of the assistant.

Timeouts, storage and the control plane stay as they are, so a rule that suits only one length shows.
"""

import random
import statistics

from moorage.model.nodes import Node
from moorage.model.resources import SLOT
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim, Mode, Task
from moorage.placement.settings import Settings
from tests.simulation.cases import Case, RunCase, size
from tests.simulation.history import Simulation
from tests.simulation.lengths import Storage
from tests.simulation.stage import Stage

SCALES = (1, 10, 60)
NODES, RUNS, LOAD, SEEDS = 4, 48, 0.85, 5
ROOM = 16.75
"""Gi. Not a round size, or the assistant's own 100Mi would decide how many builds fit."""
STORAGE = Storage(provision=2, attach=5, detach=5)
LIMITS = {f"lengths_{scale}x_{figure}_ratio": 1 for scale in SCALES for figure in ("mean_run", "p95_run")}


def _run(rng, name, scale):
    build, claim = rng.choice([2, 4, 4, 8]), Claim(f"{name}-src")
    shape = (
        ("fetch", (), 2, 0.5),
        ("compile", ("fetch",), 6, build),
        ("analyse", ("fetch",), 2, 1),
        ("verify", ("compile",), 4, build / 2),
        ("publish", ("verify", "analyse"), 2, 0.5),
    )
    tasks = tuple(Task(task, after, 1, size(memory), (claim,)) for task, after, _, memory in shape)
    seconds = {task: scale * length * rng.uniform(0.5, 1.5) for task, _, length, _ in shape}
    return RunCase(name, "a", 0, "", 0, tasks, tasks, seconds, dict.fromkeys(seconds, 0), {claim.name: "zonal"})


def stream(seed, scale):
    rng = random.Random(f"lengths {seed}")
    runs = [_run(rng, f"r{index}", scale) for index in range(RUNS)]
    asked = sum(run.seconds[task.name] * task.requests["memory"] for run in runs for task in run.tasks)
    for run in runs:
        run.at = rng.uniform(0, asked / (size(NODES * ROOM)["memory"] * LOAD))
    nodes = [Node(f"n{i}", size(ROOM, 8) + SLOT * 110, {HOSTNAME: f"host-n{i}", ZONE: "a"}) for i in range(NODES)]
    case = Case(Settings(take_over=True), nodes, {}, runs, {}, [], "", old_scheduler=False, lag=0.002, envy=0)
    case.assistant, case.storage = Mode.WORKSPACES, STORAGE
    return case


def under_moorage(case, seed):
    return Simulation(seed, None, case, judged=False)


def under_assistant(case, seed):
    stage = Stage(case, random.Random(seed), None)
    stage.furnish()
    return stage


def figures_of(stage):
    stage.begin()
    stage.wait_for_the_end()
    took = [run.ended - run.began for run in stage.runs.values()]
    p95 = statistics.quantiles(took, n=20)[-1]
    return {"mean_run": statistics.mean(took), "p95_run": p95, "timed_out": len(took) - len(stage.succeeded())}


def measure():
    """Each ratio is the median over the seeds."""
    figures = {}
    for scale in SCALES:
        plays = [
            [figures_of(under(stream(seed, scale), seed)) for under in (under_moorage, under_assistant)]
            for seed in range(SEEDS)
        ]
        for name in ("mean_run", "p95_run"):
            ratios = (ours[name] / theirs[name] for ours, theirs in plays)
            figures[f"lengths_{scale}x_{name}_ratio"] = statistics.median(ratios)
        for subject, own in zip(("moorage", "assistant"), zip(*plays, strict=True), strict=True):
            figures[f"lengths_{scale}x_timed_out_{subject}"] = sum(each["timed_out"] for each in own)
    return figures
