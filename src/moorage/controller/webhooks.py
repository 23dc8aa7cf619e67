"""The two admission webhooks. Tekton fails a TaskRun for good when its pod is refused, so neither ever refuses."""

import asyncio
import base64
import logging
import time
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from msgspec import Struct, field

from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.controller.writer import Writer
from moorage.kube.client import ApiError
from moorage.model import names
from moorage.model.errors import Manifest, MoorageError
from moorage.model.tasks import Access, Mode
from moorage.planning.takeback import head_start, take_back
from moorage.planning.writes import MakeHold

log = logging.getLogger(__name__)

GATE_PATH, TAKE_BACK_PATH = "/gate", "/take-back"
TAKE_BACK_SECONDS = 0.8
"""The API server waits one second for the answer."""
_FORGEABLE = {
    "labels": (names.ROLE, names.GROUP, names.ISOLATED),
    "annotations": (names.NODE, names.WAITING, names.WOKEN),
}


class _Part(Struct, rename="camel", gc=False):
    pass


class _Owner(_Part):
    kind: str = ""
    uid: str = ""
    controller: bool = False


class _Meta(_Part):
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[_Owner, ...] = ()


class _ClaimSource(_Part):
    claim_name: str = ""


class _Volume(_Part):
    persistent_volume_claim: _ClaimSource | None = None


class _Gate(_Part):
    name: str = ""


class _Spec(_Part):
    node_name: str = ""
    volumes: tuple[_Volume, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()


class _Status(_Part):
    phase: str = ""
    nominated_node_name: str = ""


class _Pod(_Part):
    metadata: _Meta
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class _Request(_Part):
    uid: str
    namespace: str = ""
    dry_run: bool = False
    object: _Pod | None = None
    old_object: _Pod | None = None


class _Review(_Part):
    request: _Request


_review = msgspec.json.Decoder(_Review).decode
Patch = list[Manifest]


class Webhooks:
    def __init__(self, mirror: Mirror, writer: Writer, metrics: Metrics, has_leader: Callable[[], bool]) -> None:
        self._mirror, self._writer, self._metrics, self._has_leader = mirror, writer, metrics, has_leader
        self._hooks: dict[str, Callable[[_Request, _Pod], Awaitable[Patch]]] = {
            GATE_PATH: self._gate,
            TAKE_BACK_PATH: self._take_back,
        }

    async def handle(self, http: web.BaseRequest) -> web.Response:
        began = time.perf_counter()
        # The path may have a prefix, from --webhook-url.
        name = "/" + http.path.rpartition("/")[2]
        if name not in self._hooks or http.method != "POST":
            return web.Response(status=404, text="No such webhook.\n")
        try:
            request = _review(await http.read()).request
        except msgspec.DecodeError:
            return web.Response(status=400, text="The body is not an AdmissionReview of a pod.\n")
        response: Manifest = {"uid": request.uid, "allowed": True}
        try:
            pod = request.object or request.old_object
            if pod and (patch := await self._hooks[name](request, pod)):
                response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
        except Exception:
            log.exception("webhook failed open", extra={"webhook": name})
        body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        self._metrics.webhook_seconds.labels(name[1:]).observe(time.perf_counter() - began)
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")

    async def _gate(self, request: _Request, pod: _Pod) -> Patch:
        owner = next((o.uid for o in pod.metadata.owner_references if o.controller and o.kind == "TaskRun"), None)
        if owner is None or pod.metadata.annotations.get(names.ASSISTANT):
            return []
        # Tekton copies a run's labels and annotations to its pods.
        patch: Patch = [
            {"op": "remove", "path": f"/metadata/{section}/{key.replace('/', '~1')}"}
            for section, keys in _FORGEABLE.items()
            for key in keys
            if key in getattr(pod.metadata, section)
        ]
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        can_gate = self._has_leader() and not pod.spec.node_name and names.GATE not in gates
        if can_gate and self._may_be_in_a_group(request.namespace, owner, pod):
            value = [{"name": name} for name in (*gates, names.GATE)]
            patch.append({"op": "add", "path": "/spec/schedulingGates", "value": value})
        return patch

    def _may_be_in_a_group(self, namespace: str, owner: str, pod: _Pod) -> bool:
        """In doubt the answer is yes, since the leader lifts a needless gate at once."""
        cluster = self._mirror.cluster
        run = cluster.runs.get(cluster.root_of(owner))
        mode = self._mirror.runs.mode_of(namespace, run.mode if run else pod.metadata.annotations.get(names.MODE, ""))
        if mode is Mode.DISABLED:
            return False
        sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
        claims = (cluster.claims.get((namespace, source.claim_name)) for source in sources if source)
        in_run = mode.whole_run and names.PIPELINE_RUN in pod.metadata.labels
        return in_run or any(claim is None or claim.access is not Access.MANY for claim in claims)

    async def _take_back(self, request: _Request, pod: _Pod) -> Patch:
        # A pod that is deleted before its end counts as failed, since its task may be tried again.
        phase, mirror = pod.status.phase if request.object else "Failed", self._mirror
        # With no leader, nobody would remove the hold.
        if request.dry_run or phase not in ("Succeeded", "Failed") or not self._has_leader():
            return []
        node, uid = pod.spec.node_name or pod.status.nominated_node_name, pod.metadata.uid
        if hold := take_back(mirror.cluster, mirror.runs, node, uid, phase == "Failed", mirror.pods.items.get(uid)):
            pause, clock = head_start(mirror.cluster, hold), asyncio.get_running_loop().time
            deadline = clock() + TAKE_BACK_SECONDS
            if await self._store(hold, deadline) and pause:
                await asyncio.sleep(min(pause, deadline - clock()))
        return []

    async def _store(self, hold: MakeHold, deadline: float) -> bool:
        """Whether the hold is there. It already is where a kubelet's write is admitted a second time."""
        try:
            async with asyncio.timeout_at(deadline):
                await self._writer.write(hold)
        except TimeoutError:
            why = f"The API server did not store the hold within {TAKE_BACK_SECONDS} s."
        except MoorageError as error:
            if isinstance(error, ApiError) and error.status == 409:
                return True
            why = str(error)
        else:
            return True
        log.warning("room not taken back", extra={"node": hold.node, "error": why})
        return False
