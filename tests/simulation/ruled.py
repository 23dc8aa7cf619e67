"""Cases with placement rules, timeouts and unknown sizes, most of which Tekton's assistant gets right."""

from msgspec.structs import replace

from moorage.model import names
from moorage.model.assistant import COMPONENT
from moorage.model.constraints import REQUIRED, Constraints
from moorage.model.nodes import Node
from moorage.model.resources import NOTHING, SLOT
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim, Task
from moorage.placement.settings import Settings
from tests.simulation.cases import Case, RunCase, size
from tests.simulation.lengths import build, cloud_storage, task_length

CORES = 8
PORT = Constraints(ports=("5432/TCP",))
PROFILE = Constraints(scheduler="batch")
"""A second name of the one scheduler."""
OVERHEAD = 60
"""What a timeout allows for a volume to be made and attached."""


def spread(key=HOSTNAME, **fields):
    # An assistant has its run's label too, and a rule that counted it would leave its tasks no node.
    tasks = [{"key": names.PIPELINE_RUN, "operator": "Exists"}, {"key": COMPONENT, "operator": "DoesNotExist"}]
    selector = {"matchExpressions": tasks}
    rule = {"labelSelector": selector, "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields}
    return Constraints.from_pod_spec({"topologySpreadConstraints": [rule]})


def repelling(task, key=HOSTNAME):
    term = {"labelSelector": {"matchLabels": {names.PIPELINE_TASK: task}}, "topologyKey": key}
    return Constraints.from_pod_spec({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})


def ruled_case(rng):
    nodes = [_node(rng, f"n{index}") for index in range(rng.choice([1, 2, 3, 3, 4, 4]))]
    sidecar = rng.choice([NOTHING] * 4 + [size(1)])
    # The runs of a cluster are mostly of one pipeline.
    habit = rng.choice(["plain", "token", "token", "spread", "zones", "repel", "port", "unresolved", "profile"])
    runs = [
        _run(rng, f"r{index}", habit if rng.random() < 0.8 else "plain", sidecar) for index in range(rng.randint(1, 4))
    ]
    case = Case(Settings(), nodes, {}, runs, {}, [], "", rng.random() < 0.2, rng.choice([0.002, 0.02]), envy=0)
    case.batch = [
        (node.name, size(rng.choice([4, 10])), rng.choice([120, 600, None])) for node in nodes if rng.random() < 0.25
    ]
    case.attach_limits = {node.name: rng.choice([0, 1]) for node in nodes[1:] if rng.random() < 0.15}
    case.envy = rng.choice([0] * 5 + [0.3])
    case.storage = cloud_storage(rng)
    return case


def _node(rng, name):
    # Not a round size, or the assistant's own 100Mi would decide when a task starts, and so which timeout runs out.
    room = size(rng.choice([16.5, 16.5, 16.5, 32.5]), CORES) + SLOT * 110
    return Node(name, room, {HOSTNAME: f"host-{name}", ZONE: rng.choice("abc")})


def _run(rng, name, habit, sidecar):
    claim = Claim(f"{name}-src")
    everywhere = {"spread": spread(), "zones": spread(ZONE), "profile": PROFILE}.get(habit, Constraints())
    predicted, tasks, uses = [], [], {}
    for index in range(rng.randint(2, 4)):
        is_build = index == 1
        task = Task(
            f"t{index}",
            after=(f"t{rng.choice([index - 1] * 3 + [0])}",) if index else (),
            requests=size(0 if habit == "token" else rng.choice([2, 6, 12] if is_build else [0, 1, 2, 6])),
            claims=(claim,) if index < 2 or rng.random() < 0.7 else (),
            constraints={"repel": repelling("t1"), "port": PORT}.get(habit, everywhere) if is_build else everywhere,
            labels=((names.PIPELINE_TASK, f"t{index}"),),
        )
        tasks.append(replace(task, requests=task.requests + sidecar))
        is_unknown = is_build and habit == "unresolved"
        predicted.append(replace(task, requests=NOTHING, unknown=("Its Task was not found.",)) if is_unknown else task)
        uses[task.name] = CORES if is_build and habit == "token" else 0
    seconds = {task.name: build(rng) if task.name == "t1" else task_length(rng, not task.after) for task in tasks}
    run = RunCase(
        name, "a", rng.choice([0, 0, rng.uniform(0, 300)]), "", 0, tuple(tasks), tuple(predicted), seconds, {}, {}
    )
    run.failures, run.templates = dict.fromkeys(seconds, 0), {claim.name: rng.choice(["anywhere", "zonal", "local"])}
    run.timeouts = {name: round(took * 1.3) + OVERHEAD for name, took in seconds.items() if rng.random() < 0.6}
    run.uses, run.sidecar, run.holds = uses, sidecar, rng.random() < 0.95
    run.priority = rng.choice([0] * 15 + [10])
    return run
