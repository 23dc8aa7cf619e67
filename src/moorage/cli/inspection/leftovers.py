"""Tells the pods and TaskRuns that ended runs have left behind. They are most of a busy cluster's, and few commands
need them."""

import msgspec
from msgspec import Struct, field

from moorage.kube.decoding import Json
from moorage.model import names


class _Labels(Struct, gc=False):
    run: str = field(name=names.PIPELINE_RUN, default="")


class _Meta(Struct, gc=False):
    namespace: str = ""
    labels: _Labels = field(default_factory=_Labels)


class _Status(Struct, gc=False):
    phase: str = ""


class _Part(Struct, gc=False):
    metadata: _Meta
    status: _Status = field(default_factory=_Status)


_part = msgspec.json.Decoder(_Part).decode


class Leftovers:
    def __init__(self, runs: set[tuple[str, str]]) -> None:
        """`runs` has the namespace and name of each PipelineRun that has ended, and that is not asked about."""
        self._runs = runs

    def has_pod(self, raw: Json) -> bool:
        """A run with a pod that outlives it is still of interest, so pods must be read before TaskRuns."""
        pod = _part(raw)
        run = pod.metadata.namespace, pod.metadata.labels.run
        if pod.status.phase not in ("Succeeded", "Failed"):
            self._runs.discard(run)
        return run in self._runs

    def has_task_run(self, raw: Json) -> bool:
        meta = _part(raw).metadata
        return (meta.namespace, meta.labels.run) in self._runs
