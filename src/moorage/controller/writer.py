"""Sends the planner's writes to the API server, and puts the answers into the cluster's view at once."""

import asyncio
import logging
import re
import time
from collections.abc import Callable

import msgspec

from moorage.controller import manifests
from moorage.controller.metrics import Metrics
from moorage.controller.mirror import TEKTON, Mirror
from moorage.controller.options import Options
from moorage.controller.owner import Owner
from moorage.controller.reviews import may_start_pods
from moorage.kube.client import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from moorage.kube.objects import CLAIM_PROTECTION
from moorage.kube.paths import collection_of, path
from moorage.model import names
from moorage.model.errors import Manifest, MoorageError
from moorage.model.pods import Pod
from moorage.model.resources import Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import HOSTNAME
from moorage.model.storage import VolumeClaim
from moorage.model.times import format_time
from moorage.placement import writes as w
from moorage.placement.writes import Batch, Failure, Outcome

log = logging.getLogger(__name__)

SERVER_TIMEOUT = {"timeout": "4s"}
"""Less than the last third of the default Lease, so that no write of a deposed leader lands after a takeover."""
WRITES_AT_ONCE = 48
_ABOUT_SIZE = re.compile(r"quota|usage per (Container|Pod)|limit to request ratio")


class Deposed(MoorageError):
    pass


class Altered(MoorageError):
    """Admission has stored something else than was sent, and would do so again."""


class Writer:
    def __init__(
        self,
        client: Client,
        options: Options,
        mirror: Mirror,
        metrics: Metrics,
        may_write: Callable[[], bool],
        name: str,
        owner: Owner,
    ) -> None:
        self._client, self._options, self._mirror, self._metrics = client, options, mirror, metrics
        self._may_write, self._name, self._owner = may_write, name, owner
        self._in_flight = asyncio.Semaphore(WRITES_AT_ONCE)

    async def perform(self, batch: Batch) -> Failure | None:
        """Returns the first failure in the batch's order, once no write is under way."""
        for step in batch.steps:
            async with asyncio.TaskGroup() as group:
                attempts = [group.create_task(self._attempt(write)) for write in step]
            if failure := next(filter(None, (attempt.result() for attempt in attempts)), None):
                return failure
        return None

    async def _attempt(self, write: w.Write) -> Failure | None:
        async with self._in_flight:
            try:
                await self.write(write)
            except MoorageError as error:
                return await self._failed(write, error)
        return None

    async def _failed(self, write: w.Write, error: MoorageError) -> Failure:
        failure = Failure(write, _outcome(error), error.message if isinstance(error, ApiError) else str(error))
        # A policy's message can quote a pod, and so a parameter's value. The run's owner gets it as an Event.
        status = error.status if isinstance(error, ApiError) else None
        level = logging.DEBUG if failure.outcome is Outcome.STALE else logging.WARNING
        log.log(level, "write failed", extra={**describe(write), "status": status, "why": failure.outcome.value})
        self._metrics.failed_writes.labels(failure.outcome.name.lower()).inc()
        if isinstance(error, ApiError) and error.retry_after:
            await asyncio.sleep(min(error.retry_after, 10))
        return failure

    async def write(self, write: w.Write) -> None:
        options = self._options
        match write:
            case w.MakeScout():
                await self.create_pod(await self._admitted_scout(write))
            case w.MakeAnchor(assistant=Pod() as assistant):
                await self._ungate(
                    w.Ungate(assistant, write.node, write.hostname, write.limit), manifests.as_anchor(write)
                )
            case w.MakeAnchor():
                await self.create_pod(manifests.anchor(options, write))
            case w.MakeHold():
                hold = await self.create_pod(manifests.hold(options, write))
                if hold.priority != write.level.priority:
                    raise Altered(f"PriorityClass {hold.constraints.priority_class} has changed its value.")
                await self.nominate(_as_asked(hold, write.requests), write.node)
            case w.Nominate():
                await self.nominate(write.pod, write.node, write.limit)
            case w.ResizeHold():
                resized = {"spec": {"containers": [manifests.hold_container(write.requests)]}}
                _as_asked(await self.patch_pod(write.pod, resized, "/resize"), write.requests)
            case w.Ungate():
                await self._ungate(write)
            case w.DeletePod():
                await self.delete_pod(write.pod, write.if_unchanged)
            case w.DeleteAnchor():
                await self.delete(path("v1", "pods", write.namespace, names.anchor_name(write.group)), {})
            case w.RequeuePods():
                await self.delete_pod(await self.create_pod(manifests.requeue_trigger(options)))
            case w.Annotate():
                await self._annotate(write.run, manifests.wait_notes(write, time.time()))
            case w.Wake():
                await self._annotate(write.task_run, {names.WOKEN: format_time(time.time(), micro=True)})
            case w.Record() | w.Notify():
                event = manifests.event(write, time.time(), self._name)
                await self.send("POST", collection_of(event), event)
            case w.Review():
                self._mirror.cluster.may_start_pods[write.reach] = await may_start_pods(self._client, write.reach)
            case w.MarkClaim():
                mark = {"metadata": {"uid": write.claim.uid, "annotations": {names.GOES_WITH: write.run_uid or None}}}
                self._mirror.claims.wrote(await self.send("PATCH", _claim_path(write.claim), mark, MERGE_PATCH))
            case w.DeleteClaim():
                if answer := await self.delete(_claim_path(write.claim), {"uid": write.claim.uid}):
                    self._mirror.claims.wrote(answer)
            case w.Unprotect():
                meta = {"uid": write.claim.uid, "$deleteFromPrimitiveList/finalizers": [CLAIM_PROTECTION]}
                await self.send("PATCH", _claim_path(write.claim), {"metadata": meta}, STRATEGIC_PATCH)
                self._mirror.claims.deleted(write.claim.uid)
        log.log(logging.INFO if isinstance(write, w.Record) else logging.DEBUG, "wrote", extra=describe(write))

    async def create_pod(self, pod: Manifest) -> Pod:
        return self._mirror.pods.wrote(await self.send("POST", collection_of(pod), self._owner.adopt(pod)))

    async def nominate(self, pod: Pod, node: str, limit: Resources | None = None) -> None:
        # With the version, a pod that has been bound meanwhile is a conflict, which no policy's refusal looks like.
        # And a withdrawal loses against a hand-over that got no answer but was stored.
        meta = self._unchanged(pod) | {"annotations": manifests.limit_note(limit)}
        await self.patch_pod(pod, {"metadata": meta, "status": {"nominatedNodeName": node or None}}, "/status")

    async def patch_pod(self, pod: Pod, patch: Manifest, part: str = "") -> Pod:
        return self._mirror.pods.wrote(await self.send("PATCH", _pod_path(pod) + part, patch, STRATEGIC_PATCH))

    async def delete_pod(self, pod: Pod, if_unchanged: bool = False) -> None:
        answer = await self.delete(_pod_path(pod), self._unchanged(pod) if if_unchanged else {"uid": pod.uid})
        if answer and msgspec.json.decode(answer)["metadata"].get("finalizers"):
            self._mirror.pods.wrote(answer)
        else:
            self._mirror.pods.deleted(pod.uid)

    async def _ungate(self, write: w.Ungate, marks: Manifest | None = None) -> None:
        now = self._mirror.pods.items.get(write.pod.uid, write.pod)
        meta: Manifest = self._unchanged(now) | (marks or {})
        spec: Manifest = {"schedulingGates": [{"$patch": "delete", "name": names.GATE}]}
        if write.hostname and HOSTNAME not in dict(now.constraints.node_selector):
            spec["nodeSelector"] = {HOSTNAME: write.hostname}
            meta["annotations"] = {
                **meta.get("annotations", {}),
                names.NODE: write.node,
                **manifests.limit_note(write.limit),
            }
        await self.patch_pod(write.pod, {"metadata": meta, "spec": spec})

    def _unchanged(self, pod: Pod) -> Manifest:
        return {"uid": pod.uid, **({"resourceVersion": str(pod.version)} if pod.version else {})}

    async def _admitted_scout(self, write: w.MakeScout) -> Manifest:
        """A scout is outside the tenant's namespace, so it is first shown to that namespace's admission."""
        scout = manifests.scout(self._options, write, write.requests)
        trial = manifests.as_tenant(scout, write.model)
        try:
            admitted = (await self._client.create(trial, dry_run=True))["spec"]
        except ApiError as error:
            if _outcome(error) is not Outcome.DENIED:
                raise
            # A peak is several pods, so limits on one pod do not apply to it, and the planner keeps to quotas.
            # After any other refusal it asks for no more than the namespace has already admitted.
            if not _ABOUT_SIZE.search(error.message):
                scout = manifests.scout(self._options, write, write.requests & write.model.requests)
        else:
            copied = ("nodeSelector", "affinity", "tolerations", "schedulerName")
            scout["spec"] |= {field: admitted[field] for field in copied if field in admitted}
        manifests.add_own_rules(scout, write)
        return scout

    async def _annotate(self, run: RunRecord, notes: Manifest) -> None:
        where = path(TEKTON, run.kind.lower() + "s", run.namespace, run.name)
        patch = {"metadata": {"uid": run.uid, "annotations": notes}}
        self._mirror.run_watches[run.kind].wrote(await self.send("PATCH", where, patch, MERGE_PATCH))

    async def delete(self, where: str, preconditions: Manifest) -> bytes | None:
        try:
            return await self.send("DELETE", where, {"gracePeriodSeconds": 0, "preconditions": preconditions})
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def send(self, method: str, where: str, body: Manifest, kind: str = "application/json") -> bytes:
        if not self._may_write():
            raise Deposed("This replica does not hold the Lease.")
        self._metrics.writes.labels(method).inc()
        return await self._client.send(method, where, body, SERVER_TIMEOUT, kind)


def describe(write: w.Write) -> dict[str, str]:
    """For the log: names of objects and reasons, and no text that could hold a parameter's value."""
    fields = {"write": type(write).__name__}
    for name in ("run", "task_run", "pod", "claim"):
        if subject := getattr(write, name, None):
            fields[name] = f"{subject.namespace}/{subject.name}"
    return fields | {
        name: str(value) for name in ("node", "reason", "requests") if (value := getattr(write, name, None))
    }


def _as_asked(hold: Pod, requests: Resources) -> Pod:
    if hold.asked != requests:
        raise Altered(f"admission changed a hold from {requests} to {hold.asked}. Exempt namespace {hold.namespace}.")
    return hold


def _outcome(error: MoorageError) -> Outcome:
    if isinstance(error, Altered):
        return Outcome.DENIED
    if not isinstance(error, ApiError):
        return Outcome.UNSURE
    # A precondition on the UID fails as an attempt to change it.
    raced = error.status == 422 and "metadata.uid: Invalid value" in error.message
    if error.status in (404, 409) or raced:
        return Outcome.STALE
    return Outcome.DENIED if error.status in (400, 403, 422) else Outcome.UNSURE


def _pod_path(pod: Pod) -> str:
    return path("v1", "pods", pod.namespace, pod.name)


def _claim_path(claim: VolumeClaim) -> str:
    return path("v1", "persistentvolumeclaims", claim.namespace, claim.name)
