"""A simulated cluster that a test sets up by hand. The promises are judged at every binding, as in a random history."""

from msgspec.structs import replace

from moorage.model.constraints import Constraints
from moorage.model.nodes import Node
from moorage.model.resources import Resources
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim, Mode, Task
from moorage.placement.settings import Settings
from tests.simulation.cases import Case, RunCase, size
from tests.simulation.history import Simulation
from tests.simulation.world import EPOCH


def node(name, memory, zone="a"):
    room = Resources.parse({"memory": f"{memory}Gi", "cpu": 64, "pods": 110})
    return Node(name, room, {HOSTNAME: f"host-{name}", ZONE: zone})


def only_on(name):
    return Constraints(node_selector=((HOSTNAME, f"host-{name}"),))


def run(name, *steps, at=0, priority=0, parallel=False, mode="", **fields):
    """Each step is its memory and its seconds. `fields` are those of every task."""
    fields = {"claims": (Claim(f"{name}-src"),), **fields}
    after = [() if parallel or not i else (f"t{i - 1}",) for i in range(len(steps))]
    tasks = tuple(Task(f"t{i}", after[i], 1, size(memory), **fields) for i, (memory, _) in enumerate(steps))
    seconds = {task.name: step[1] for task, step in zip(tasks, steps, strict=True)}
    templates = {claim.name: "zonal" for claim in fields["claims"] if claim.name.startswith(f"{name}-")}
    return RunCase(name, "a", at, mode, priority, tasks, tasks, seconds, dict.fromkeys(seconds, 0), templates)


def change(case, task, **fields):
    case.tasks = case.predicted = tuple(replace(each, **fields) if each.name == task else each for each in case.tasks)
    return case


def patient(case):
    """With timeouts so long that its budget plays no part."""
    case.timeout = 100_000
    case.timeouts = dict.fromkeys(case.seconds, case.timeout)
    return case


class Scene:
    def __init__(self, nodes, runs, old_scheduler=False, shared=(), taught=(), **settings):
        self.lines = []
        claims = {("a", claim.name): (claim, "anywhere") for claim in shared}
        case = Case(Settings(**settings), nodes, claims, runs, {}, [], "", old_scheduler, lag=0.002, envy=0)
        case.taught = list(taught)
        case.assistant = Mode.WORKSPACES if case.settings.take_over else Mode.DISABLED
        self.simulation = Simulation(0, lambda *words: self.lines.append(words), case)
        self.world, self.began = self.simulation.world, self.simulation.world.now - EPOCH
        for each in self.simulation.runs.values():
            self.world.after(each.case.at, each.start)

    @property
    def now(self):
        return self.world.now - EPOCH - self.began

    def when(self, what, name):
        """The time and the details of the first such line about a pod or a run whose name starts so."""
        found = (line for line in self.lines if line[1] == what and line[2].startswith(name))
        return next(((float(line[0]) - self.began, *line[3:]) for line in found), None)

    def bound(self, name):
        return self.when("bound", name)

    def writes(self, kind=""):
        return [line[2] for line in self.lines if line[1] == "write" and line[2].startswith(kind)]

    def pods(self, role):
        return [pod for pod in self.world.pods.values() if pod.role is role]

    def held(self):
        holds = (pod for pod in self.world.pods.values() if pod.held_node and pod.nominated)
        return Resources.total(pod.requests for pod in holds)
