"""Plays a scenario under the real controller or Tekton's assistant, until its runs are over or cannot go on."""

import asyncio
import time
from collections.abc import Callable

from moorage.model.tasks import Mode
from moorage.model.timeline import Timeline
from moorage.sandbox.autoscaler import Autoscaler
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.events import Player, TimedEvent
from moorage.sandbox.history import Fault, PodRecord
from moorage.sandbox.loading import create
from moorage.sandbox.scenario import RUNS, Scenario
from moorage.sandbox.stall import StallDetector
from moorage.sandbox.timeline import timeline_of
from moorage.sandbox.view import condition_of, is_unschedulable

POLL_SECONDS = 0.1
SETTLE_SECONDS = 10
CLEAN_UP_SECONDS = 30
OWN_PODS = ("scout", "anchor", "hold")


class Trial:
    def __init__(self, sandbox: Sandbox, scenario: Scenario) -> None:
        self.began = time.monotonic()
        """When the runs were created: the timeline's zero."""
        self._sandbox, self._scenario = sandbox, scenario
        self._player = Player(sandbox, scenario.events)
        self._stalls = StallDetector(sandbox)
        self._autoscaler = Autoscaler(sandbox, scenario.autoscaler) if scenario.autoscaler else None

    async def prepare(self, *flags: str) -> None:
        """Sets up all but the runs. `flags` are for the controller. Raises ObjectError for what is refused."""
        await self._set_up()
        if "--take-over" in flags:
            await self._sandbox.switch_assistant(self._scenario.mode or Mode.WORKSPACES)
        mode = [f"--coschedule={self._scenario.mode}"] if self._scenario.mode else []
        controller = await self._sandbox.start_controller(*mode, *flags, wait=False)
        await self._populate()
        await controller.until_leading()

    async def prepare_assistant(self, mode: Mode) -> None:
        """As `prepare`, but with Tekton's Affinity Assistant in place of Moorage."""
        await self._set_up()
        await self._sandbox.switch_assistant(mode)
        await self._populate()

    async def _set_up(self) -> None:
        sandbox, scenario = self._sandbox, self._scenario
        for obj in scenario.setting:
            if obj["kind"] != "Pod":
                await create(sandbox, obj)
        await self._player.rehearse()
        await self._start_autoscaler()
        for injector in scenario.injectors:
            await injector.start(sandbox)
        for name in scenario.schedulers:
            await sandbox.plane.add_scheduler(name)

    async def _populate(self) -> None:
        pods = [obj for obj in self._scenario.setting if obj["kind"] == "Pod"]
        # However long the rest takes to start, a pod's length counts from the creation of the runs.
        self._sandbox.kubelets.clock.clear()
        for pod in pods:
            await create(self._sandbox, pod)
        await self._wait(lambda: self._have_settled(len(pods)), SETTLE_SECONDS)

    async def play(self, timeout: float) -> Timeline:
        self.began = time.monotonic()
        self._sandbox.kubelets.clock.set()
        for run in self._scenario.runs:
            await create(self._sandbox, run)
        self._player.start()
        stalled = False

        def is_decided() -> bool:
            nonlocal stalled
            is_growing = bool(self._autoscaler and self._autoscaler.busy)
            stalled = self._stalls.stalled(disturbed=self._player.busy or is_growing)
            return self._is_over() or stalled

        await self._wait(is_decided, timeout)
        if self._is_over():
            await self._check_clean_up()
        return self._timeline("CannotProceed" if stalled else "TimedOut")

    async def _start_autoscaler(self) -> None:
        if self._autoscaler and (spec := self._scenario.autoscaler):
            for index, pool in enumerate(spec.pools):
                node, where = spec.node(pool, f"{pool.name}-1"), ("spec", "pools", index)
                await create(self._sandbox, node, self._scenario.autoscaler_source, where, dry_run=True)
            await self._autoscaler.start()

    def _have_settled(self, count: int) -> bool:
        """Whether the pods from the files are in place, as they would have been long before the runs."""
        pods = self._sandbox.pods(role="other")
        return len(pods) >= count and all(
            pod.started or not pod.live or pod.gated or _has_no_place(pod) for pod in pods
        )

    def _is_over(self) -> bool:
        runs = self._sandbox.history.runs.values()
        later = [e for e in self._player.events if e.source["kind"] in RUNS and not self._is_awaited(e)]
        seen = {(run.kind, run.namespace, run.name) for run in runs}
        due = {
            (obj["kind"], obj["metadata"].get("namespace") or "default", obj["metadata"]["name"])
            for obj in (*self._scenario.runs, *(event.source for event in later))
        }
        return due <= seen and all(run.ended or run.deleted for run in runs)

    def _is_awaited(self, event: TimedEvent) -> bool:
        return event.state == "waiting" and bool(self._player.awaited(event))

    async def _check_clean_up(self) -> None:
        def left() -> list[Fault]:
            pods = (pod for pod in self._sandbox.pods(live=True) if pod.role in OWN_PODS)
            return [
                Fault(time.monotonic(), "LeftBehind", pod.node or pod.nominated_node, pod.name, "outlasted every run")
                for pod in pods
                # On a node that is not ready, a deletion never finishes.
                if "deletionTimestamp" not in pod.manifest["metadata"]
            ]

        def is_clean() -> bool:
            return not left() and not any(
                self._sandbox.kubelets.is_moving(pod) for pod in self._sandbox.pods(role="task")
            )

        await self._wait(is_clean, CLEAN_UP_SECONDS)
        self._sandbox.faults.extend(left())

    async def _wait(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            self._sandbox.check()
            for controller in self._sandbox.controllers:
                controller.process.check()
            await asyncio.sleep(POLL_SECONDS)

    def _timeline(self, unfinished: str) -> Timeline:
        notes = [*self._scenario.notes, *self._player.notes]
        for event in self._player.events:
            if event.state == "waiting":
                notes.append(f"{event.name} never came, since {self._player.awaited(event) or 'the trial ended'}.")
            elif event.state == "under way":
                notes.append(f"{event.name} was still to come, or under way, when the trial ended.")
        causes = {
            run.uid: " ".join(dict.fromkeys(cause.text for cause in self._stalls.causes(run)))
            for run in self._sandbox.runs(ended=None)
        }
        return timeline_of(self._sandbox, self.began, notes, unfinished, causes, self._scenario.predicted)


def _has_no_place(pod: PodRecord) -> bool:
    message = condition_of(pod.manifest, "PodScheduled").get("message", "")
    return is_unschedulable(pod.manifest) and "unbound immediate" not in message
