"""The audit's answer: the runs in trouble, figures by namespace, the gain to expect, and what cannot be known."""

import asyncio
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from moorage.cli.audit.reading import Progress, Reading
from moorage.cli.audit.traces import RunTrace, traces
from moorage.cli.audit.troubles import Trouble, Troubles
from moorage.cli.inspection.site import Site
from moorage.cli.inspection.snapshot import Snapshot
from moorage.kube.client import Client
from moorage.model.times import format_time
from moorage.model.wording import counted

MUCH = 0.05
"""The share of runs in trouble from which the gain is called large. It is a matter of judgement, not measured."""
EXPLAINED_AT_ONCE = 8


class Gain(StrEnum):
    UNKNOWN = "unknown"
    LITTLE = "little"
    SOME = "some"
    MUCH = "much"


class NamespaceFigures(Struct, rename="camel"):
    """Each is a number of runs."""

    name: str
    runs: int = 0
    share_claim: int = 0
    no_requests: int = 0
    stuck: int = 0
    timed_out: int = 0
    timed_out_without_node: int = 0
    waited_long: int = 0
    node_too_small: int = 0
    out_of_memory: int = 0
    could_gain: int = 0
    """Those with any trouble that placement could have spared them."""


class Audit(Struct, rename="camel"):
    namespace: str | None
    """None for the whole cluster."""
    runs: int
    since: str | None
    """When the oldest of them was made."""
    gain: Gain
    summary: str
    start_with: str | None
    namespaces: list[NamespaceFigures]
    """The one that would gain most comes first."""
    stuck: list[Trouble]
    timed_out: list[Trouble]
    waited_long: list[Trouble]
    node_too_small: list[Trouble]
    out_of_memory: list[Trouble]
    unknown: list[str]


async def audit(client: Client, site: Site, namespace: str | None, long_wait: float, progress: Progress) -> Audit:
    reading = Reading(client, namespace, progress)
    snapshot = await reading.snapshot(site)
    runs, troubles = traces(snapshot, reading.history), Troubles(client, snapshot, reading.history, long_wait)
    stuck = await _stuck(troubles, [trace for trace in runs if not trace.run.done], progress)
    timed_out, waited_long, too_small, starved = (
        [trouble for trace in runs if (trouble := find(trace))]
        for find in (troubles.timed_out, troubles.waited_long, troubles.node_too_small, troubles.ran_out_of_memory)
    )
    figures = _figures(runs, stuck, timed_out, waited_long, too_small, starved)
    gain, summary = _gain(figures, runs, sees_tasks={"taskruns", "pods"} <= reading.complete)
    unknown = []
    if "pipelineruns" in snapshot.denied and not namespace:
        namespace = client.connection.namespace
        unknown.append(f"You may not list runs in the whole cluster, so this is only about namespace {namespace}.")
    return Audit(
        namespace,
        len(runs),
        format_time(runs[-1].run.created) if runs else None,
        gain,
        summary,
        figures[0].name if gain in (Gain.SOME, Gain.MUCH) else None,
        figures,
        stuck,
        timed_out,
        waited_long,
        too_small,
        starved,
        [*unknown, *_unreadable(snapshot, reading), *_pruned(runs, troubles, snapshot.sees_nodes)],
    )


async def _stuck(troubles: Troubles, live: list[RunTrace], progress: Progress) -> list[Trouble]:
    found: list[Trouble] = []
    for start in range(0, len(live), EXPLAINED_AT_ONCE):
        batch = live[start : start + EXPLAINED_AT_ONCE]
        for each in await asyncio.gather(*(troubles.stuck(trace) for trace in batch)):
            found += each
        progress("runs in flight", start + len(batch), len(live))
    return sorted(found, key=lambda trouble: -(trouble.seconds or 0))


def _figures(runs: list[RunTrace], *kinds: list[Trouble]) -> list[NamespaceFigures]:
    def runs_in(troubles: list[Trouble]) -> set[tuple[str, str]]:
        return {(trouble.namespace, trouble.run) for trouble in troubles}

    is_stuck, is_timed_out, has_waited, is_too_large, has_run_out = map(runs_in, kinds)
    could_gain = runs_in([trouble for troubles in kinds for trouble in troubles if trouble.placement])
    rows: dict[str, NamespaceFigures] = {}
    for trace in runs:
        key = (trace.run.namespace, trace.run.name)
        row = rows.setdefault(key[0], NamespaceFigures(key[0]))
        row.runs += 1
        row.share_claim += trace.shares_claim
        row.no_requests += trace.states_requests is False
        row.stuck += key in is_stuck
        row.timed_out += trace.timed_out
        row.timed_out_without_node += key in is_timed_out
        row.waited_long += key in has_waited
        row.node_too_small += key in is_too_large
        row.out_of_memory += key in has_run_out
        row.could_gain += key in could_gain
    return sorted(rows.values(), key=lambda row: (-row.could_gain, -row.share_claim, row.name))


def _gain(figures: list[NamespaceFigures], runs: list[RunTrace], sees_tasks: bool) -> tuple[Gain, str]:
    if not runs:
        return Gain.UNKNOWN, "There is no PipelineRun to judge by. Run this again before runs are pruned."
    total = counted(len(runs), "run")
    if troubled := sum(row.could_gain for row in figures):
        summary = (
            f"{troubled:,} of {total} were stuck, slow or evicted for want of the right node. Start with "
            f"namespace {figures[0].name}, which has {figures[0].could_gain:,} of them."
        )
        return Gain.MUCH if troubled >= MUCH * len(runs) else Gain.SOME, summary
    beyond = sum(row.out_of_memory for row in figures)
    rest = f" {beyond:,} ran out of memory, which installing Moorage would not have spared." if beyond else ""
    tied = [trace for trace in runs if trace.is_tied]
    if not tied:
        return Gain.LITTLE, (
            f"Of {total}, none shares a ReadWriteOnce claim. Tasks that pass their data through a registry, as "
            "Konflux's trusted artifacts do, or through a ReadWriteMany claim, need not share a node, so Moorage "
            f"would leave them to the scheduler.{rest or ' None was evicted for memory.'}"
        )
    summary = f"{len(tied):,} of {total} had tasks that must share a node"
    if not sees_tasks or all(trace.lacks_pods or trace.lacks_task_runs for trace in tied):
        return Gain.UNKNOWN, f"{summary}, but their pods are gone or may not be read, so nothing shows how they fared."
    summary += ", and none of them shows trouble that another node would have spared it."
    return Gain.LITTLE, summary + rest


def _unreadable(snapshot: Snapshot, reading: Reading) -> Iterator[str]:
    for plural, loss in (
        ("taskruns", "TaskRuns, so timeouts and waits are left out"),
        ("pods", "pods, so stuck runs and waits are left out"),
    ):
        if plural not in reading.complete:
            yield f"You may not list {loss}."
    if not snapshot.sees_nodes:
        yield "You may not list nodes and all pods, so this cannot say what a stuck run's node lacks."
    for kind, count in sorted(reading.malformed.items()):
        yield f"{counted(count, kind)} had fields that could not be read, and did not count."


def _pruned(runs: list[RunTrace], troubles: Troubles, sees_nodes: bool) -> Iterator[str]:
    lost_nodes = sum(map(troubles.lost_its_node, runs)) if sees_nodes else 0
    for count, sentence in (
        (sum(t.lacks_pods for t in runs), "Pods of {} were pruned, so their nodes and their waits are not known."),
        (sum(t.lacks_task_runs for t in runs), "TaskRuns of {} are missing, so their timeouts and waits may be too."),
        (lost_nodes, "For {} that timed out, the assistant's node is gone or not on record, so its size is not known."),
        (sum(t.states_requests is None for t in runs), "For {}, nothing shows whether the Tasks state requests."),
        (sum(t.claim_is_gone for t in runs), "A claim of {} cannot be looked up, and is taken to be ReadWriteOnce."),
    ):
        if count:
            yield sentence.format(counted(count, "run"))
    if runs:
        yield "Runs that were deleted, by a pruner or by Tekton Results, are not counted."
