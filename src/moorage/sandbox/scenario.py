"""What a trial plays: the user's objects in the order of their creation, with what they take for granted added."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from moorage.model.constraints import DEFAULT_SCHEDULER
from moorage.model.errors import InputError, Manifest, ObjectError
from moorage.model.names import MODE
from moorage.model.tasks import Mode, Run
from moorage.model.wording import listed
from moorage.sandbox import names
from moorage.sandbox.autoscaler import AutoscalerSpec
from moorage.sandbox.events import ON_A_NODE, TimedEvent
from moorage.sandbox.injector import Injector
from moorage.sandbox.loading import TEKTON_NAMESPACE, configures_tekton, is_tekton_setting
from moorage.sandbox.nodes import node
from moorage.sandbox.specs import Path, check_choice
from moorage.sandbox.view import annotations_of
from moorage.sandbox.volumes import storage_class
from moorage.sandbox.workload import parse_memory, parse_seconds

RUNS = ("PipelineRun", "TaskRun")
ORDER = (
    "Namespace", "PriorityClass", "RuntimeClass", "StorageClass", "Node", "CSINode", "ServiceAccount", "ConfigMap",
    "Secret", "LimitRange", "ResourceQuota", "PersistentVolume", "PersistentVolumeClaim", "StepAction", "Task",
    "Pipeline", "Pod",
)  # fmt: skip
BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease", TEKTON_NAMESPACE}
MAX_SCHEDULERS = 4
"""Each is a process with a copy of the cluster."""
DEFAULT_NODES = (("small-1", "16Gi", "4"), ("small-2", "16Gi", "4"), ("large-1", "32Gi", "8"))


@dataclass
class Scenario:
    setting: list[Manifest] = field(default_factory=list)
    """Everything that is there before the runs."""
    runs: list[Manifest] = field(default_factory=list)
    events: list[TimedEvent] = field(default_factory=list)
    autoscaler: AutoscalerSpec | None = None
    autoscaler_source: Manifest = field(default_factory=dict)
    injectors: list[Injector] = field(default_factory=list)
    schedulers: list[str] = field(default_factory=list)
    """The names that pods ask for, other than the default."""
    predicted: Sequence[Run] = ()
    mode: Mode | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, objects: Sequence[Manifest], predicted: Sequence[Run], mode: Mode | None = None) -> Self:
        """Raises ObjectError, for one of `objects`."""
        scenario = cls(predicted=predicted, mode=mode)
        for obj in objects:
            if not configures_tekton(obj):
                scenario._sort(obj)
        if left_out := [f"{obj['kind']} {obj['metadata']['name']}" for obj in objects if configures_tekton(obj)]:
            scenario.notes.append(f"Left out {listed(left_out)}, since the files may not configure Tekton's programs.")
        if not any(obj["kind"] in RUNS for obj in objects):
            raise InputError("The files have no PipelineRun, Pipeline or TaskRun. Add one, or pass --demo.")
        scenario._add_nodes()
        scenario._check_events(predicted)
        scenario._add_namespaces()
        scenario._add_accounts()
        scenario._add_claims(predicted)
        scenario._add_classes()
        scenario._add_schedulers()
        scenario.setting.sort(key=lambda obj: ORDER.index(obj["kind"]) if obj["kind"] in ORDER else len(ORDER))
        return scenario

    @property
    def modes(self) -> Counter[Mode]:
        """How many PipelineRuns ask for each mode."""
        asked = (annotations_of(run).get(MODE) for run in self._all("PipelineRun"))
        return Counter(Mode(mode) if mode and mode in tuple(Mode) else self.mode or Mode.WORKSPACES for mode in asked)

    @property
    def usual_mode(self) -> Mode:
        """The one for Tekton's assistant, which has a single mode for the whole cluster."""
        return next((mode for mode, _ in self.modes.most_common()), self.mode or Mode.WORKSPACES)

    def _sort(self, obj: Manifest) -> None:
        if obj["apiVersion"] == names.API_VERSION:
            check_choice(obj, ("kind",), "kind", obj["kind"], ("TimedEvent", "Autoscaler", "Injector"))
            if obj["kind"] == "TimedEvent":
                self.events.append(TimedEvent.from_manifest(obj))
            elif obj["kind"] == "Injector":
                self.injectors.append(Injector.from_manifest(obj))
            elif self.autoscaler:
                raise ObjectError(obj, ("kind",), "there is an Autoscaler already. Put all pools into one.")
            else:
                self.autoscaler, self.autoscaler_source = AutoscalerSpec.from_manifest(obj), obj
        elif annotations_of(obj).keys() & {names.AFTER_TASK, names.AFTER_RUN}:
            self.events.append(TimedEvent.delaying(obj))
        else:
            (self.runs if obj["kind"] in RUNS else self.setting).append(obj)
        _check_annotations(obj)

    def _all(self, *kinds: str) -> list[Manifest]:
        later = (event.spec.object for event in self.events if event.spec.object)
        return [obj for obj in (*self.setting, *self.runs, *later) if not kinds or obj["kind"] in kinds]

    def _keys(self, kind: str) -> set[tuple[str, str]]:
        return {(_namespace(obj), obj["metadata"]["name"]) for obj in self._all(kind)}

    def _names(self, kind: str) -> set[str]:
        return {name for _, name in self._keys(kind)}

    def _make(self, objects: list[Manifest], noun: str) -> None:
        if objects:
            self.setting += objects
            made = [obj["metadata"]["name"] for obj in objects]
            self.notes.append(f"Made the {noun}{_plural(noun, len(made))} {listed(made)}, which the files lack.")

    def _add_nodes(self) -> None:
        if not (self._all("Node") or self.autoscaler):
            self.setting += (node(*size) for size in DEFAULT_NODES)
            sizes = [f"{name} ({cpu} CPUs, {memory})" for name, memory, cpu in DEFAULT_NODES]
            self.notes.append(f"The files have no Nodes, so the cluster is {listed(sizes)}: amd64, in one zone.")

    def _check_events(self, predicted: Sequence[Run]) -> None:
        with_pods = [*_task_names(predicted, custom=False), *sorted(self._names("TaskRun"))]
        custom = _task_names(predicted, custom=True)
        pools = tuple(f"{pool.name}-" for pool in self.autoscaler.pools) if self.autoscaler else ()
        for event in self.events:
            spec, where = event.spec, event.path("task")
            if spec.action == "approve":
                check_choice(event.source, where, "custom task", spec.task, custom)
            elif spec.task in custom and spec.task not in with_pods and spec.action in ON_A_NODE and not spec.node:
                raise ObjectError(event.source, where, f"{spec.task} is a custom task, and so has no node. Give node.")
            elif spec.task or (spec.object is event.source and not spec.after_run):
                check_choice(event.source, where, "task", spec.task, list(dict.fromkeys([*with_pods, *custom])))
            if spec.after_run:
                runs = sorted(run["metadata"]["name"] for run in self._all(*RUNS))
                check_choice(event.source, event.path("afterRun"), "run", spec.after_run, runs)
            if event.spec.node and not event.spec.node.startswith(pools):
                check_choice(event.source, event.path("node"), "node", event.spec.node, sorted(self._names("Node")))

    def _add_namespaces(self) -> None:
        named = {_namespace(obj) for obj in self._all() if not is_tekton_setting(obj)}
        lacking = sorted(named - self._names("Namespace") - BUILT_IN_NAMESPACES)
        self._make([_core("Namespace", name) for name in lacking], "namespace")

    def _add_accounts(self) -> None:
        defaults = [
            (obj.get("data") or {}).get("default-service-account") for obj in self._all() if is_tekton_setting(obj)
        ]
        named = {
            (_namespace(obj), str(name))
            for obj in self._all("Pod", *RUNS)
            for name in (*_found(obj, "serviceAccountName"), *defaults)
            if _is_literal(name) and name != "default"
        }
        lacking = sorted(named - self._keys("ServiceAccount"))
        self._make([_core("ServiceAccount", name, namespace) for namespace, name in lacking], "service account")

    def _add_claims(self, predicted: Sequence[Run]) -> None:
        named = {(run.namespace, c.name) for run in predicted for t in run.tasks for c in t.claims if not c.workspace}
        named |= {(_namespace(obj), n) for obj in self._all("Pod", "TaskRun") for n in _found(obj, "claimName")}
        lacking = sorted(key for key in named - self._keys("PersistentVolumeClaim") if _is_literal(key[1]))
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        claims = [{**_core("PersistentVolumeClaim", name, namespace), "spec": spec} for namespace, name in lacking]
        self._make(claims, "ReadWriteOnce claim")
        for claim in self._all("PersistentVolumeClaim"):
            self._unbind(claim)

    def _unbind(self, claim: Manifest) -> None:
        """A claim that was printed from a cluster is bound to a volume there."""
        spec = claim.get("spec") or {}
        if spec.get("volumeName") and spec["volumeName"] not in self._names("PersistentVolume"):
            name = claim["metadata"]["name"]
            self.notes.append(f"Claim {name} gets a new volume, since the files lack {spec['volumeName']}.")
            claim["spec"] = {key: value for key, value in spec.items() if key != "volumeName"}
            notes = {k: v for k, v in annotations_of(claim).items() if not k.startswith(("pv.kube", "volume."))}
            claim["metadata"] = {**claim["metadata"], "annotations": notes}

    def _add_classes(self) -> None:
        templates = [t for obj in self._all() for t in _found(obj, "volumeClaimTemplate") if isinstance(t, dict)]
        by_hand = {_class_of(volume) for volume in self._all("PersistentVolume")}
        wanted = {_class_of(t) for t in templates} | {
            _class_of(c) for c in self._all("PersistentVolumeClaim")
        } - by_hand
        lacking = sorted(name for name in wanted - self._names("StorageClass") - by_hand if name and _is_literal(name))
        self._make([storage_class(name, default=False) for name in lacking], "zonal storage class")
        classes = self._all("StorageClass")
        if None in wanted and not any(annotations_of(c).get(names.DEFAULT_CLASS) == "true" for c in classes):
            name = "sandbox-default" if "standard" in self._names("StorageClass") else "standard"
            self.setting.append(storage_class(name))
            self.notes.append(f"Made {name}, a zonal storage class, the default: the files have none.")

    def _add_schedulers(self) -> None:
        named = {task.constraints.scheduler for run in self.predicted for task in run.tasks}
        unbound = (obj for obj in self._all("Pod", *RUNS) if not _found(obj, "nodeName"))
        named |= {name for obj in unbound for name in _found(obj, "schedulerName")}
        wanted = sorted(name for name in named - {DEFAULT_SCHEDULER} if _is_literal(name))
        self.schedulers = wanted[:MAX_SCHEDULERS]
        if rest := wanted[MAX_SCHEDULERS:]:
            self.notes.append(
                f"At most {MAX_SCHEDULERS} further schedulers are started, so there is no {listed(rest)}."
            )
        self.notes += (f"Another stock kube-scheduler stands in for the scheduler {name}." for name in self.schedulers)


def _task_names(predicted: Sequence[Run], *, custom: bool) -> list[str]:
    """As `TASK`, and then as `RUN/TASK`."""
    tasks = [(run.name, task.pipeline_task) for run in predicted for task in run.tasks if task.custom == custom]
    plain = [name.rpartition("/")[2] for _, name in tasks]
    return list(dict.fromkeys([*plain, *(f"{run}/{name}" for run, name in tasks)]))


def _core(kind: str, name: str, namespace: str = "") -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
    }


def _plural(noun: str, count: int) -> str:
    return "" if count == 1 else "es" if noun.endswith("s") else "s"


def _namespace(obj: Manifest) -> str:
    return str(obj["metadata"].get("namespace") or "default")


def _class_of(obj: Manifest) -> str | None:
    spec = obj.get("spec")
    name = spec.get("storageClassName") if isinstance(spec, dict) else None
    return name if isinstance(name, str) else None


def _is_literal(name: object) -> bool:
    return isinstance(name, str) and bool(name) and "$(" not in name


def _walk(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from _walk(child, (*path, key))


def _found(obj: Manifest, key: str) -> list[Any]:
    """The values of a field, at whatever depth. Lists are left out."""
    is_name = key.endswith("Name")
    return [value for path, value in _walk(obj) if path[-1] == key and isinstance(value, str if is_name else dict)]


def _is_json_map(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


_ANNOTATIONS: dict[str, tuple[Callable[[str], bool], str]] = {
    names.SECONDS: (lambda text: parse_seconds(text) is not None, "a length such as 2s, or infinity"),
    names.SIDECAR_SECONDS: (lambda text: parse_seconds(text) is not None, "a length such as 2s, or infinity"),
    names.FAIL_ATTEMPTS: (str.isdecimal, "a count such as '1'"),
    names.RESULTS: (_is_json_map, """a JSON map such as '{"commit": "abc"}'"""),
    names.MEMORY: (lambda text: parse_memory(text) is not None, "a quantity such as 6Gi"),
    names.AFTER_TASK: (bool, "the name of a task"),
    names.AFTER_RUN: (bool, "the name of a run"),
}


def _check_annotations(obj: Manifest) -> None:
    for path, value in _walk(obj):
        key = str(path[-1])
        if path[-2:-1] == ("annotations",) and key.startswith(names.PREFIX):
            check_choice(obj, path, "annotation", key, list(_ANNOTATIONS))
            is_good, form = _ANNOTATIONS[key]
            if not (isinstance(value, str) and ("$(" in value or is_good(value))):
                raise ObjectError(obj, path, f"{key} cannot be {value!r}. Write, as a string, {form}.")
