"""A real control plane with simulated nodes, Tekton or its stand-in, and a record of all that happens."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Protocol, TypeVar

from moorage.kube import histories
from moorage.kube.client import Client
from moorage.kube.paths import path, path_of
from moorage.model.errors import Manifest, MoorageError
from moorage.model.tasks import Mode
from moorage.sandbox.chores import Chores, persist
from moorage.sandbox.controllers import Controller, Service, leader_of
from moorage.sandbox.dump import dump
from moorage.sandbox.history import EventRecord, Fault, History, PodRecord, RunRecord
from moorage.sandbox.kubelets import Kubelets
from moorage.sandbox.names import DEFAULT_CLASS
from moorage.sandbox.nodes import Nodes
from moorage.sandbox.plane import START_SECONDS, ControlPlane
from moorage.sandbox.standin import StandIn
from moorage.sandbox.standin.install import NAMESPACE as TEKTON_NAMESPACE
from moorage.sandbox.usage import metrics_definition
from moorage.sandbox.view import View
from moorage.sandbox.volumes import Volumes

T = TypeVar("T")
PATIENCE = 30.0


class Tekton(Protocol):
    async def install(self) -> None: ...

    async def run(self) -> None: ...


class WaitedInVain(MoorageError):
    """A condition did not come true in time. The message has the sandbox's state."""


def stand_in(plane: ControlPlane) -> Tekton:
    return StandIn(plane.client)


class Sandbox:
    """`async with Sandbox.start(binaries) as sandbox`."""

    def __init__(self, plane: ControlPlane, tekton: Callable[[ControlPlane], Tekton]) -> None:
        self.plane = plane
        self.client: Client = plane.client
        self.controllers: list[Controller] = []
        self.chores = Chores()
        """For work that belongs to one trial, such as an autoscaler. `quiesce` ends it."""
        self._upkeep = Chores()
        self._tekton = tekton
        self._service: Service | None = None
        self._tekton_task: asyncio.Task[None] | None = None
        self.view = View(self.client)
        self.history = History(self.view)
        self.kubelets = Kubelets(self.client, self.view, self.history, self._upkeep)
        self.nodes = Nodes(self.client, self.view)
        Volumes(self.client, self.view, self._upkeep)

    @classmethod
    @contextlib.asynccontextmanager
    async def start(
        cls, binaries: Path, *, tekton: Callable[[ControlPlane], Tekton] = stand_in, scheduler_lease: bool = True
    ) -> AsyncIterator["Sandbox"]:
        async def install(plane: ControlPlane) -> None:
            for kind in (histories.definition(), metrics_definition()):
                await plane.client.create(kind)
            await tekton(plane).install()

        async with ControlPlane.start(binaries, scheduler_lease=scheduler_lease, prepare=install) as plane:
            sandbox = cls(plane, tekton)
            try:
                await sandbox.view.follow(sandbox._upkeep)
                sandbox.start_tekton()
                yield sandbox
            finally:
                await sandbox.quiesce()
                await sandbox._upkeep.stop()

    def start_tekton(self) -> None:
        self._tekton_task = self.chores.start(self._tekton(self.plane).run())

    async def stop_tekton(self) -> None:
        """For those who want to play Tekton's part themselves."""
        if self._tekton_task:
            self._tekton_task.cancel()
            await asyncio.wait([self._tekton_task])

    async def switch_assistant(self, mode: Mode) -> None:
        """Sets Tekton's flag `coschedule`, and returns once Tekton acts on it."""
        flags = path("v1", "configmaps", TEKTON_NAMESPACE, "feature-flags")
        await self.client.patch(flags, {"data": {"coschedule": mode.value}})
        # Nothing shows when a running Tekton has seen a setting. One that starts reads them all before it answers.
        await self.stop_tekton()
        self.start_tekton()
        spec = {"status": "TaskRunPending", "taskSpec": {"steps": [{"image": "none"}]}}
        meta = {"name": "sandbox-probe", "namespace": TEKTON_NAMESPACE}
        probe = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": meta, "spec": spec}
        uid = (await self.client.create(probe))["metadata"]["uid"]
        record = await self.until(lambda: self.history.runs.get(uid), START_SECONDS)
        await self.until(lambda: record.reason, START_SECONDS)
        await self.client.delete(path_of(probe))
        await self.until(lambda: record.deleted)
        del self.history.runs[uid]

    async def shut_down(self, node: str) -> None:
        """As a kubelet does when its machine is switched off: the node is not ready, and its pods fail."""
        await self.nodes.stop(node)
        await self.kubelets.fail_all(node)

    async def quiesce(self) -> None:
        """Ends everything that makes objects: the controllers, Tekton, further schedulers and the chores."""
        for controller in self.controllers:
            controller.process.kill()
        self.controllers.clear()
        self._service = None
        self.plane.stop_other_schedulers()
        await self.chores.stop()

    async def apply(self, *objects: Manifest) -> list[Manifest]:
        """Creates the objects in order. A Node gets a kubelet, and a Namespace its default service account."""
        return [await self._create(obj) for obj in objects]

    async def _create(self, obj: Manifest) -> Manifest:
        if obj["kind"] == "Node":
            return await self.nodes.add(obj)
        created = await self.client.create(obj)
        if obj["kind"] == "Namespace":
            meta = {"name": "default", "namespace": created["metadata"]["name"]}
            await persist(lambda: self.client.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta}))
        elif obj["kind"] == "ResourceQuota" and created["spec"].get("hard"):
            # Admission ignores a quota until the controller manager has counted what is in use.
            where = path("v1", "resourcequotas", created["metadata"]["namespace"], created["metadata"]["name"])

            async def counted() -> bool:
                return bool((await self.client.get(where))["status"].get("hard"))

            await self.plane.wait_for("the quota controller", counted)
        elif obj["kind"] == "StorageClass" and created["metadata"].get("annotations", {}).get(DEFAULT_CLASS) == "true":
            await self.plane.wait_for("the default storage class", self._claims_get_a_class)
        return created

    async def _claims_get_a_class(self) -> bool:
        """A claim that is admitted before then gets its class later, which the scheduler can miss for five minutes."""
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
        meta = {"generateName": "probe-", "namespace": "kube-system"}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta, "spec": spec}
        return "storageClassName" in (await self.client.create(claim, dry_run=True))["spec"]

    async def start_controller(
        self, *flags: str, kubeconfig: Path | None = None, wait: bool = True, behind_service: bool = False
    ) -> Controller:
        """Starts a replica and waits until it leads or, if another one is running, until it serves.

        Replicas that are `behind_service` share one webhook URL, as in a cluster. Others each register their own.
        """
        if behind_service and self._service is None:
            self._service = Service(self.controllers)
            self.chores.start(self._service.serve())
        is_standby = any(c.process.exit_code is None and not c.process.paused for c in self.controllers)
        port = self._service.port if behind_service and self._service else None
        leader = await leader_of(self.plane)
        controller = Controller(self.plane, flags, kubeconfig or self.plane.kubeconfig, port, leader)
        self.controllers.append(controller)
        if wait:
            await (controller.until_serving() if is_standby else controller.until_leading())
        return controller

    @property
    def faults(self) -> list[Fault]:
        return self.history.faults

    def pods(self, **wanted: object) -> list[PodRecord]:
        """Every pod there has been, oldest first, whose record has these values: `pods(role="hold", live=True)`."""
        return [pod for pod in self.history.pods.values() if _has(pod, wanted)]

    def runs(self, **wanted: object) -> list[RunRecord]:
        return [run for run in self.history.runs.values() if _has(run, wanted)]

    def events(self, **wanted: object) -> list[EventRecord]:
        return [event for event in self.history.events if _has(event, wanted)]

    def check(self) -> None:
        """Raises if a part of the sandbox has failed."""
        self.plane.check()
        self._upkeep.check()
        self.chores.check()

    def dump(self) -> str:
        return dump(self.history, self.controllers)

    async def until(self, condition: Callable[[], Awaitable[T | None] | T | None], timeout: float = PATIENCE) -> T:
        """The first true value of `condition`, which may be async. It gives up early if all controllers crash."""
        deadline = time.monotonic() + timeout
        while True:
            answer = condition()
            if value := (await answer if inspect.isawaitable(answer) else answer):
                return value
            self.check()
            if self.controllers and all(controller.process.crashed for controller in self.controllers):
                raise WaitedInVain(f"The controller crashed.\n{self.dump()}")
            if time.monotonic() > deadline:
                raise WaitedInVain(f"The condition was still false after {timeout:g} s.\n{self.dump()}")
            await asyncio.sleep(0.05 if inspect.isawaitable(answer) else 0.02)

    async def running(self, task: str, timeout: float = PATIENCE, **wanted: object) -> PodRecord:
        """Waits until a pod of this pipeline task is running."""
        return (await self.until(lambda: self.pods(task=task, running=True, **wanted), timeout))[0]

    def finish(self, pod: PodRecord, *, failed: bool = False, abruptly: bool = False) -> None:
        """Ends a pod's present stage now: its steps, then any sidecars that outlast them, then its teardown.

        A pod that ends `abruptly` skips what is left of these, so that its next status has the final phase.
        """
        self.kubelets.finish(pod, failed=failed, abruptly=abruptly)

    async def ended(self, *names: str, timeout: float = PATIENCE) -> list[RunRecord]:
        """Waits until the runs of these names have ended, and gives them in that order."""

        def records() -> list[RunRecord] | None:
            found = [self.runs(name=name) for name in names]
            return (
                [run for runs in found for run in runs] if all(r and all(x.ended for x in r) for r in found) else None
            )

        return await self.until(records, timeout)

    async def holds_for(self, condition: Callable[[], object], seconds: float) -> None:
        """Raises as soon as `condition` is false. For what must not happen, where no later sign can be waited for."""
        deadline = time.monotonic() + seconds
        await self.until(lambda: not condition() or time.monotonic() > deadline, seconds + 1)
        if not condition():
            raise WaitedInVain(f"The condition did not hold for {seconds:g} s.\n{self.dump()}")


def _has(record: object, wanted: dict[str, object]) -> bool:
    return all(getattr(record, field) == value for field, value in wanted.items())
