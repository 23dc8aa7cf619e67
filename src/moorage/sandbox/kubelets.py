"""Simulated kubelets. They run nothing, and refuse whatever a real node would refuse.

A pod ends in two steps, as on a real node. First comes a status in which its containers have terminated and its phase
is still Running, which Tekton acts on. The final phase follows the teardown, and only that frees what the pod took.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from moorage.kube.client import STRATEGIC_PATCH, Client
from moorage.kube.waiting import at_most
from moorage.model import names
from moorage.model.constraints import Constraints
from moorage.model.errors import Manifest
from moorage.model.nodes import Node
from moorage.model.resources import SLOT, Resources
from moorage.placement.state.fit import shortage
from moorage.sandbox import statuses, usage
from moorage.sandbox.attachments import Attachments
from moorage.sandbox.chores import Chores, persist, timestamp
from moorage.sandbox.history import Fault, History, PodRecord
from moorage.sandbox.ports import host_ports
from moorage.sandbox.view import View, has_ended, path_to
from moorage.sandbox.workload import Workload, termination_messages

TEARDOWN_SECONDS = 1.2
"""What a real kubelet takes on a quiet machine. Most of it is a wait for its next look at the containers."""
DETACH_SECONDS = 1.0
ORPHAN_SECONDS = 1.5
"""How long a pod outlives its node. The real garbage collector takes about a minute."""
POLL_SECONDS = 0.02
SIGTERM_EXIT, SIGKILL_EXIT = 143, 137


class _Life:
    """A pod on its node, from its binding until its final phase is stored."""

    def __init__(self, record: PodRecord) -> None:
        self.record = record
        self.workload = Workload.of(record.manifest)
        self.ports = host_ports(record.manifest)
        self.task: asyncio.Task[None] | None = None
        self.admitted = False
        self.rejection: Manifest | None = None
        self.blocked = ""
        """Why it has not started."""
        self.started_at = ""
        self.exits: dict[str, int] = {}
        self.messages: dict[str, str] = {}
        self.failing = self.workload.failing
        self.abrupt = False
        self.stopping = False
        self.hurry = asyncio.Event()
        self.due: float | None = None
        """When its present stage ends by itself. None while it waits for something else."""


class Kubelets:
    def __init__(self, client: Client, view: View, history: History, chores: Chores) -> None:
        self.time_scale = 1.0
        """Multiplies the length of every task. The two times below are a node's own, and are not scaled."""
        self.teardown = TEARDOWN_SECONDS
        """From a pod's last status as Running to its final phase. If infinite, that waits for `finish`."""
        self.detach = DETACH_SECONDS
        """From the end of a volume's last pod until it can attach to another node."""
        self.clock = asyncio.Event()
        """While it is clear, pods start, but their time does not run."""
        self.clock.set()
        self._client, self._view, self._history, self._chores = client, view, history, chores
        self._lives: dict[str, _Life] = {}
        self._nodes: dict[str, Node] = {}
        self._admitted: defaultdict[str, set[_Life]] = defaultdict(set)
        self._attachments = Attachments()
        self._senders: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        view.pods.listeners.append(self._pod_changed)
        view.nodes.listeners.append(self._node_changed)

    def reset_times(self) -> None:
        self.time_scale, self.teardown, self.detach = 1.0, TEARDOWN_SECONDS, DETACH_SECONDS
        self.clock.set()

    def finish(self, pod: PodRecord, *, failed: bool = False, abruptly: bool = False) -> None:
        """See `Sandbox.finish`."""
        life = self._lives[pod.uid]
        if failed:
            life.failing = (life.workload.steps or [pod.manifest["spec"]["containers"][0]["name"]])[-1]
        life.abrupt |= abruptly
        life.hurry.set()

    async def fail_all(self, node: str) -> None:
        """Ends the node's pods for a shutdown. One whose containers had all stopped keeps its own outcome."""
        await asyncio.gather(*(self._fail(life) for life in list(self._lives.values()) if life.record.node == node))

    def _fail(
        self, life: _Life, cause: Callable[[Manifest], Manifest] = statuses.shut_down
    ) -> Coroutine[Any, Any, None]:
        """Stops the pod at once, and gives what reports that."""
        pod, was_over = life.record, life.record.ended is not None
        life.stopping = True
        if life.task:
            life.task.cancel()
        if pod.running:
            pod.ended = time.monotonic()
        exits = {c["name"]: life.exits.get(c["name"], SIGKILL_EXIT) for c in pod.manifest["spec"]["containers"]}
        final = statuses.pod_status(pod.manifest, life.started_at, exits, life.messages, sandbox_up=False)
        return self._send_in_turn(pod, final if was_over else cause(final if life.started_at else {}))

    def _relieve(self, node: Node) -> None:
        """Unlike a kubelet, it evicts at once, and does not taint the node afterwards."""
        lives = {life.record: life for life in self._admitted[node.name] if life.record.running}
        uses = {pod: life.workload.memory or pod.requests["memory"] for pod, life in lives.items()}
        while pod := usage.victim(uses, node.allocatable["memory"]):
            cause = partial(statuses.evicted, used=uses.pop(pod), requested=pod.requests["memory"])
            self._chores.start(self._fail(lives[pod], cause))

    def is_moving(self, pod: PodRecord) -> bool:
        """Whether time alone takes the pod further: to the end of its steps, of its teardown, or of a detach."""
        life = self._lives.get(pod.uid)
        return life is not None and life.due is not None and life.due < math.inf and self._reports(life)

    def obstacle(self, pod: PodRecord) -> str:
        """What keeps a bound pod from going on, if anything does."""
        if (life := self._lives.get(pod.uid)) is None:
            return ""
        if not self._reports(life):
            return f"is on {pod.node}, which is {'not ready' if pod.node in self._nodes else 'gone'}"
        return "never ends" if life.due == math.inf else life.blocked

    def _node_changed(self, old: Manifest | None, new: Manifest | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        if new:
            self._nodes[name] = Node.from_manifest(new)
        elif self._view.nodes.get(name) is None:
            self._nodes.pop(name, None)
            self._senders.pop(name, None)
            for life in [life for life in self._lives.values() if life.record.node == name]:
                self._halt(life)
                life.task = self._chores.start(self._orphan(life))

    def _pod_changed(self, old: Manifest | None, pod: Manifest | None) -> None:
        # Room, ports and volumes change hands here, in the order of the watch, which is what the scheduler saw.
        uid = (pod or old or {})["metadata"]["uid"]
        if pod is None or has_ended(pod):
            if ended := self._lives.pop(uid, None):
                self._halt(ended)
                if pod and pod["metadata"].get("deletionGracePeriodSeconds"):
                    self._chores.start(self._remove(ended.record))
            return
        if not pod["spec"].get("nodeName"):
            return
        if (life := self._lives.get(uid)) is None:
            life = self._lives[uid] = _Life(self._history.pods[uid])
            life.task = self._chores.start(self._live(life))
            if "deletionTimestamp" not in pod["metadata"] and self._admit(life) and not life.rejection:
                self._attach(life)
        if "deletionTimestamp" in pod["metadata"] and not life.stopping and life.record.node in self._nodes:
            life.stopping = True
            # A pod whose containers have stopped is already on its way to its final phase.
            if life.task and life.record.ended is None:
                life.task.cancel()
                life.task = self._chores.start(self._terminate(life))

    def _reports(self, life: _Life) -> bool:
        node = self._nodes.get(life.record.node)
        return node is not None and node.ready

    def _fault(self, life: _Life, kind: str, message: str) -> None:
        pod = life.record
        self._history.faults.append(Fault(time.monotonic(), kind, pod.node, f"{pod.namespace}/{pod.name}", message))

    def _admit(self, life: _Life) -> bool:
        """Whether the node has decided. It waits out a new list of pods, which comes in no useful order."""
        if life.admitted or life.rejection:
            return True
        if not (self._reports(life) and self._view.pods.watch.connected):
            return False
        pod, node = life.record, self._nodes[life.record.node]
        room = node.allocatable - Resources.total(other.record.requests + SLOT for other in self._admitted[node.name])
        selector = Constraints.from_pod_spec(pod.manifest["spec"]).selector
        taken = [port for other in self._admitted[node.name] for port in other.ports]
        if lacking := pod.requests + SLOT - room:
            reason, message = f"OutOf{min(lacking)}", f"found only {shortage(pod.requests + SLOT, room)} that it needs"
        elif not selector.matches(node.labels, node.name):
            reason, message = "NodeAffinity", f"needs a node with {selector}"
        elif clashes := [port for port in life.ports if any(map(port.clashes_with, taken))]:
            reason, message = "NodePorts", f"needs the host port {clashes[0]}, which is taken"
        else:
            life.admitted = True
            self._admitted[node.name].add(life)
            return True
        self._fault(life, reason, message)
        life.rejection = statuses.rejected(reason, f"it {message}")
        return True

    def _attach(self, life: _Life) -> bool:
        """Takes the claims that it can, and says whether all are mounted. Each conflict is one fault."""
        pod, node = life.record, self._nodes.get(life.record.node)
        life.due, waits = None, {}
        for name in pod.claims:
            claim = self._view.claims.get(name, pod.namespace)
            if claim is None or node is None:
                life.blocked = f"waits for the claim {name}, which does not exist"
                return False
            volume = self._view.volumes.get(claim["spec"].get("volumeName", ""))
            if conflict := self._attachments.conflict(pod, claim, volume, node):
                if life.blocked != conflict.message:
                    self._fault(life, *conflict)
                life.blocked = conflict.message
                return False
            if detach := self._attachments.detach_before(pod, claim):
                # It goes on, so that this wait hides no conflict over another claim.
                waits[detach.until] = f"waits for the claim {name} to detach from {detach.node}"
                continue
            self._attachments.mount(pod, claim)
            if volume is None:
                life.blocked = f"waits for the claim {name}, which is not bound"
                return False
        life.due, life.blocked = max(waits.items(), default=(None, ""))
        return not waits

    def _halt(self, life: _Life) -> None:
        """Frees all that the pod took."""
        pod = life.record
        if life.task:
            life.task.cancel()
        if pod.running:
            pod.ended = time.monotonic()
        self._admitted[pod.node].discard(life)
        self._attachments.unmount(pod, self.detach)

    async def _live(self, life: _Life) -> None:
        pod, workload = life.record, life.workload
        while not self._admit(life):
            if pod.node not in self._nodes and self._view.nodes.watch.connected and _age(pod) > ORPHAN_SECONDS:
                return await self._collect(life)
            await asyncio.sleep(POLL_SECONDS)
        if life.rejection:
            return await self._report(life, life.rejection)
        await _when(lambda: self._reports(life) and self._attach(life))
        pod.started, life.started_at = time.monotonic(), timestamp()
        if workload.exceeds_its_limit:
            self._chores.start(self._fail(life, statuses.killed_at_its_limit))
        elif node := self._nodes.get(pod.node):
            self._relieve(node)
        if not pod.running:
            return None
        if workload.memory:
            self._chores.start(usage.report(self._client, pod, (*workload.steps, "main")[0], workload.memory))
        await self._stage(life, self._scaled(workload.seconds))
        life.exits = workload.exits(life.failing)
        life.messages = {} if life.failing else termination_messages(pod.manifest, self._task_spec(pod))
        if workload.linger and not life.abrupt:
            await self._stage(life, self._scaled(workload.linger))
        await self._end(life, SIGKILL_EXIT if life.abrupt and life.failing else 0)
        return None

    def _scaled(self, seconds: float) -> float:
        return seconds if seconds == math.inf else seconds * self.time_scale

    async def _stage(self, life: _Life, seconds: float) -> None:
        """Reports the pod as Running, and leaves it so for that long from when the status is stored."""
        life.due = time.monotonic() + seconds
        if life.started_at:
            status = statuses.pod_status(life.record.manifest, life.started_at, life.exits, life.messages)
            await self._report(life, status)
        await self.clock.wait()
        await (life.hurry.wait() if seconds == math.inf else at_most(seconds, life.hurry))
        life.hurry.clear()
        life.due = time.monotonic()

    async def _end(self, life: _Life, code: int) -> None:
        """`code` is the exit code of the containers that are still running."""
        pod = life.record
        await _when(lambda: self._reports(life))
        if pod.running:
            pod.ended = time.monotonic()
        life.exits = {c["name"]: life.exits.get(c["name"], code) for c in pod.manifest["spec"]["containers"]}
        if not life.abrupt:
            await self._stage(life, self.teardown)
        status = statuses.pod_status(pod.manifest, life.started_at, life.exits, life.messages, sandbox_up=False)
        await self._report(life, status if life.started_at else {"phase": "Failed"})

    async def _terminate(self, life: _Life) -> None:
        meta = life.record.manifest["metadata"]
        # Any other pod has been deleted by force, and is gone before its node can say anything.
        if meta.get("deletionGracePeriodSeconds") or meta.get("finalizers"):
            life.hurry.clear()
            # A server leaves cleanly when it is told to; a step that is cut short has failed.
            await self._end(life, SIGTERM_EXIT if life.workload.steps and not life.exits else 0)

    async def _orphan(self, life: _Life) -> None:
        await asyncio.sleep(ORPHAN_SECONDS)
        await self._collect(life)

    async def _collect(self, life: _Life) -> None:
        # From here on, the sight of its final phase must not cancel the deletion.
        life.task = None
        await self._write(life.record, statuses.orphaned())
        await self._remove(life.record)

    async def _report(self, life: _Life, status: Manifest) -> None:
        await _when(lambda: self._reports(life) or not life.record.live)
        # A request that is given up may still arrive, and would then overwrite the status that came after it.
        await asyncio.shield(self._chores.start(self._send_in_turn(life.record, status)))

    async def _send_in_turn(self, pod: PodRecord, status: Manifest) -> None:
        """A kubelet sends one status at a time, so a slow answer delays every pod of its node."""
        async with self._senders[pod.node]:
            await self._write(pod, status)

    async def _write(self, pod: PodRecord, status: Manifest) -> None:
        # With the UID, a patch meant for an earlier pod of this name is refused as a change of that field.
        where, patch = f"{path_to(pod.manifest)}/status", {"metadata": {"uid": pod.uid}, "status": status}
        await persist(lambda: self._client.send("PATCH", where, patch, kind=STRATEGIC_PATCH), moot=(404, 409, 422))

    async def _remove(self, pod: PodRecord) -> None:
        await persist(lambda: self._client.delete(path_to(pod.manifest), grace=0, uid=pod.uid))

    def _task_spec(self, pod: PodRecord) -> Manifest:
        owners = pod.manifest["metadata"].get("ownerReferences") or ()
        name = next((owner["name"] for owner in owners if owner["kind"] == "TaskRun"), pod.labels.get(names.TASK_RUN))
        run = self._view.task_runs.get(name or "", pod.namespace) or {}
        return (run.get("status") or {}).get("taskSpec") or (run.get("spec") or {}).get("taskSpec") or {}


def _age(pod: PodRecord) -> float:
    return time.monotonic() - (pod.bound or pod.created)


async def _when(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(POLL_SECONDS)
