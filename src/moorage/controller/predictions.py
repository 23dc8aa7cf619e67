"""Predicts live runs from the watched objects, and forgets a prediction when anything that it read changes."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moorage.model.errors import Manifest
from moorage.model.progress import PIPELINE_RUN, RunRecord
from moorage.model.tasks import Run
from moorage.planning.cluster import Cluster
from moorage.planning.index import Index
from moorage.tekton.live import LiveRun
from moorage.tekton.predict import predict

CLAIM, LIMIT_RANGE, RESOLUTION = "PersistentVolumeClaim", "LimitRange", "ResolutionRequest"
Lookup = tuple[str, str, str]
"""A kind with a namespace and a name, or with the UID or namespace that objects of that kind are listed by."""


class Stored(Struct, frozen=True, gc=False):
    """An object that only predictions read. It is kept as JSON, since most are never needed."""

    lookup: Lookup
    uid: str
    source: bytes


class Predictions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stored: Index[Lookup, Stored] = Index()
        self._sources: dict[str, bytes] = {}
        self._made: dict[str, tuple[Run, _Reader]] = {}
        self._readers: Index[Lookup, str] = Index()

    def __call__(self, run: RunRecord) -> tuple[Run, bool]:
        if run.uid not in self._sources:
            return Run(run.name, run.namespace, ()), False
        if run.uid not in self._made:
            reader = _Reader(self._cluster, self._stored, self._sources)
            self._made[run.uid] = predict(_manifest(PIPELINE_RUN, self._sources[run.uid]), reader, strict=False), reader
            for lookup in reader.lookups:
                self._readers.put(lookup, run.uid, run.uid)
        prediction, reader = self._made[run.uid]
        return prediction, reader.missed

    def run_changed(self, old: LiveRun | None, new: LiveRun | None) -> None:
        live = new or old
        assert live is not None
        uid = live.record.uid
        if new and new.source:
            self._sources[uid] = new.source
        else:
            self._sources.pop(uid, None)
        newly_resolved = old and new and new.resolved and not old.resolved
        made = self._made.get(uid)
        has_gaps = made is not None and bool(made[0].unknown or not made[0].tasks)
        if not (old and new and new.source) or old.generation != new.generation or (newly_resolved and has_gaps):
            self._forget(uid)
        if live.record.parent and (old is None or newly_resolved):
            self.changed((PIPELINE_RUN, live.record.parent, ""))

    def store(self, old: Stored | None, new: Stored | None) -> None:
        for stored, present in ((old, False), (new, True)):
            if stored:
                self._stored.set(stored.lookup, stored.uid, stored, present)
                self.changed(stored.lookup)

    def changed(self, lookup: Lookup) -> None:
        for uid in self._readers[lookup]:
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if made := self._made.pop(uid, None):
            for lookup in made[1].lookups:
                self._readers.drop(lookup, uid)
            self._cluster.touch_run(uid)


class _Reader:
    """The catalog for one prediction. It notes what was asked for."""

    def __init__(self, cluster: Cluster, stored: Index[Lookup, Stored], sources: dict[str, bytes]) -> None:
        self.lookups: set[Lookup] = set()
        self.missed = False
        self._cluster, self._stored, self._sources = cluster, stored, sources
        self._decoded: dict[Lookup, list[Manifest]] = {}

    def _all(self, lookup: Lookup) -> list[Manifest]:
        self.lookups.add(lookup)
        if lookup not in self._decoded:
            self._decoded[lookup] = [_manifest(lookup[0], stored.source) for stored in self._stored[lookup]]
        return self._decoded[lookup]

    def get(self, kind: str, namespace: str, name: str) -> Manifest | None:
        found = next(iter(self._all((kind, namespace, name))), None)
        if kind == CLAIM and (claim := self._cluster.claims.get((namespace, name))):
            found = {"kind": kind, "metadata": {"name": name}, "spec": {"accessModes": [claim.access.value]}}
        self.missed |= found is None and kind in ("Task", "Pipeline")
        return found

    def limit_ranges(self, namespace: str) -> Sequence[Manifest]:
        return self._all((LIMIT_RANGE, namespace, ""))

    def owned(self, kind: str, owner_uid: str) -> Sequence[Manifest]:
        found = self._all((kind, owner_uid, ""))
        if kind == PIPELINE_RUN and not found:
            children = (self._sources.get(part.uid) for part in self._cluster.parts[owner_uid])
            found += (_manifest(kind, source) for source in children if source)
        self.missed |= kind == RESOLUTION and any(not (request.get("status") or {}).get("data") for request in found)
        return found

    def supplied(self, kind: str, name: str) -> Manifest | None:
        return None


def _manifest(kind: str, source: bytes) -> Manifest:
    """The items of a list of a built-in kind do not say what they are."""
    return {"kind": kind, **msgspec.json.decode(source, type=dict[str, Any])}
