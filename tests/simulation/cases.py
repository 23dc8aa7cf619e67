"""Random clusters, pipelines and mishaps. A seed gives the same case every time."""

from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from moorage.model.constraints import Constraints, Toleration
from moorage.model.nodes import Node
from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.sizes import MI, Sizing
from moorage.model.tasks import Access, Claim, Mode, Task
from moorage.placement.settings import Settings, Strategy
from tests.simulation.lengths import DEFAULT_TIMEOUT, Storage, cloud_storage, moment, task_length

ARCH = "kubernetes.io/arch"
MISHAPS = (
    "rival", "rival", "rival", "rival", "urgent_pod", "cordon", "drain", "taint", "lose_node", "add_node",
    "crash", "crash", "outage", "cancel", "delete_run", "change_mode", "slow_watch", "flaky_api", "step_clock",
    "policy", "leave_probe",
)  # fmt: skip
AUTOSCALERS = ("delivers",) * 3 + ("karpenter",) * 3 + ("is mute", "never delivers")


def size(memory, cpu=0):
    return Resources.parse({"memory": f"{memory}Gi", "cpu": cpu})


@dataclass(frozen=True)
class Helper:
    """A pod that one task starts with the run's service account, and that the same or a later task waits for."""

    starter: str
    waiter: str
    size: Resources


@dataclass
class RunCase:
    name: str
    namespace: str
    at: float
    mode: str
    priority: int
    tasks: tuple
    """As they really are."""
    predicted: tuple
    seconds: dict
    failures: dict
    """How many attempts of a task fail."""
    templates: dict
    """Storage class by claim."""
    abrupt: frozenset = frozenset()
    """The tasks whose failures come with no warning."""
    timeouts: dict = field(default_factory=dict)
    """Of the tasks that have one of their own."""
    uses: dict = field(default_factory=dict)
    """The cores that a task really uses, whatever it requests."""
    sidecar: Resources = NOTHING
    """The part of each task's requests that a webhook adds."""
    holds: bool = True
    auto_cleanup: bool = False
    helper: "Helper | None" = None
    timeout: float = DEFAULT_TIMEOUT
    """0 stands for never."""
    lingering: frozenset = frozenset()
    """The tasks whose pod a sidecar keeps after their steps have ended."""
    memory: dict = field(default_factory=dict)
    """What a task really uses: shares of its time, each with the Mi that it uses then."""
    pipeline: str = ""
    """Runs that name one share its history."""
    sizing: Sizing = Sizing.USE

    def peak_of(self, task):
        return max((amount for _, amount in self.memory.get(task, ())), default=0)

    @property
    def mispredicted(self):
        if not self.sidecar:
            return self.tasks != self.predicted
        return self.tasks != tuple(replace(task, requests=task.requests + self.sidecar) for task in self.predicted)


@dataclass
class Case:
    settings: Settings
    nodes: list
    shared: dict
    """Claim and storage class by namespace and name."""
    runs: list
    quota: dict
    residents: list
    autoscaler: str
    """One of `AUTOSCALERS`, or empty."""
    old_scheduler: bool
    lag: float
    envy: float
    """The chance that a task's start brings a pod that wants its room."""
    mishaps: list = field(default_factory=list)
    fickle: bool = False
    """Whether users give up on pods in the middle of a hand-over."""
    pounces: bool = False
    """Whether a pod comes for a task's room at the instant of its final phase, so that nothing was pending before."""
    batch: list = field(default_factory=list)
    """Other pods that are there from the start: node, size, and seconds or None."""
    attach_limits: dict = field(default_factory=dict)
    assistant: Mode = Mode.DISABLED
    """Tekton's flag."""
    opted_in: frozenset = frozenset("ab")
    """The namespaces with the label that `settings.namespaces` may ask for."""
    afterwards: tuple = ()
    """What is changed once all runs have ended."""
    storage: Storage = field(default_factory=Storage)
    taught: list = field(default_factory=list)
    """The lessons of earlier runs."""
    has_metrics: bool = True

    def taught_of(self, run):
        key = (run.namespace, run.pipeline or run.name)
        return [lesson for lesson in self.taught if (lesson.namespace, lesson.subject.pipeline) == key]

    def most_learned(self, run, task):
        """No size of that task is above this many Mi."""
        alike = (each for each in self.runs if (each.pipeline or each.name) == (run.pipeline or run.name))
        earlier = (lesson.tasks[task].samples[0].memory or 0 for lesson in self.taught_of(run) if task in lesson.tasks)
        return round(1.35 * max([*earlier, *(each.peak_of(task) for each in alike)]))

    def may_exceed(self, run, task):
        """Whether its size may be above its request."""
        return (self.most_learned(run, task.name) / 1.35 - 128) * MI > task.requests["memory"]

    @cached_property
    def is_understated(self):
        return any(self.may_exceed(run, task) for run in self.runs for task in (*run.tasks, *run.predicted))


def random_node(rng, name):
    room = {
        "memory": f"{rng.choice([8, 16, 16, 32])}Gi",
        "cpu": rng.choice([4, 8]),
        "pods": rng.choice([110] * 5 + [3, 5]),
    }
    labels = {HOSTNAME: f"host-{name}", ZONE: rng.choice("aab"), ARCH: rng.choice(["amd64"] * 3 + ["arm64"])}
    return Node(name, Resources.parse(room), labels)


def crowded_case(rng):
    """Runs that lend each other the room of one node, while other pods wait for it. Few mixed cases get that far."""
    node = Node("n0", size(rng.choice([16, 32]), 8) + SLOT * 110, {HOSTNAME: "host-n0", ZONE: "a"})
    largest = node.allocatable["memory"] // size(1)["memory"]
    runs = [_chain(rng, f"r{index}", largest) for index in range(rng.randint(2, 4))]
    case = Case(Settings(), [node], {}, runs, {}, [], "", old_scheduler=rng.random() < 0.3, lag=0.002, envy=0)
    case.storage, case.fickle = cloud_storage(rng), rng.random() < 0.3
    if not case.fickle:
        case.envy = rng.choice([0, 0.5, 1])
        case.pounces = not case.envy
        case.mishaps = [(moment(rng, runs), "rival") for _ in range(rng.randint(0, 3))]
    return case


def _chain(rng, name, largest):
    claim = Claim(f"{name}-src")
    sizes = [rng.choice([0, 1, largest // 4, largest // 2, largest * 3 // 4]) for _ in range(rng.randint(2, 5))]
    tasks = tuple(Task(f"t{i}", (f"t{i - 1}",) if i else (), 1, size(gi), (claim,)) for i, gi in enumerate(sizes))
    # Few lengths, so that tasks of different runs end in the same moment.
    seconds = {task.name: rng.choice([10, 10, 60, 60, 120]) + rng.random() for task in tasks}
    at, priority = rng.choice([0, 0, rng.uniform(0, 6), 60]), rng.choice([0, 0, 0, 10])
    return RunCase(name, "a", at, "", priority, tasks, tasks, seconds, dict.fromkeys(seconds, 0), {claim.name: "zonal"})


def mixed_case(rng):
    settings = Settings(
        mode=rng.choice([Mode.WORKSPACES] * 3 + [Mode.PIPELINERUNS]),
        idle_hold=rng.choice([60, 600, 600]),
        overcommit=rng.choice([1, 1.5, 4, 4]),
        always_scout=rng.random() < 0.2,
        placement=rng.choice(list(Strategy)),
    )
    nodes = [random_node(rng, f"n{index}") for index in range(rng.choice([1, 2, 2, 3, 3, 4]))]
    shared = {(ns, name): _claim(rng, name) for ns in "ab" for name in ("cache", "tools")}
    runs = [_run(rng, f"r{index}", shared) for index in range(rng.randint(1, 5))]
    quota = {"b": rng.choice([{"memory": size(rng.choice([12, 20]))["memory"]}, {"pods": rng.choice([1000, 3000])}])}
    residents = [
        (rng.choice(nodes).name, size(rng.choice([1, 4])), rng.random() < 0.3) for _ in range(rng.randint(0, 2))
    ]
    return Case(
        settings,
        nodes,
        shared,
        runs,
        quota if rng.random() < 0.25 else {},
        residents,
        autoscaler=rng.choice(AUTOSCALERS) if rng.random() < 0.25 else "",
        old_scheduler=rng.random() < 0.3,
        lag=rng.choice([0.002, 0.02, 0.2]),
        envy=rng.choice([0, 0, 0.1, 0.5]),
        mishaps=[(moment(rng, runs), rng.choice(MISHAPS)) for _ in range(rng.randint(0, 5))],
        fickle=rng.random() < 0.1,
        storage=cloud_storage(rng),
    )


def _claim(rng, name):
    access = rng.choice([Access.ONE_NODE] * 6 + [Access.MANY, Access.ONE_POD])
    return Claim(name, access), "anywhere" if access is Access.MANY else rng.choice(
        ["anywhere", "zonal", "zonal", "local"]
    )


def _run(rng, name, shared):
    namespace = rng.choice("aab")
    own = [_claim(rng, f"{name}-{workspace}") for workspace in ("src", "out")[: rng.randint(1, 2)]]
    claims = [claim for claim, _ in own] + [shared[namespace, c][0] for c in ("cache", "tools") if rng.random() < 0.3]
    tolerations = (Toleration("maintenance", "Exists"),) if rng.random() < 0.1 else ()
    tasks, predicted = [], []
    for index in range(rng.randint(1, 6)):
        selector = ((ARCH, rng.choice(["amd64", "arm64"])),) if rng.random() < 0.06 else ()
        ports = ("8080/TCP",) if rng.random() < 0.04 else ()
        task = Task(
            f"t{index}",
            after=tuple(earlier.name for earlier in tasks if rng.random() < 0.5),
            pods=rng.choice([1] * 9 + [0, 2, 3]),
            requests=size(rng.choice([0, 1, 1, 2, 2, 4, 4, 6, 6, 8, 12]), rng.choice([0, 0, 1, 2])),
            claims=tuple(claim for claim in claims if rng.random() < 0.65),
            constraints=Constraints(selector, tolerations=tolerations, ports=ports),
            retries=rng.choice([0, 1]),
        )
        tasks.append(task)
        wrong = rng.random() < 0.03
        predicted.append(Task(task.name, task.after, 1, size(1), task.claims[:1]) if wrong else task)
    return RunCase(
        name,
        namespace,
        at=rng.choice([0, 0, rng.uniform(0, 20), rng.uniform(0, 900)]),
        mode=rng.choice([""] * 6 + ["pipelineruns", "isolate-pipelinerun", "isolate-pipelinerun"]),
        priority=rng.choice([0] * 7 + [10]),
        tasks=tuple(tasks),
        predicted=tuple(predicted),
        seconds={task.name: task_length(rng, not task.after) for task in tasks},
        failures={task.name: rng.choice([0] * 25 + [1, 1, 2]) for task in tasks},
        templates={claim.name: kind for claim, kind in own},
        abrupt=frozenset(task.name for task in tasks if rng.random() < 0.5),
        timeout=rng.choice([DEFAULT_TIMEOUT] * 9 + [0]),
        lingering=frozenset(task.name for task in tasks if rng.random() < 0.03),
    )
