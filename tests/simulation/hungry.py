"""What tasks use beside what they request, and what Moorage has learned of that from earlier runs."""

from msgspec.structs import replace

from moorage.model.nodes import Node
from moorage.model.resources import SLOT
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.sizes import MI, Sizing, Subject
from moorage.placement.settings import Settings
from tests.simulation.cases import AUTOSCALERS, MISHAPS, Case, size
from tests.simulation.lengths import build, clone, cloud_storage, moment
from tests.simulation.memory import millicores
from tests.simulation.queued import chain
from tests.simulation.world import EPOCH

LITTLE = 100
"""Mi that a task uses where it has no real need."""


def hungry_case(rng):
    """Builds that request nothing, of a few pipelines that come again and again."""
    labels = [{HOSTNAME: f"host-n{index}", ZONE: "a"} for index in range(rng.choice([1, 2, 2, 3]))]
    nodes = [Node(f"n{i}", size(rng.choice([8, 16, 16, 32]), 8) + SLOT * 110, own) for i, own in enumerate(labels)]
    kinds = [(f"p{i}", rng.choice([1, 3, 6, 7, 12]), build(rng), rng.random() < 0.7) for i in range(2)]
    runs = []
    for index in range(rng.randint(3, 6)):
        pipeline, gi, seconds, has_claim = rng.choice(kinds)
        steps = [(0, clone(rng)), *((0, seconds * rng.uniform(0.9, 1.1)) for _ in ("build", "test"))]
        run = chain(f"r{index}", steps, rng.choice([0, 0, rng.uniform(0, 300)]), has_claim)
        run.pipeline, run.memory = pipeline, {"t1": ((1, gi * 1024),)}
        run.tasks = run.predicted = tuple(replace(task, retries=rng.choice([0, 1])) for task in run.tasks)
        runs.append(run)
    autoscaler = rng.choice(AUTOSCALERS) if rng.random() < 0.2 else ""
    case = Case(Settings(), nodes, {}, runs, {}, [], autoscaler, rng.random() < 0.2, 0.02, envy=0)
    case.storage = cloud_storage(rng)
    case.mishaps = [(moment(rng, runs), rng.choice(MISHAPS)) for _ in range(rng.choice([0, 0, 1, 2]))]
    return case


def with_use(case, rng, may_understate):
    """For any family of cases. Most tasks keep to their requests."""
    understates = may_understate and rng.random() < 0.2
    for run in case.runs:
        drops_requests = understates and rng.random() < 0.6 and not (run.mispredicted or run.sidecar)
        for task in run.tasks:
            peak = round(task.requests["memory"] // MI * rng.uniform(0.5, 0.9)) or LITTLE
            spike = ((0.3, peak // 8), (0.3, peak), (0.4, peak // 8))
            run.memory.setdefault(task.name, spike if rng.random() < 0.2 else ((1, peak),))
        if drops_requests and run.namespace not in case.quota:
            tasks = (replace(task, requests=task.requests.without("memory")) for task in run.tasks)
            run.tasks = run.predicted = tuple(tasks)
    sizing = rng.choice([Sizing.USE] * 18 + [Sizing.OBSERVE, Sizing.OFF])
    case.settings, case.has_metrics = replace(case.settings, sizes=sizing), rng.random() < 0.9
    for run in {(run.namespace, run.pipeline or run.name): run for run in case.runs}.values():
        if rng.random() < 0.8:
            stale = rng.choice([1] * 12 + [0.3, 4])
            case.taught += (_earlier_run(run, serial, stale, rng) for serial in range(rng.choice([1, 3])))
    return case


def _earlier_run(run, serial, stale, rng):
    """`stale` is how many times today's memory it used."""
    tasks = {}
    for name, phases in run.memory.items():
        seconds, peak = round(run.seconds[name] * rng.uniform(0.85, 1.15)) + 1, round(stale * run.peak_of(name))
        is_spike = len(phases) > 1
        shape = (peak // 8, round(0.3 * seconds), round(0.4 * seconds), round(0.6 * seconds) + 1)
        cpu = millicores(run.uses.get(name, 0))
        sample = Sample(f"old{serial}", int(EPOCH), seconds, peak, cpu=cpu, shape=shape if is_spike else (0, 0, 30, 0))
        tasks[name] = TaskHistory((sample,))
    return Lesson(run.namespace, Subject(run.pipeline or run.name), tasks)
