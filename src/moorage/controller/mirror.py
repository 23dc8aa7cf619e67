"""The watches that feed the cluster's view. Every replica runs them, and so do the commands that only look."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from moorage.controller import policy
from moorage.controller.catalog import CLAIM, LIMIT_RANGE, JsonCatalog
from moorage.controller.options import Autoscaling, Options
from moorage.controller.predictions import Predictions, Stored
from moorage.controller.resolutions import ResolutionDecoder
from moorage.kube import objects
from moorage.kube.cache import Identity
from moorage.kube.client import Client
from moorage.kube.decoding import Decode, Json
from moorage.kube.histories import decode_history
from moorage.kube.lease import API as LEASES
from moorage.kube.objects import decoder
from moorage.kube.paths import path
from moorage.kube.pods import decode_pod
from moorage.kube.waiting import race
from moorage.kube.watch import Watch
from moorage.model import names, samples
from moorage.model.autoscaling import KARPENTER, Autoscaler
from moorage.model.constraints import UNCONSTRAINED, Constraints
from moorage.model.errors import Manifest
from moorage.model.pods import Pod
from moorage.model.runs import PIPELINE_RUN, TASK_RUN
from moorage.model.sizes import Sizing
from moorage.model.storage import VolumeClaim
from moorage.model.tasks import Mode
from moorage.model.tenants import LimitRange
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.runs import Runs
from moorage.tekton.catalog import SETTINGS
from moorage.tekton.live import LiveRun, read_run
from moorage.tekton.reading import Findings
from moorage.tekton.settings import Settings

T = TypeVar("T")
TEKTON = "tekton.dev/v1"


class Mirror:
    def __init__(self, client: Client, options: Options) -> None:
        self.cluster = Cluster()
        self.changed = asyncio.Event()
        self.predictions = Predictions(self.cluster, self.changed.set)
        self.runs = Runs(self.cluster, options.settings, self.predictions)
        self.watches: list[Watch[Any]] = []
        self.gated_since: dict[str, float] = {}
        self.on_new_pod: Callable[[Pod], None] = lambda pod: None
        self.on_change: Callable[[object, object], None] = lambda old, new: None
        """For each change of a pod or of a run, once the cluster's view has it."""
        self._client, self._settings = client, options.settings
        self._lease_notes: dict[str, str] = {}
        apply = self.cluster.apply
        self.pods = self._watch(path("v1", "pods"), partial(decode_pod, options.namespace), self._pod)
        self.claims = self._watch(path("v1", "persistentvolumeclaims"), decoder(objects.read_claim), self._claim)
        self.run_watches = {
            kind: self._watch(path(TEKTON, kind.lower() + "s"), partial(_decode_run, kind), self._run)
            for kind in (PIPELINE_RUN, TASK_RUN)
        }
        self._watch(path("v1", "nodes"), objects.decode_node, apply)
        self._watch(path("v1", "persistentvolumes"), decoder(objects.read_volume), apply)
        self._watch(path("storage.k8s.io/v1", "storageclasses"), decoder(objects.read_storage_class), apply)
        capacities = path("storage.k8s.io/v1", "csistoragecapacities")
        self._watch(capacities, decoder(objects.read_capacity), apply, optional=True)
        self._watch(
            path("resource.k8s.io/v1", "deviceclasses"), decoder(objects.read_device_class), apply, optional=True
        )
        self._watch(path("v1", "namespaces"), decoder(objects.read_namespace), apply)
        self._watch(path("v1", "resourcequotas"), decoder(objects.read_quota), apply)
        self._watch(path("v1", "limitranges"), decoder(_read_limit_range), self._limit_range)
        self.histories = None
        if options.settings.sizes is not Sizing.OFF:
            self.histories = self._watch(path(samples.API_VERSION, samples.PLURAL), decode_history, apply, "", True)
        self._watch_for_predictions(options)
        self._watch_policy(options)
        self._watch_autoscalers(options)

    async def load(self) -> None:
        """Reads the cluster once."""
        for outcome in await asyncio.gather(*(watch.load() for watch in self.watches), return_exceptions=True):
            if outcome:
                raise outcome

    async def run(self) -> None:
        others = (watch.run() for watch in self.watches if watch is not self.resolutions)
        await race(*others, self._watch_resolutions(), self.predictions.run())

    async def _watch_resolutions(self) -> None:
        """The runs come first, since they tell which requests are worth keeping."""
        for watch in self.run_watches.values():
            await watch.synced.wait()
        await self.resolutions.run()

    async def synced(self) -> None:
        for watch in self.watches:
            await watch.synced.wait()

    def _watch(
        self,
        where: str,
        decode: Decode[T | None],
        on_change: Callable[[T | None, T | None], None],
        only: str = "",
        optional: bool = False,
    ) -> Watch[T]:
        def notify(old: T | None, new: T | None) -> None:
            on_change(old, new)
            self.changed.set()

        watch = Watch(self._client, where, decode, notify, {"fieldSelector": only} if only else None, optional)
        watch.on_gap = lambda begins: self.cluster.note_watch(where + only, begins)
        self.watches.append(watch)
        return watch

    def _watch_for_predictions(self, options: Options) -> None:
        def keep(kind: str, where: str, only: str = "", optional: bool = False) -> None:
            self._watch(where, decoder(partial(_stored, kind)), self.predictions.store, only, optional)

        keep("Task", path(TEKTON, "tasks"))
        keep("Pipeline", path(TEKTON, "pipelines"))
        keep("StepAction", path("tekton.dev/v1beta1", "stepactions"), optional=True)
        requests = path("resolution.tekton.dev/v1beta1", "resolutionrequests")
        self.resolutions = self._watch(requests, ResolutionDecoder(self.cluster), self.predictions.resolved, "", True)
        keep("RuntimeClass", path("node.k8s.io/v1", "runtimeclasses"))
        for name in SETTINGS:
            keep("ConfigMap", path("v1", "configmaps", options.tekton_namespace), f"metadata.name={name}", True)

    def _watch_policy(self, options: Options) -> None:
        lease = path(LEASES, "leases", options.namespace)
        self._watch(lease, decoder(_annotations), self._lease, f"metadata.name={names.LEASE}", True)
        if options.settings.take_over:
            where, only = path("v1", "configmaps", options.tekton_namespace), "metadata.name=feature-flags"
            self._watch(where, decoder(objects.read_assistant_mode), self._assistant_mode, only, True)
            self._watch(where, decoder(_assistant_rules), self._rules, "metadata.name=config-defaults", True)

    def _rules(self, _: Constraints | None, rules: Constraints | None) -> None:
        self.cluster.assistant_rules = rules or UNCONSTRAINED

    def _lease(self, _: dict[str, str] | None, notes: dict[str, str] | None) -> None:
        # The leader makes a deleted Lease again, as it was.
        if notes is not None:
            self._lease_notes = notes
            self._assistant_mode(None, self.cluster.assistant_mode)

    def _assistant_mode(self, _: Mode | None, mode: Mode | None) -> None:
        mode = mode or Mode.DISABLED
        self.cluster.note_policy(mode, policy.in_force(self._lease_notes, self._settings, mode))

    def _watch_autoscalers(self, options: Options) -> None:
        apply = self.cluster.apply
        if options.autoscaler is Autoscaling.PRESENT:
            apply(None, Autoscaler("an autoscaler"))
        elif options.autoscaler is Autoscaling.DETECT:
            status, only = path("v1", "configmaps", "kube-system"), "metadata.name=cluster-autoscaler-status"
            self._watch(status, decoder(objects.read_autoscaler_status), apply, only, True)
            pools = path("karpenter.sh/v1", "nodepools")
            self._watch(pools, decoder(lambda _: Autoscaler(KARPENTER)), apply, optional=True)
            self._watch(path("karpenter.sh/v1", "nodeclaims"), decoder(objects.read_node_claim), apply, optional=True)
        events = path("v1", "events", options.namespace)
        self._watch(events, decoder(objects.read_verdict), apply, "involvedObject.kind=Pod", True)

    def _pod(self, old: Pod | None, new: Pod | None) -> None:
        self.cluster.apply(old, new)
        self.on_change(old, new)
        if new and not old:
            self.on_new_pod(new)
        if new and new.gated:
            self.gated_since.setdefault(new.uid, time.monotonic())
        elif old and old.gated:
            del self.gated_since[old.uid]

    def _run(self, old: LiveRun | None, new: LiveRun | None) -> None:
        self.cluster.apply(old.record if old else None, new.record if new else None)
        self.on_change(old and old.record, new and new.record)
        self.predictions.run_changed(old, new)
        if new and new.record.done and not new.record.parent:
            self._drop_resolutions(new.record.uid)

    def _drop_resolutions(self, uid: str) -> None:
        """Of a run that has ended, and of its parts."""
        for resolution in self.predictions.resolutions[uid]:
            self.resolutions.saw_deleted(resolution.uid)
        for part in self.cluster.parts[uid]:
            self._drop_resolutions(part.uid)

    def _claim(self, old: VolumeClaim | None, new: VolumeClaim | None) -> None:
        self.cluster.apply(old, new)
        if (claim := new or old) and not (old and new):
            self.predictions.changed((CLAIM, claim.namespace, claim.name))

    def _limit_range(self, old: tuple[LimitRange, Stored] | None, new: tuple[LimitRange, Stored] | None) -> None:
        self.cluster.apply(old[0] if old else None, new[0] if new else None)
        self.predictions.store(old[1] if old else None, new[1] if new else None)


def _decode_run(kind: str, raw: Json) -> tuple[Identity, LiveRun]:
    live = read_run(kind, raw)
    return Identity(live.record.uid, live.version), live


def _annotations(obj: Manifest) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def _assistant_rules(config_defaults: Manifest) -> Constraints:
    source = msgspec.json.encode(config_defaults)
    catalog = JsonCatalog(lambda lookup: [source] if lookup[2] == "config-defaults" else [])
    return Settings(catalog, Findings(False)).assistant_rules()


def _read_limit_range(obj: Manifest) -> tuple[LimitRange, Stored]:
    return objects.read_limit_range(obj), _stored(LIMIT_RANGE, obj)


def _stored(kind: str, obj: Manifest) -> Stored:
    meta = obj["metadata"]
    namespace, name = meta.get("namespace", ""), meta["name"]
    # Neither changes a prediction, and the second is a whole copy of the object.
    meta.pop("resourceVersion", None)
    (meta.get("annotations") or {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    scope = {LIMIT_RANGE: (namespace, ""), "ConfigMap": ("", name)}.get(kind, (namespace, name))
    return Stored((kind, *scope), meta["uid"], msgspec.json.encode(obj))
