"""How long things take in a CI cluster, and when a mishap comes."""

from dataclasses import dataclass

DEFAULT_TIMEOUT = 3600
"""Tekton's, for a run and for each of its tasks."""


def clone(rng):
    return rng.uniform(3, 30)


def build(rng):
    return min(max(rng.lognormvariate(4.9, 0.7), 45), 900)


def task_length(rng, is_first=False):
    """Seconds for a clone or a push, minutes for a build, and now and then most of an hour."""
    kind = rng.random()
    if kind < (0.75 if is_first else 0.2):
        return clone(rng)
    return build(rng) if kind < 0.985 else rng.uniform(1900, 3000)


def boot(rng):
    return rng.uniform(60, 240)


@dataclass(frozen=True)
class Storage:
    """Seconds. The defaults are those of a scene, which is about something else."""

    provision: float = 0.1
    attach: float = 0
    detach: float = 3


def cloud_storage(rng):
    return Storage(rng.choice([2, 2, 4, 4, 8, 20]), rng.uniform(3, 15), rng.uniform(3, 15))


@dataclass(frozen=True)
class Cue:
    """A moment near the start or the end of the n-th task. Races are there, and a time drawn at random misses them."""

    task: int
    at_its_end: bool
    offset: float


def moment(rng, runs):
    """Seconds, or a cue."""
    kind = rng.random()
    if kind < 0.25:
        return rng.choice(runs).at + rng.uniform(0, 8)
    if kind < 0.8:
        tasks = sum(task.pods for run in runs for task in run.tasks)
        return Cue(rng.randrange(max(tasks, 1)), rng.random() < 0.7, rng.uniform(-1.5, 2))
    return rng.uniform(0, 900)
