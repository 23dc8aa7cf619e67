"""Predicts live runs from the watched objects, and predicts again when anything that a prediction read changes."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec import Struct

from moorage.controller.budget import predict_fully, predict_quickly
from moorage.controller.catalog import CLAIM, RESOLUTION, Lookup
from moorage.controller.resolutions import Resolution
from moorage.controller.worker import Worker
from moorage.kube.waiting import at_most
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.tasks import Access
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.index import Index
from moorage.placement.state.runs import Prediction
from moorage.tekton.live import LiveRun

PATIENCE = 15.0
"""Tekton's clock runs while a pod is gated. After this long, a run is placed by what is known of it."""
WORKER_IDLE_SECONDS = 60.0


class Stored(Struct, frozen=True, gc=False):
    """An object that only predictions read. It is kept as JSON, since most are never needed."""

    lookup: Lookup
    uid: str
    source: bytes


@dataclass(eq=False, slots=True)
class _Entry:
    run: RunRecord
    latest: Prediction | None = None
    """It stands in for the next one while that is being made."""
    outdated: bool = True
    lookups: set[Lookup] = field(default_factory=set)
    slow: bool = False
    with_worker: bool = False
    waited_enough: bool = False


class Predictions:
    def __init__(self, cluster: Cluster, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a prediction changes by itself, and not for an event of a watch."""
        self.refusals = 0
        self.resolutions: Index[str, Resolution] = Index()
        """By their owner's UID."""
        self._cluster, self._on_change = cluster, on_change
        self._stored: Index[Lookup, Stored] = Index()
        self._sources: dict[str, bytes] = {}
        self._entries: dict[str, _Entry] = {}
        self._readers: Index[Lookup, str] = Index()
        self._has_worker = False
        self._backlog: dict[str, list[_Entry]] = {}
        """By namespace, in the order of their turns."""
        self._busy, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()

    def __call__(self, run: RunRecord) -> Prediction:
        if run.uid not in self._sources:
            return Prediction.empty(run)
        entry = self._entries.get(run.uid) or self._entries.setdefault(run.uid, _Entry(run))
        if entry.outdated and not entry.with_worker:
            self._predict(entry)
        known = entry.latest or Prediction.empty(run)._replace(missed=True)
        return known._replace(pending=True) if entry.with_worker and known.missed and not entry.waited_enough else known

    async def run(self) -> None:
        """Makes the slow predictions. Without it, as in a command that only looks, they are made when asked for."""
        worker, self._has_worker = Worker(), True
        try:
            while True:
                await self._work_off(worker)
                self._busy.clear()
                self._idle.set()
                await at_most(WORKER_IDLE_SECONDS, self._busy)
                if not self._backlog:
                    await worker.stop()
        finally:
            await worker.stop()

    async def prepare(self, runs: Iterable[RunRecord], seconds: float) -> None:
        """Predicts these runs, and waits at most that long for the slow ones."""
        for run in runs:
            self(run)
            await asyncio.sleep(0)
        await at_most(seconds, self._idle)

    def _predict(self, entry: _Entry) -> None:
        source, find = self._sources[entry.run.uid], partial(self._find, entry)
        if not entry.slow and (prediction := predict_quickly(source, find)):
            entry.latest, entry.outdated = prediction, False
        elif self._has_worker:
            if not entry.slow:
                asyncio.get_running_loop().call_later(PATIENCE, self._stop_waiting, entry.run.uid)
            entry.slow = entry.with_worker = True
            self._backlog.setdefault(entry.run.namespace, []).append(entry)
            self._idle.clear()
            self._busy.set()
        else:
            entry.outdated = False
            self._accept(entry, predict_fully(entry.run, source, find))

    async def _work_off(self, worker: Worker) -> None:
        """Namespaces take turns, so that one team's costly runs keep another's waiting for one prediction."""
        while self._backlog:
            namespace = next(iter(self._backlog))
            entry = self._backlog[namespace].pop(0)
            if self._is_live(entry):
                entry.outdated = False
                prediction = await worker.predict(entry.run, self._sources[entry.run.uid], partial(self._find, entry))
                entry.with_worker = False
                self._accept(entry, prediction)
                self._announce(entry.run.uid)
            if rest := self._backlog.pop(namespace):
                self._backlog[namespace] = rest

    def _accept(self, entry: _Entry, prediction: Prediction) -> None:
        entry.latest = prediction
        if prediction.refusal:
            self.refusals += 1
            entry.outdated = False
            self._drop_lookups(entry)

    def _stop_waiting(self, uid: str) -> None:
        if entry := self._entries.get(uid):
            entry.waited_enough = True
            self._announce(uid)

    def _announce(self, uid: str) -> None:
        self._cluster.touch_run(uid)
        self._on_change()

    def _is_live(self, entry: _Entry) -> bool:
        return self._entries.get(entry.run.uid) is entry

    def _find(self, entry: _Entry, lookup: Lookup) -> list[bytes]:
        """Also notes that the run's prediction depends on the answer."""
        if self._is_live(entry):
            entry.lookups.add(lookup)
            self._readers.put(lookup, entry.run.uid, entry.run.uid)
        kind, scope, name = lookup
        if kind == CLAIM:
            claim = self._cluster.claims.get((scope, name))
            modes = [(claim.access if claim.access.attaches else Access.MANY).value] if claim else []
            return [msgspec.json.encode({"metadata": {"name": name}, "spec": {"accessModes": modes}})] if claim else []
        if kind == RESOLUTION:
            return [resolution.source for resolution in self.resolutions[scope]]
        if kind in (PIPELINE_RUN, TASK_RUN):
            parts = (part.uid for part in self._cluster.parts[scope] if part.kind == kind)
            return [self._sources[uid] for uid in parts if uid in self._sources]
        return [stored.source for stored in self._stored[lookup]]

    def run_changed(self, old: LiveRun | None, new: LiveRun | None) -> None:
        live = new or old
        assert live is not None
        record = live.record
        before, after = (run.source if run else b"" for run in (old, new))
        if after:
            self._sources[record.uid] = after
        else:
            self._sources.pop(record.uid, None)
            if entry := self._entries.pop(record.uid, None):
                self._drop_lookups(entry)
        root = self._cluster.root_of(record.parent or record.uid)
        edited = record.uid == root and not (old and new and old.generation == new.generation)
        advanced = bool(before) != bool(after) or (old and new and old.stage != new.stage)
        if edited or (advanced and self._is_open(root)):
            self._outdate(root)

    def _is_open(self, uid: str) -> bool:
        """Whether the run's progress can settle a part of its prediction."""
        if (entry := self._entries.get(uid)) is None:
            return False
        if entry.latest is None or entry.with_worker:
            return True
        run = entry.latest.run
        return bool(run.unknown) or not run.tasks or any(task.unknown or task.conditional for task in run.tasks)

    def store(self, old: Stored | None, new: Stored | None) -> None:
        for stored, present in ((old, False), (new, True)):
            if stored:
                self._stored.set(stored.lookup, stored.uid, stored, present)
                self.changed(stored.lookup)

    def resolved(self, old: Resolution | None, new: Resolution | None) -> None:
        for resolution, present in ((old, False), (new, True)):
            if resolution:
                self.resolutions.set(resolution.owner, resolution.uid, resolution, present)
                self.changed((RESOLUTION, resolution.owner, ""))

    def changed(self, lookup: Lookup) -> None:
        for uid in self._readers[lookup]:
            self._outdate(uid)

    def _outdate(self, uid: str) -> None:
        """A refusal stands for the rest of the run, or each of its changes would cost as much again."""
        if (entry := self._entries.get(uid)) and not (entry.latest and entry.latest.refusal):
            entry.outdated = True
            self._drop_lookups(entry)
            self._cluster.touch_run(uid)

    def _drop_lookups(self, entry: _Entry) -> None:
        while entry.lookups:
            self._readers.drop(entry.lookups.pop(), entry.run.uid)
