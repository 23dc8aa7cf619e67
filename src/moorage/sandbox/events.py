"""The `TimedEvent` kind: something that is done to the cluster while the runs are under way."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from msgspec import Struct, field

from moorage.kube.client import ApiError
from moorage.kube.paths import path
from moorage.model.constraints import Taint
from moorage.model.errors import Manifest, ObjectError
from moorage.model.names import PIPELINE_RUN, PIPELINE_TASK, TASK_RUN
from moorage.sandbox import names
from moorage.sandbox.chores import persist, timestamp
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.history import PodRecord
from moorage.sandbox.loading import create, refused
from moorage.sandbox.specs import Seconds, check_choice, check_taint, read_spec
from moorage.sandbox.view import annotations_of, condition_of, labels_of

ON_A_NODE = ("cordon", "uncordon", "drain", "taint", "notReady", "shutDown", "loseNode")
ADDS = {"addNode": "Node", "addPod": "Pod"}
ACTIONS = (*ON_A_NODE, *ADDS, "approve", "restartScheduler", "killController")
UNDONE = ("cordon", "drain", "taint", "notReady", "shutDown", "killController")
CREATE = "create"
"""The action for an object that has the annotation `names.AFTER_TASK` or `names.AFTER_RUN`."""


class EventSpec(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    action: str
    task: str = ""
    """`TASK` or `RUN/TASK`, whose start sets the event off. Without it, the creation of the runs does."""
    after_run: str = ""
    """A run that must also have succeeded."""
    after: Seconds = Seconds(0)
    lasts: Seconds | None = field(name="for", default=None)
    node: str = ""
    """By default, the node that `task` started on."""
    taint: Taint | None = None
    object: dict[str, Any] | None = None


@dataclass(eq=False)
class TimedEvent:
    source: Manifest
    """The user's object, for errors."""
    spec: EventSpec
    state: str = "waiting"
    """Then `under way`, and at last `over`."""

    @classmethod
    def from_manifest(cls, obj: Manifest) -> Self:
        spec = read_spec(obj, EventSpec)
        action = spec.action
        check_choice(obj, ("spec", "action"), "action", action, ACTIONS)
        wanted = {"node": action in ON_A_NODE, "taint": action == "taint", "object": action in ADDS}
        for name, is_wanted in {**wanted, "for": action in UNDONE}.items():
            if obj["spec"].get(name) is not None and not is_wanted:
                raise ObjectError(obj, ("spec", name), f"the action {action} takes no {name}. Remove it.")
        if wanted["node"] and not (spec.node or spec.task):
            raise ObjectError(obj, ("spec",), f"{action} needs a node. Give node, or a task whose node is meant.")
        for name in ("taint", "object"):
            if wanted[name] and not getattr(spec, name):
                raise ObjectError(obj, ("spec",), f"the action {action} needs the field {name}. See docs/try.md.")
        if action == "approve" and not spec.task:
            raise ObjectError(obj, ("spec",), "approve needs a task. Give the name of the custom task that waits.")
        if spec.taint:
            check_taint(obj, ("spec", "taint"), spec.taint)
        if spec.object:
            _check_object(obj, spec.object)
            spec.object.update(apiVersion="v1", kind=ADDS[action])
        return cls(obj, spec)

    @classmethod
    def delaying(cls, obj: Manifest) -> Self:
        task, run = (annotations_of(obj).get(name, "") for name in (names.AFTER_TASK, names.AFTER_RUN))
        return cls(obj, EventSpec(CREATE, task, run, object=obj))

    @property
    def name(self) -> str:
        return f"{self.source['kind']} {self.source.get('metadata', {}).get('name', '')}".strip()

    def path(self, name: str) -> tuple[str, ...]:
        """Where a field of `spec` is in the user's object."""
        if self.spec.action != CREATE:
            return "spec", name
        annotation = {"task": names.AFTER_TASK, "afterRun": names.AFTER_RUN}.get(name)
        return ("metadata", "annotations", annotation) if annotation else ()


def _check_object(event: Manifest, obj: Manifest) -> None:
    def is_map(part: object) -> bool:
        return part is None or isinstance(part, dict)

    meta, status = obj.get("metadata"), obj.get("status")
    if not (
        isinstance(meta, dict) and isinstance(meta.get("name"), str) and isinstance(meta.get("namespace", ""), str)
    ):
        raise ObjectError(event, ("spec", "object"), "the object has no name. Give it metadata.name.")
    parts = [obj.get("spec"), status, meta.get("labels"), meta.get("annotations")]
    if isinstance(status, dict):
        parts += [status.get("allocatable"), status.get("capacity")]
        if status.get("conditions"):
            raise ObjectError(event, ("spec", "object", "status"), "a new node is ready. Remove its conditions.")
    if not all(map(is_map, parts)):
        raise ObjectError(event, ("spec", "object"), "a part of the object is not a map. Write it as for kubectl.")


def _is_of(labels: dict[str, str], task: str) -> bool:
    """Whether a pod or a CustomRun with these labels belongs to `TASK` or `RUN/TASK`."""
    alone = labels.get(TASK_RUN, "")
    name = labels.get(PIPELINE_TASK) or alone
    return task in (name, f"{labels.get(PIPELINE_RUN) or alone}/{name}")


class Player:
    def __init__(self, sandbox: Sandbox, events: Sequence[TimedEvent]) -> None:
        self.events = [replace(event) for event in events]
        """Copies, so that a scenario can be played again."""
        self.notes: list[str] = []
        self._sandbox = sandbox

    @property
    def busy(self) -> bool:
        return any(event.state == "under way" for event in self.events)

    async def rehearse(self) -> None:
        """Finds, before anything runs, the objects that the API server is sure to refuse."""
        for event in self.events:
            if event.spec.object:
                await create(self._sandbox, event.spec.object, event.source, event.path("object"), dry_run=True)

    def start(self) -> None:
        for event in self.events:
            if not self.awaited(event):
                event.state = "under way"
            self._sandbox.chores.start(self._play(event))

    def awaited(self, event: TimedEvent) -> str:
        """What has yet to happen before the event is set off, as a clause. Empty once all has."""
        spec = event.spec
        if spec.task and not (self._started(spec.task) or self._custom_runs(spec.task)):
            return f"task {spec.task} did not start"
        if spec.after_run and not self._sandbox.runs(name=spec.after_run, succeeded=True):
            return f"run {spec.after_run} did not succeed"
        return ""

    async def _play(self, event: TimedEvent) -> None:
        while self.awaited(event):
            await asyncio.sleep(0.02)
        spec, pod = event.spec, self._started(event.spec.task)
        event.state = "under way"
        await asyncio.sleep(spec.after)
        if spec.action in ON_A_NODE:
            await self._on_node(event, spec.node or (pod.node if pod else ""))
        elif spec.object:
            await create(self._sandbox, spec.object, event.source, event.path("object"))
        elif spec.action == "approve":
            await self._approve(spec.task)
        elif spec.action == "restartScheduler":
            await self._sandbox.plane.restart_scheduler()
        elif self._sandbox.controllers:
            await self._kill_controller(spec.lasts or 0)
        else:
            self.notes.append(f"{event.name} did nothing: Moorage was not running.")
        event.state = "over"

    def _started(self, task: str) -> PodRecord | None:
        pods = self._sandbox.history.pods.values()
        return next((pod for pod in pods if pod.started and pod.task and _is_of(pod.labels, task)), None)

    def _custom_runs(self, task: str) -> list[Manifest]:
        return [run for run in self._sandbox.view.custom_runs if _is_of(labels_of(run), task)]

    async def _approve(self, task: str) -> None:
        """Writes what the custom task's own controller would, for each of its runs that is still open."""
        now = timestamp()
        condition = {"type": "Succeeded", "status": "True", "reason": "Approved", "lastTransitionTime": now}
        patch = {"status": {"conditions": [condition], "completionTime": now}}
        for run in self._custom_runs(task):
            if condition_of(run, "Succeeded").get("status") not in ("True", "False"):
                meta = run["metadata"]
                where = path("tekton.dev/v1beta1", "customruns", meta["namespace"], meta["name"])
                await persist(partial(self._sandbox.client.patch, f"{where}/status", patch))
                self._sandbox.history.note(f"{meta['name']} was approved")

    async def _on_node(self, event: TimedEvent, name: str) -> None:
        nodes, spec = self._sandbox.nodes, event.spec
        taint = spec.taint or Taint("")
        steps: dict[str, tuple[Callable[[], Awaitable[None]], ...]] = {
            "cordon": (lambda: nodes.cordon(name), lambda: nodes.uncordon(name)),
            "uncordon": (lambda: nodes.uncordon(name),),
            "drain": (lambda: self._drain(name), lambda: nodes.uncordon(name)),
            "taint": (lambda: nodes.taint(name, taint), lambda: nodes.untaint(name, taint)),
            "notReady": (lambda: nodes.set_ready(name, False), lambda: nodes.set_ready(name, True)),
            "shutDown": (lambda: self._sandbox.shut_down(name), lambda: nodes.set_ready(name, True)),
            "loseNode": (lambda: nodes.lose(name),),
        }
        if self._sandbox.view.nodes.get(name) is None:
            self.notes.append(f"{event.name} did nothing: there was no node {name} at its time.")
            return
        try:
            await persist(steps[spec.action][0])
        except ApiError as error:
            raise refused(error, event.source, ("spec",)) from error
        if spec.lasts is not None:
            await asyncio.sleep(spec.lasts)
            await persist(steps[spec.action][1])

    async def _drain(self, name: str) -> None:
        """Does not wait for the pods to go: on a node that is not ready they never do."""
        await self._sandbox.nodes.cordon(name)
        self._sandbox.chores.start(self._sandbox.nodes.evict_all(name))

    async def _kill_controller(self, down: float) -> None:
        controller = self._sandbox.controllers[0]
        controller.process.kill()
        self._sandbox.history.note("the controller was killed")
        await asyncio.sleep(down)
        await controller.restart()
