"""A cluster read once, in the controller's own terms, as far as the user may read it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Container
from functools import cached_property
from typing import Any, Self

from moorage.cli.inspection.leftovers import Leftovers
from moorage.cli.inspection.site import Site
from moorage.controller.mirror import Mirror
from moorage.kube.client import ApiError, Client
from moorage.kube.watch import Watch
from moorage.model.errors import MoorageError
from moorage.model.pods import Pod, Role
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.placement.node.lifecycle import derive
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import GroupState, RunState
from moorage.placement.state.ledger import Placement
from moorage.placement.state.view import View

ASSISTANT, MOORAGE, SCHEDULER = "Affinity Assistant", "Moorage", "scheduler"
Load = Callable[[Watch[Any]], Awaitable[None]]
Wanted = Callable[["Snapshot"], Container[str]]
"""Gives UIDs, from a snapshot that has only the PipelineRuns yet."""


class Snapshot:
    def __init__(self, client: Client, site: Site) -> None:
        self.site = site
        self.mirror = Mirror(client, site.options)
        self.cluster = self.mirror.cluster
        self.view = View(self.cluster, site.options.settings)
        self.ledger = self.view.ledger
        self.states: dict[str, RunState] = {}
        """Of the outermost runs that are not over, or still have a pod."""
        self.denied: list[str] = []
        """The kinds that could not be read in the whole cluster."""

    @classmethod
    async def read(
        cls, client: Client, site: Site, fallback: str | None, load: Load = Watch.load, of_ended: Wanted | None = None
    ) -> Self:
        """What the user may not read in the whole cluster is read in the namespace `fallback`, or left out.

        With `of_ended`, a PipelineRun that has ended has its TaskRuns and pods only if that names it.
        """
        snapshot = cls(client, site)
        mirror, runs = snapshot.mirror, snapshot.mirror.run_watches
        in_order = (runs[PIPELINE_RUN], mirror.pods, runs[TASK_RUN], mirror.resolutions)

        async def load_in_order() -> None:
            for watch in in_order:
                await snapshot._load(watch, fallback, load)
                if of_ended and watch is runs[PIPELINE_RUN]:
                    snapshot._leave_out_all_but(of_ended(snapshot))

        others = (snapshot._load(watch, fallback, load) for watch in mirror.watches if watch not in in_order)
        for outcome in await asyncio.gather(load_in_order(), *others, return_exceptions=True):
            if outcome:
                raise outcome
        snapshot._read_back()
        return snapshot

    def _leave_out_all_but(self, wanted: Container[str]) -> None:
        ended = (run for run in self.cluster.runs.values() if run.done and not run.parent and run.uid not in wanted)
        leftovers = Leftovers({(run.namespace, run.name) for run in ended})
        self.mirror.pods.leaves_out = leftovers.has_pod
        self.mirror.run_watches[TASK_RUN].leaves_out = leftovers.has_task_run

    async def _load(self, watch: Watch[Any], fallback: str | None, load: Load) -> None:
        root, _, plural = watch.path.rpartition("/")
        try:
            await load(watch)
        except ApiError as error:
            if error.status == 404 and "tekton.dev" in root:
                raise MoorageError("This cluster has no Tekton Pipelines (tekton.dev/v1). Check --context.") from None
            if error.status == 403 and fallback:
                self.denied.append(plural)
                watch.path = f"{root}/namespaces/{fallback}/{plural}"
                with contextlib.suppress(*(() if watch is self.mirror.run_watches[PIPELINE_RUN] else (ApiError,))):
                    await load(watch)
            else:
                raise

    def _read_back(self) -> None:
        cluster = self.cluster
        for root in dict.fromkeys(map(cluster.root_of, (*cluster.runs, *cluster.owned_pods))):
            state = self.mirror.runs.state(root)
            if state and (state.pods or not state.run.done):
                self.states[root] = state
                for group in state.groups if self.placer(state) == MOORAGE else ():
                    if assignment := self.ledger.read_back(group, True):
                        self.ledger.put(derive(self.view, assignment, group, Reconcile()))

    @property
    def sees_nodes(self) -> bool:
        """Whether room can be counted."""
        return not {"nodes", "pods"} & set(self.denied)

    def placer(self, state: RunState) -> str:
        """Who places the run's pods. Moorage's marks on them count, since its settings may have changed since."""
        pods = self.task_pods(state)
        if state.anchors or any(pod.gated or pod.pinned for pod in pods):
            return MOORAGE
        return ASSISTANT if any(part.steered for part in state.parts) or any(p.steered for p in pods) else SCHEDULER

    def task_pods(self, state: RunState) -> list[Pod]:
        """Ended ones too."""
        owners = dict.fromkeys((state.run.uid, *(part.uid for part in state.parts)))
        return [pod for uid in owners for pod in self.cluster.owned_pods[uid] if pod.role is Role.TASK]

    def placements(self, state: RunState) -> list[Placement]:
        return self.ledger.of_run[state.run.uid]

    @cached_property
    def has_steered_runs(self) -> bool:
        return any(run.steered for run in self.cluster.runs.values())

    @cached_property
    def waiting_groups(self) -> list[GroupState]:
        """Those that wait for a node, in the order in which the controller would serve them now."""
        ours = (group for state in self.states.values() if self.placer(state) == MOORAGE for group in state.groups)
        return self.ledger.in_queue_order(
            group for group in ours if group.waiting and group.id not in self.ledger.placements
        )

    @cached_property
    def queue(self) -> list[str]:
        """Their runs, by UID."""
        return list(dict.fromkeys(group.run.uid for group in self.waiting_groups))

    @cached_property
    def places(self) -> dict[str, int]:
        """Each of those runs' place, from 1. Empty for a user who cannot see the other namespaces' runs."""
        return {} if "pipelineruns" in self.denied else {uid: place for place, uid in enumerate(self.queue, 1)}

    def group_of(self, pod: Pod) -> GroupState | None:
        state = self.states.get(self.cluster.root_of(pod.owner))
        return next((group for group in state.groups if pod.uid in group.task_of), None) if state else None

    def task_name(self, pod: Pod) -> str:
        owner: RunRecord | None = self.cluster.runs.get(pod.owner)
        return (owner.pipeline_task or owner.name) if owner else pod.name

    def ties(self, pod: Pod) -> list[str]:
        """Its claims that attach to one node at a time."""
        found = ((name, self.cluster.claims.get((pod.namespace, name))) for name in pod.claims)
        return [name for name, claim in found if claim is None or claim.access.attaches]
