"""Cases in which tasks must wait for each other: who goes first, and for how long the others may be held back."""

from msgspec.structs import replace

from moorage.model.nodes import Node
from moorage.model.resources import SLOT
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim, Task
from moorage.placement.settings import Settings
from tests.simulation.cases import Case, RunCase, size
from tests.simulation.lengths import build, clone, cloud_storage


def stream_case(rng):
    """Small runs keep coming, and one large task must not wait for the last of them."""
    nodes, seconds = _nodes(rng.choice([1, 1, 2])), min(build(rng), 240)
    small, gap = rng.choice([3, 4, 6]), seconds / rng.uniform(1.3, 2.2) / len(nodes)
    has_claims, count = rng.random() < 0.8, 7 + len(nodes)
    runs = [
        chain(f"r{index}", [(small, seconds * rng.uniform(0.8, 1.2))], gap * index, has_claims)
        for index in range(count)
    ]
    steps = [(1, clone(rng))] * rng.choice([0, 1]) + [(rng.choice([12, 14]), build(rng) / 2)]
    runs.append(chain(f"r{count}", steps, gap * rng.uniform(1.1, 2.5), not has_claims or rng.random() < 0.8))
    return _case(rng, nodes, runs)


def slack_case(rng):
    """A long chain that needs most of its timeout, beside a run that has a claim to its room."""
    steps = [(6, build(rng) / 2) for _ in range(rng.randint(5, 9))]
    needed = sum(seconds + 2 for _, seconds in steps) + 60
    tight = chain("r1", steps, 40, rng.random() < 0.8)
    tight.timeout = round(needed * rng.uniform(1.2, 1.5))
    if rng.random() < 0.5:
        others = [chain("r0", [(1, needed), (12, 30)], 0)]
        others[0].priority = 10
    else:
        others = [chain("r0", [(8, needed)], 0), chain("r2", [(0, 5), (12, 30)], 5)]
    return _case(rng, _nodes(1), [tight, *others])


def optional_case(rng):
    """A task that fits no node times out and is ignored, in a run that has little time to spare."""
    first, last = build(rng), build(rng)
    run = chain("r0", [(1, first), (64, 1), (rng.choice([2, 12]), last)], 0)
    run.tasks = run.predicted = tuple(replace(task, optional=task.name == "t1") for task in run.tasks)
    run.timeouts, run.timeout = {"t1": 20}, round((first + last + 80) * 1.2)
    return _case(rng, _nodes(rng.choice([1, 2])), [run])


def chain(name, steps, at, has_claim=True):
    """Each step is its memory and its seconds."""
    claims = (Claim(f"{name}-src"),) if has_claim else ()
    tasks = tuple(Task(f"t{i}", (f"t{i - 1}",) if i else (), 1, size(gi), claims) for i, (gi, _) in enumerate(steps))
    seconds = {task.name: step[1] for task, step in zip(tasks, steps, strict=True)}
    templates = {claim.name: "zonal" for claim in claims}
    return RunCase(name, "a", at, "", 0, tasks, tasks, seconds, dict.fromkeys(seconds, 0), templates)


def _nodes(count):
    return [Node(f"n{i}", size(16, 8) + SLOT * 110, {HOSTNAME: f"host-n{i}", ZONE: "a"}) for i in range(count)]


def _case(rng, nodes, runs):
    case = Case(Settings(), nodes, {}, runs, {}, [], "", rng.random() < 0.2, rng.choice([0.002, 0.02]), envy=0)
    case.storage = cloud_storage(rng)
    if rng.random() < 0.2:
        case.mishaps = [(rng.uniform(0, 600), "crash")]
    return case
