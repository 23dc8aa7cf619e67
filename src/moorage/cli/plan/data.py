"""The plan for scripts. Fields may be added to it, but none is removed or renamed."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

from moorage.cli.plan.report import Plan, Report
from moorage.model.errors import Manifest
from moorage.model.quantity import format_quantity
from moorage.model.resources import PODS
from moorage.model.selectors import ANYWHERE
from moorage.model.tasks import Task
from moorage.offline.forecast.run import GroupForecast
from moorage.placement.pipeline.graph import Graph


def as_data(report: Report) -> Manifest:
    errors = [{"file": error.file, "line": error.line, "message": error.problem} for error in report.errors]
    return {"runs": [_run(plan) for plan in report.plans], "notes": report.notes, "errors": errors}


def _run(plan: Plan) -> Manifest:
    forecast = plan.forecast
    parts: dict[str, list[Task]] = {}
    for task in forecast.run.tasks:
        parts.setdefault(task.pipeline_task, []).append(task)
    return {
        "name": forecast.run.name,
        "namespace": forecast.run.namespace,
        "kind": plan.document.kind,
        "file": plan.document.source.name,
        "verdict": forecast.verdict.value,
        "mode": forecast.mode.value,
        "tasks": [_task(name, alike, forecast.graph) for name, alike in parts.items()],
        "groups": [_group(group) for group in forecast.groups],
        "unknown": list(forecast.run.unknown),
        "warnings": list(forecast.warnings),
        "problems": list(forecast.problems),
    }


def _task(name: str, parts: Sequence[Task], graph: Graph) -> Manifest:
    first = parts[0]
    flags = {"skipped": first.skipped, "conditional": first.conditional, "finally": first.final, "custom": first.custom}
    return {
        "name": name,
        **_pods(parts),
        "after": _names(graph.nearest_before(first.name)),
        **{flag: value for flag, value in flags.items() if value},
        **({"parts": [{"combinations": list(p.combinations), **_pods([p])} for p in parts]} if parts[1:] else {}),
        "unknown": list(dict.fromkeys(sentence for part in parts for sentence in part.unknown)),
    }


def _pods(parts: Sequence[Task]) -> Manifest:
    """Of pods that differ: the largest request, every claim, and the constraints that all of them have."""
    first, all_constraints = parts[0].constraints, [part.constraints for part in parts]
    fields = {
        "pods": sum(part.pods for part in parts),
        "requests": reduce(or_, ((part.as_written or part).requests for part in parts)).to_manifest(),
        "claims": sorted({str(claim) for part in parts for claim in part.claims}),
        "nodeSelector": dict(
            pair for pair in first.node_selector if all(pair in c.node_selector for c in all_constraints)
        ),
    }
    if any(part.as_written for part in parts):
        fields["learnedMemory"] = format_quantity(max(part.requests["memory"] for part in parts))
    if first.node_affinity != ANYWHERE and all(c.node_affinity == first.node_affinity for c in all_constraints):
        fields["nodeAffinity"] = first.node_affinity.to_node_selector()
    if tolerations := [t for t in first.tolerations if all(t in c.tolerations for c in all_constraints)]:
        fields["tolerations"] = [toleration.to_manifest() for toleration in tolerations]
    return fields


def _group(forecast: GroupForecast) -> Manifest:
    group, peak, nodes = forecast.group, forecast.peak, forecast.nodes
    by_name = {task.name: task for task in group.tasks}
    fields = {
        "tasks": _names(group.tasks),
        "claims": sorted(map(str, group.claims)),
        "peak": peak.resources.without(PODS).to_manifest(),
        "peakPods": peak.resources[PODS] // 1000,
        "peakTasks": {resource: _names(map(by_name.__getitem__, names)) for resource, names in peak.tasks.items()},
        "peakIsExact": peak.exact,
    }
    if nodes:
        fields["nodes"] = {"atOnce": list(nodes.at_once), "inTurns": nodes.in_turns, "refused": nodes.refused}
    return fields


def _names(tasks: Iterable[Task]) -> list[str]:
    return list(dict.fromkeys(task.pipeline_task for task in tasks))
