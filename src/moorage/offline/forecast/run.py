"""What lies ahead of a run that has not started: its groups and peaks, and whatever would stop or move it."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import reduce
from operator import and_

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.errors import Manifest
from moorage.model.resources import SLOT
from moorage.model.selectors import ANYWHERE, HOSTNAME
from moorage.model.tasks import Claim, Mode, Run, Task
from moorage.model.tenants import Quota
from moorage.model.wording import by_reason, claim_name, listed, tasks_named
from moorage.offline.forecast.given_cluster import GivenCluster, Storage
from moorage.offline.forecast.node_fit import GroupNodes, Nodes
from moorage.offline.forecast.quotas import quota_refusal, quota_warnings
from moorage.placement.pipeline.graph import Graph
from moorage.placement.pipeline.groups import Group, groups_of
from moorage.placement.pipeline.peak import Peak, peak
from moorage.placement.pipeline.stages import next_stage

_MOST_REASONS = 10


class GroupForecast(Struct, frozen=True):
    group: Group
    peak: Peak
    nodes: GroupNodes | None
    """None where no nodes are given."""


class Verdict(StrEnum):
    CAN_FINISH = "CanFinish"
    UNKNOWN = "Unknown"
    """Nothing that is known stops it."""
    NEEDS_NODE = "NeedsNode"
    """It waits for a node that a NodePool may supply."""
    CANNOT_FINISH = "CannotFinish"
    NO_NODES = "NoNodesGiven"


class Forecast(Struct, frozen=True):
    run: Run
    mode: Mode
    graph: Graph
    groups: tuple[GroupForecast, ...]
    problems: tuple[str, ...]
    """Why the run can never finish."""
    warnings: tuple[str, ...]
    verdict: Verdict

    @property
    def unknowns(self) -> int:
        return _count_unknowns(self.run)


def _count_unknowns(run: Run) -> int:
    """Each task that is not fully known, and each doubt about the run as a whole."""
    return len(run.unknown) + len({task.pipeline_task for task in run.tasks if task.unknown})


def forecast_run(run: Run, mode: Mode, cluster: GivenCluster, templates: Mapping[str, Manifest]) -> Forecast:
    """`templates` has the run's `volumeClaimTemplate` for each workspace that has one."""
    graph = Graph(run.tasks)
    tasks = [task for task in graph.order if task.pods > 0]
    claims = dict.fromkeys(claim for task in tasks for claim in task.claims)
    volumes = {claim: cluster.storage(claim, run.namespace, templates.get(claim.workspace)) for claim in claims}
    nodes = Nodes(cluster, volumes) if cluster.nodes else None
    groups = []
    for group in groups_of(graph, mode):
        most = peak(graph, {task.name: task.pods for task in group.tasks})
        groups.append(GroupForecast(group, most, nodes.for_group(group.tasks, most.resources) if nodes else None))

    quotas = cluster.view.quotas[run.namespace]
    blocked = [task for task in tasks if (nodes and not nodes.of(task)) or _refusal(task, quotas)]
    pools = {task: nodes.pools_for([task]) for task in blocked if nodes and not _refusal(task, quotas)}
    awaited = _awaited_nodes({task: names for task, names in pools.items() if names})
    hopeless = [task for task in blocked if not pools.get(task)]
    problems = _reasons([task for task in hopeless if task.is_essential], nodes, quotas)
    avoidable = _reasons([task for task in hopeless if task.conditional and not task.optional], nodes, quotas)
    warnings = [f"{why} The run finishes only if it is skipped." for why in avoidable]
    ignored = _reasons([task for task in hopeless if task.optional], nodes, quotas)
    warnings += (f"{why} With onError: continue, the run goes on once it has timed out." for why in ignored)

    # What follows is about the tasks that can start, so that one cause is told once.
    blocked_names = {task.name for task in blocked}
    tasks = [task for task in tasks if task.name not in blocked_names]
    stranded = None
    if nodes:
        if stranded := nodes.stranded([task for task in tasks if task.is_essential], certain=True):
            why = _stranding(stranded, volumes[stranded], tasks)
            if names := nodes.pools_for([task for task in tasks if stranded in task.claims]):
                awaited.append(f"{why} NodePool {listed(names)} may supply such a node.")
            else:
                problems.append(why)
        elif stranded := nodes.stranded(tasks, certain=False):
            doubt = "unless one of them is skipped" if volumes[stranded].certain else "if its storage is of that kind"
            warnings.append(f"{_stranding(stranded, volumes[stranded], tasks)} The run cannot finish {doubt}.")
    warnings += _moves(graph, tasks, [group.group for group in groups], nodes, but=stranded)
    warnings += quota_warnings(tasks, quotas)
    if not nodes and cluster.node_pools:
        warnings += _without_nodes(tasks, Nodes(cluster, volumes))
    run = replace(run, unknown=(*run.unknown, *awaited))
    verdict = _verdict(run, problems, awaited, judged=nodes is not None)
    return Forecast(run, mode, graph, tuple(groups), tuple(problems), tuple(warnings), verdict)


def _verdict(run: Run, problems: Sequence[str], awaited: Sequence[str], *, judged: bool) -> Verdict:
    if problems:
        return Verdict.CANNOT_FINISH
    if awaited:
        return Verdict.NEEDS_NODE
    if not judged:
        return Verdict.NO_NODES
    return Verdict.UNKNOWN if _count_unknowns(run) else Verdict.CAN_FINISH


def _awaited_nodes(pools: Mapping[Task, Sequence[str]]) -> list[str]:
    waiting: dict[str, list[Task]] = {}
    for task, names in pools.items():
        waiting.setdefault(listed(names), []).append(task)
    return [
        f"No given node can run {tasks_named(tasks)}, but NodePool {names} may supply a node that can."
        for names, tasks in waiting.items()
    ]


def _without_nodes(tasks: Sequence[Task], nodes: Nodes) -> list[str]:
    """A cluster may have nodes that are not given, so this is no proof."""
    unserved = [task for task in tasks if not nodes.pools_for([task])]
    return [f"No given NodePool can supply a node for {tasks_named(unserved)}."] if unserved else []


def _reasons(tasks: Sequence[Task], nodes: Nodes | None, quotas: Sequence[Quota]) -> list[str]:
    """Why each of these tasks can never start, whatever the others do."""

    def no_node(task: Task) -> str:
        assert nodes
        refused = nodes.for_group([task], SLOT).refused
        reasons = [f"{names}: {reason}" for names, reason in by_reason(refused, most=3)]
        return f"No node can run task {task.name} ({'; '.join(reasons)}). Add a node that suits it, or change the task."

    told = [_refusal(task, quotas) or no_node(task) for task in tasks[:_MOST_REASONS]]
    if rest := [task.name for task in tasks[_MOST_REASONS:]]:
        told.append(f"The same kind of obstacle stops {listed(rest)}.")
    return told


def _refusal(task: Task, quotas: Sequence[Quota]) -> str | None:
    """Why the task could start on no node at all."""
    if not task.constraints.selector.satisfiable:
        return f"Task {task.name} has a nodeSelector and affinity that no node can match. Correct its pod template."
    return quota_refusal(task, quotas)


def _stranding(claim: Claim, volume: Storage, tasks: Sequence[Task]) -> str:
    place = "node" if volume.bound_to == HOSTNAME else "zone"
    users = listed([task.name for task in tasks if claim in task.claims])
    stays = "stays" if volume.certain else "is likely to stay"
    return (
        f"The volume of {claim_name(claim)} {stays} in one {place}, but no {place} suits {users} together with any "
        "other volumes of theirs. Add a node that suits them all, or use storage that can move."
    )


def _moves(
    graph: Graph, tasks: Sequence[Task], groups: Sequence[Group], nodes: Nodes | None, but: Claim | None
) -> Iterator[str]:
    """A warning for each claim whose users no one node suits, and for each group that must move for another reason."""
    users: dict[Claim, list[Task]] = {}
    for task in tasks:
        for claim in task.claims:
            if claim.ties:
                users.setdefault(claim, []).append(task)
    splits = {claim: split for claim in users if (split := _split(graph, users[claim], nodes))}
    for claim, split in splits.items():
        if claim != but:
            yield f"The volume of {claim_name(claim)} must change nodes mid-run: {_told(graph, *split)}"
    runnable = {task.name for task in tasks}
    for number, group in enumerate(groups, 1):
        if splits.keys().isdisjoint(group.claims) and (
            split := _split(graph, [task for task in group.tasks if task.name in runnable], nodes)
        ):
            yield f"Group {number} must change nodes mid-run: {_told(graph, *split)}"


def _split(graph: Graph, tasks: Sequence[Task], nodes: Nodes | None) -> tuple[list[Task], Task] | None:
    """The first task that the controller would leave for another node, after those that narrowed the choice."""

    def suits(*some: Task) -> bool:
        if nodes:
            return bool(reduce(and_, map(nodes.of, some)))
        return reduce(and_, (task.constraints.selector for task in some), ANYWHERE).satisfiable

    seen: set[object] = set()
    before: list[Task] = []

    def joins(task: Task) -> bool:
        needs = nodes.of(task) if nodes else task.constraints
        if needs not in seen and suits(*before, task):
            seen.add(needs)
            before.append(task)
        return needs in seen

    stage = {task.name for task in next_stage(graph, tasks, joins)}
    left = next((task for task in tasks if task.name not in stage), None)
    if left is None:
        return None
    earlier = [task for task in before if graph.index[task.name] < graph.index[left.name]]
    return [other for other in earlier if not suits(other, left)][-1:] or earlier, left


def _told(graph: Graph, before: Sequence[Task], task: Task) -> str:
    def named(task: Task) -> str:
        selector = task.constraints.selector
        return task.name if selector == ANYWHERE else f"{task.name} ({selector})"

    told = f"no one node suits {listed([*map(named, before), named(task)])}."
    if not all(graph.precedes(other.name, task.name) for other in before):
        told += " They could overlap, but will take turns."
    return f"{told} Moving takes time, and needs volumes that can attach on each node."
