"""Reconciles each run whenever it, or something that it owns, changes."""

import asyncio
import logging
import math

from moorage.kube.client import Client, KubeError
from moorage.model.errors import Manifest
from moorage.sandbox.standin import customruns, pipelineruns, taskruns
from moorage.sandbox.standin.conditions import is_done
from moorage.sandbox.standin.install import install
from moorage.sandbox.standin.store import Key, Store, key_of, owner_of

log = logging.getLogger(__name__)

WORKERS = 16
MANAGER = "tekton.dev/pipeline"
# Each returns the seconds after which the run wants another look.
_RECONCILERS = {"PipelineRun": pipelineruns.reconcile, "TaskRun": taskruns.reconcile, "CustomRun": customruns.reconcile}


class StandIn:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def install(self) -> None:
        """Makes Tekton's namespace, settings and kinds, and waits until they are served."""
        await install(self._client)

    async def run(self) -> None:
        """Plays Tekton's controller until it is cancelled. All its state is in the cluster, so it can be run again."""
        await _Loop(self._client).run()


class _Loop:
    def __init__(self, client: Client) -> None:
        self._store = Store(client, self._changed)
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._dirty: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    async def run(self) -> None:
        watches = self._store.watches.values()
        try:
            async with asyncio.TaskGroup() as group:
                for watch in watches:
                    group.create_task(watch.run())
                for watch in watches:
                    await watch.synced.wait()
                for _ in range(WORKERS):
                    group.create_task(self._work())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _changed(self, obj: Manifest) -> None:
        self._enqueue(key_of(obj))
        if owner := owner_of(obj):
            self._enqueue((owner["kind"], obj["metadata"]["namespace"], owner["name"]))

    def _enqueue(self, key: Key) -> None:
        if key[0] in _RECONCILERS and key not in self._dirty:
            self._dirty.add(key)
            if key not in self._busy:
                self._queue.put_nowait(key)

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._dirty.discard(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            seconds = await self._reconcile(key)
            self._busy.discard(key)
            if key in self._dirty:
                self._queue.put_nowait(key)
            elif seconds < math.inf:
                self._timers[key] = asyncio.get_running_loop().call_later(max(seconds, 0.01), self._enqueue, key)

    async def _reconcile(self, key: Key) -> float:
        failures, run = self._failures.pop(key, 0), self._store.get(*key)
        if run is None or "deletionTimestamp" in run["metadata"]:
            return math.inf
        try:
            if is_done(run) or run.get("spec", {}).get("managedBy", MANAGER) != MANAGER:
                return math.inf
            return await _RECONCILERS[key[0]](run, self._store)
        except KubeError as error:
            log.debug("run retried", extra={"run": "/".join(key), "error": str(error)})
        except Exception:
            # One odd object must not stop the others.
            log.exception("run not reconciled", extra={"run": "/".join(key)})
            failures = 10
        self._failures[key] = failures + 1
        return min(0.05 * 2.0 ** min(failures, 10), 2 if failures < 10 else 5)
