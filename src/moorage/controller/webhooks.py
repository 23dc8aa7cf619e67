"""The admission webhook that gates task pods. Tekton fails a TaskRun whose pod is refused, so it never refuses."""

import base64
import logging
import time
from collections.abc import Callable

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.kube.pods import decode_pod
from moorage.model import assistant, names
from moorage.model.constraints import REQUIRED
from moorage.model.errors import Manifest
from moorage.model.pods import Role
from moorage.model.resources import Resources
from moorage.model.sizes import MI
from moorage.model.tasks import Access, Mode
from moorage.placement.state.fit import refusal
from moorage.placement.state.learned import within
from moorage.placement.state.quotas import least_requests
from moorage.placement.state.steering import can_follow

log = logging.getLogger(__name__)

GATE_PATH = "/gate"
STATUS_NOTES = (names.WAITING, names.LAST_WAIT, names.WAITS)
_FORGEABLE = {
    "labels": (names.ROLE, names.GROUP, names.ISOLATED),
    "annotations": (names.NODE, names.LIMIT, names.LONE, names.WOKEN, *STATUS_NOTES),
}


class _Part(Struct, rename="camel", gc=False):
    pass


class _Owner(_Part):
    kind: str = ""
    uid: str = ""
    controller: bool = False


class _Meta(_Part):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[_Owner, ...] = ()


class _ClaimSource(_Part):
    claim_name: str = ""


class _Volume(_Part):
    persistent_volume_claim: _ClaimSource | None = None


class _Gate(_Part):
    name: str = ""


class _Resources(_Part):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class _Container(_Part):
    name: str = ""
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _Spec(_Part):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    scheduling_gates: tuple[_Gate, ...] = ()
    affinity: Manifest = {}


class _Pod(_Part):
    metadata: _Meta
    spec: _Spec


class _Run(_Part):
    metadata: _Meta


class _Kind(_Part):
    group: str = ""


class _Request(_Part):
    uid: str
    namespace: str = ""
    kind: _Kind = msgspec.field(default_factory=_Kind)
    object: Raw = Raw(b"null")


class _Review(_Part):
    request: _Request


_review = msgspec.json.Decoder(_Review).decode
_pod = msgspec.json.Decoder(_Pod | None).decode
_run = msgspec.json.Decoder(_Run).decode
Patch = list[Manifest]


class Webhooks:
    def __init__(self, mirror: Mirror, metrics: Metrics, has_leader: Callable[[], bool], takes_over: bool) -> None:
        self._takes_over = takes_over
        self._mirror, self._metrics, self._has_leader = mirror, metrics, has_leader

    async def handle(self, http: web.BaseRequest) -> web.Response:
        began = time.perf_counter()
        # The path may have a prefix, from --webhook-url.
        if not http.path.endswith(GATE_PATH) or http.method != "POST":
            return web.Response(status=404, text="No such webhook.\n")
        try:
            request = _review(await http.read()).request
            subject = _run(request.object) if request.kind.group else _pod(request.object)
        except msgspec.DecodeError:
            return web.Response(status=400, text="The body is not an AdmissionReview of a pod.\n")
        response: Manifest = {"uid": request.uid, "allowed": True}
        try:
            patch = _without_status(subject) if isinstance(subject, _Run) else subject and self._gate(request, subject)
            if patch:
                response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
        except Exception:
            log.exception("webhook failed open", extra={"webhook": GATE_PATH})
        body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        self._metrics.webhook_seconds.labels("gate").observe(time.perf_counter() - began)
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")

    def _gate(self, request: _Request, pod: _Pod) -> Patch:
        owner = next((each for each in pod.metadata.owner_references if each.controller), _Owner())
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        can_gate = self._has_leader() and not pod.spec.node_name and names.GATE not in gates
        gate = {
            "op": "add",
            "path": "/spec/schedulingGates",
            "value": [{"name": each} for each in (*gates, names.GATE)],
        }
        if owner.kind == "StatefulSet" and can_gate and self._is_needed_assistant(request.namespace, pod):
            mark = {"op": "add", "path": _pointer("labels", names.ROLE), "value": Role.ASSISTANT}
            return [*_unforged(pod), mark, gate, *self._shrink(request.namespace, pod)]
        if owner.kind != "TaskRun":
            return []
        mode, patch = self._mode_of(request.namespace, owner.uid, pod), _unforged(pod)
        if its_assistant := pod.metadata.annotations.get(names.ASSISTANT):
            if not (self._takes_over and can_gate) or mode is Mode.DISABLED:
                return []
            patch += _unsteered(pod, its_assistant) + self._keep_in_pool(request, pod)
        if can_gate and self._may_be_in_a_group(request.namespace, mode, its_assistant, pod):
            # When a node expires, Karpenter spares only the pods that say so themselves.
            patch += [gate, *_annotate(pod, names.DO_NOT_DISRUPT, "true")]
        elif can_gate and self._has_a_size(request, owner.uid, pod):
            pod.metadata.annotations.pop(names.LONE, None)
            patch += [gate, *_annotate(pod, names.LONE, "true")]
        return patch

    def _has_a_size(self, request: _Request, task_run: str, pod: _Pod) -> bool:
        labels = pod.metadata.labels
        run = self._mirror.cluster.run_named.get((request.namespace, labels.get(names.PIPELINE_RUN, "")), "")
        size = self._mirror.runs.size_of_new_pod(task_run, run, labels.get(names.PIPELINE_TASK, ""))
        if not size.exceeds(0):
            return False
        task = decode_pod("", request.object)[1]
        return within(size, task.demand["memory"] // MI, task.memory_limit).exceeds(task.demand["memory"])

    def _shrink(self, namespace: str, pod: _Pod) -> Patch:
        """It is to serve as an anchor, which takes no room from tasks. Its limits stay."""
        patch, ranges = Patch(), self._mirror.cluster.limit_ranges[namespace]
        for index, container in enumerate(pod.spec.containers):
            if container.name == assistant.NAME and (asked := container.resources.requests):
                least = least_requests(ranges, Resources.parse(container.resources.limits)) & Resources.parse(asked)
                value = asked | {"cpu": "0", "memory": "0"} | least.to_manifest()
                patch.append({"op": "replace", "path": f"/spec/containers/{index}/resources/requests", "value": value})
        return patch

    def _keep_in_pool(self, request: _Request, pod: _Pod) -> Patch:
        """A pod that no longer follows its assistant takes over the selector that the cluster gives assistants."""
        cluster = self._mirror.cluster
        rules = cluster.assistant_rules
        if not rules.node_selector:
            return []
        task, pool = decode_pod("", request.object)[1], dict(rules.node_selector)
        name = pod.metadata.labels.get(names.PIPELINE_RUN, "")
        run = cluster.runs.get(cluster.run_named.get((request.namespace, name), ""))
        if run.selects_nodes if run else task.constraints.node_selector:
            return []
        rules = msgspec.structs.replace(rules, tolerations=(*rules.tolerations, *task.constraints.tolerations))
        nodes = (s.node for s in cluster.nodes.values() if s.node and pool.items() <= s.node.labels.items())
        if not can_follow(task.constraints, task.requests, rules, (n for n in nodes if refusal(n, rules) is None)):
            return []
        return [{"op": "add", "path": "/spec/nodeSelector", "value": pool | dict(task.constraints.node_selector)}]

    def _is_needed_assistant(self, namespace: str, pod: _Pod) -> bool:
        """One for a claim that ties nothing is left to the scheduler, since no group would ever send for it."""
        labels = pod.metadata.labels
        if not (self._takes_over and labels.get(assistant.COMPONENT) == assistant.NAME):
            return False
        run = self._mirror.cluster.run_named.get((namespace, labels.get(names.PIPELINE_RUN, "")), "")
        return self._may_be_in_a_group(
            namespace, self._mode_of(namespace, run, pod), labels.get(assistant.INSTANCE), pod
        )

    def _mode_of(self, namespace: str, uid: str, pod: _Pod) -> Mode:
        cluster = self._mirror.cluster
        run = cluster.runs.get(cluster.root_of(uid))
        return self._mirror.runs.mode_of(namespace, run.mode if run else pod.metadata.annotations.get(names.MODE, ""))

    def _may_be_in_a_group(self, namespace: str, mode: Mode, its_assistant: str | None, pod: _Pod) -> bool:
        """In doubt the answer is yes, since the leader lifts a needless gate at once."""
        if mode is Mode.DISABLED:
            return False
        run = pod.metadata.labels.get(names.PIPELINE_RUN)
        if run and (mode.whole_run or (its_assistant and its_assistant == assistant.assistant_name(run))):
            return True
        sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
        claims = (self._mirror.cluster.claims.get((namespace, source.claim_name)) for source in sources if source)
        return any(claim is None or claim.access is not Access.MANY for claim in claims)


def _pointer(section: str, key: str) -> str:
    return f"/metadata/{section}/{key.replace('/', '~1')}"


def _unforged(pod: _Pod) -> Patch:
    """Tekton copies a run's labels and annotations to its pods."""
    found = ((section, key) for section, keys in _FORGEABLE.items() for key in keys)
    return [{"op": "remove", "path": _pointer(*each)} for each in found if each[1] in getattr(pod.metadata, each[0])]


def _without_status(run: _Run) -> Patch:
    """Tekton copies a run's annotations to each new part of it, and Chains would sign them into the provenance."""
    found = (key for key in STATUS_NOTES if key in run.metadata.annotations)
    return [{"op": "remove", "path": _pointer("annotations", key)} for key in found]


def _unsteered(pod: _Pod, its_assistant: str) -> Patch:
    """Takes out what Tekton has added to tie the pod to its assistant, and leaves the user's own affinity."""
    patch: Patch = [{"op": "remove", "path": _pointer("annotations", names.ASSISTANT)}]
    rules = dict(pod.spec.affinity.get("podAffinity") or {})
    terms = rules.pop(REQUIRED, None) or []
    own = [
        t
        for t in terms
        if ((t.get("labelSelector") or {}).get("matchLabels") or {}).get(assistant.INSTANCE) != its_assistant
    ]
    if own != terms:
        left = rules | ({REQUIRED: own} if own else {})
        patch.append({"op": "replace", "path": "/spec/affinity/podAffinity", "value": left or None})
    return patch


def _annotate(pod: _Pod, key: str, value: str) -> Patch:
    """A value that the pod has already stays."""
    if not pod.metadata.annotations:
        return [{"op": "add", "path": "/metadata/annotations", "value": {key: value}}]
    return (
        [] if key in pod.metadata.annotations else [{"op": "add", "path": _pointer("annotations", key), "value": value}]
    )
