"""Cases as most teams have them: one pipeline that requests little or nothing, on nodes that are all alike."""

from moorage.model.nodes import Node
from moorage.model.resources import SLOT
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim, Task
from moorage.placement.settings import Settings
from tests.simulation.cases import MISHAPS, Case, RunCase, size
from tests.simulation.lengths import build, clone, cloud_storage, moment, task_length

SHAPE = {"clone": (), "build": ("clone",), "lint": ("clone",), "push": ("build", "lint")}


def ordinary_case(rng):
    labels = ({HOSTNAME: f"host-n{index}", ZONE: "ab"[index % 2]} for index in range(rng.randint(2, 4)))
    nodes = [Node(f"n{index}", size(14.5, 4) + SLOT * 110, each) for index, each in enumerate(labels)]
    requests = size(*rng.choice([(0, 0)] * 3 + [(4, 1), (8, 2)]))
    runs = [_run(rng, f"r{index}", requests) for index in range(rng.randint(2, 4))]
    case = Case(Settings(), nodes, {}, runs, {}, [], "", rng.random() < 0.3, rng.choice([0.002, 0.02, 0.2]), envy=0)
    case.mishaps = [(moment(rng, runs), rng.choice(MISHAPS)) for _ in range(rng.randint(0, 3))]
    case.storage = cloud_storage(rng)
    return case


def _run(rng, name, requests):
    claim = Claim(f"{name}-src")
    tasks = tuple(
        Task(task, after, 1, requests if task == "build" else size(0), (claim,)) for task, after in SHAPE.items()
    )
    seconds = {"clone": clone(rng), "build": task_length(rng), "lint": build(rng) / 2, "push": clone(rng)}
    at = rng.choice([0, rng.uniform(0, 600)])
    return RunCase(name, "a", at, "", 0, tasks, tasks, seconds, dict.fromkeys(seconds, 0), {claim.name: "zonal"})
