"""What each task of a pipeline waits for."""

from msgspec import Struct

from moorage.model.schema.spelling import suggest
from moorage.tekton import cost
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.schema import PipelineTask
from moorage.tekton.variables import encode, results_in

_INVALID_GRAPH = "PipelineInvalidGraph"


class Node(Struct):
    task: PipelineTask
    origin: Origin
    final: bool
    results: list[tuple[str, str]]
    """The task and result of each reference that it makes."""
    waits: bool
    """Whether anything in it depends on other tasks' results or status."""
    may_propagate: bool
    """Whether it mentions a workspace that it is not given."""
    after: list[str] = []

    @classmethod
    def of(cls, task: PipelineTask, origin: Origin, final: bool) -> "Node":
        text = encode(task)
        cost.spend(cost.TEXT, len(text))
        waits = b"$(tasks." in text
        mentions = text.count(b"$(workspaces")
        if mentions:
            for use in task.workspaces:
                mentions -= text.count(f"$(workspaces.{use.name}.".encode())
        return cls(task, origin, final, _references(task) if waits else [], waits, mentions != 0)


def _references(task: PipelineTask) -> list[tuple[str, str]]:
    texts = [encode((task.params, task.matrix, task.when)).decode()]
    if spec := task.task_spec:
        for step in (*spec.steps, *spec.sidecars):
            texts += (step.image, *step.texts(), *[str(v.value_from) for v in step.env if v.value_from])
    return results_in("\n".join(texts))


def ordered(nodes: dict[str, Node], findings: Findings) -> list[Node]:
    """Sets each node's `after`, and returns the nodes so that each follows those. Edges that cannot be are dropped."""
    main = {name: node for name, node in nodes.items() if not node.final}
    for node in nodes.values():
        _link(node, main, findings)
    order = _sorted(main, findings)
    if len(main) < len(nodes):
        awaited = {name for node in order for name in node.after}
        last = [name for name in main if name not in awaited]
        for node in nodes.values():
            if node.final:
                node.after = last
                order.append(node)
    return order


def _link(node: Node, main: dict[str, Node], findings: Findings) -> None:
    task = node.task
    after: dict[str, None] = {}
    if node.final and task.run_after:
        findings.refuse(node.origin.at("runAfter"), f"finally task {task.name} has runAfter. Remove it.")
    for index, name in enumerate(task.run_after):
        if name in main:
            after[name] = None
        else:
            remedy = suggest(name, main, "Name one of the pipeline's tasks.")
            problem = f"task {task.name} runs after {name}, which is not among the tasks. {remedy}"
            findings.refuse(node.origin.at("runAfter", index), problem, _INVALID_GRAPH)
    for name, _ in node.results:
        if name in main:
            after[name] = None
        else:
            remedy = suggest(name, main, "Name one of the pipeline's tasks.")
            problem = f"task {task.name} uses a result of {name}, which is not among the tasks. {remedy}"
            findings.refuse(node.origin, problem, _INVALID_GRAPH)
    node.after = list(after)
    if node.results:
        node.results = [reference for reference in node.results if reference[0] in main]


def _sorted(nodes: dict[str, Node], findings: Findings) -> list[Node]:
    done: dict[str, Node] = {}
    for root, first in nodes.items():
        if root in done:
            continue
        # Depth first and without recursion, as a chain may be thousands of tasks long.
        trail = {root: iter(tuple(first.after))}
        while trail:
            name = next(reversed(trail))
            for earlier in trail[name]:
                if earlier in trail:
                    _break_cycle(nodes[name], earlier, list(trail), findings)
                elif earlier not in done:
                    trail[earlier] = iter(tuple(nodes[earlier].after))
                    break
            else:
                del trail[name]
                done[name] = nodes[name]
    return list(done.values())


def _break_cycle(node: Node, earlier: str, trail: list[str], findings: Findings) -> None:
    names = [node.task.name, *trail[trail.index(earlier) :]]
    cycle = " after ".join(names if len(names) < 12 else [*names[:5], "...", *names[-5:]])
    run_after = node.task.run_after
    origin = node.origin.at("runAfter", run_after.index(earlier)) if earlier in run_after else node.origin
    problem = f"tasks wait for each other in a cycle: {cycle}. Remove one runAfter or result reference."
    findings.refuse(origin, problem, _INVALID_GRAPH)
    node.after.remove(earlier)
    node.results = [reference for reference in node.results if reference[0] != earlier]
