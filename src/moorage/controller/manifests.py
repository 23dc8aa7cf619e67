"""Moorage's own pods and Events, as the API server takes them. Every pod passes `restricted` Pod Security."""

import json
from collections.abc import Iterable

from moorage.controller.options import Options
from moorage.model import names
from moorage.model.constraints import REQUIRED, Toleration
from moorage.model.errors import Manifest
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.runs import RunRecord
from moorage.model.selectors import ANYWHERE, HOSTNAME
from moorage.model.times import format_time
from moorage.model.waits import with_change
from moorage.placement.writes import Annotate, MakeAnchor, MakeHold, MakeScout, Notify, Record

HOLD_GATE = "moorage.dev/hold"
NO_SUCH_NODE = "moorage-no-such-node"
KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    names.DO_NOT_DISRUPT: "true",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": "true",
}


def priority_class() -> Manifest:
    """Admission takes a pod's preemption policy from its class, and refuses a pod that names another."""
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": names.PRIORITY_CLASS},
        "value": 0,
        "preemptionPolicy": "Never",
        "description": "For Moorage's scouts and anchors, which must never preempt a pod.",
    }


def pause_pod(options: Options, role: Role, requests: Resources = NOTHING, limits: Resources | None = None) -> Manifest:
    limits = requests if limits is None else limits
    # An explicit zero keeps a LimitRange's default request, or the limit, from taking its place.
    asked = dict.fromkeys(("cpu", "memory", *limits), "0") | requests.to_manifest()
    container = {
        "name": "pause",
        "image": options.pause_image,
        "resources": {"requests": asked, "limits": limits.to_manifest()},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": f"{role}-",
            "namespace": options.namespace,
            "labels": {names.ROLE: role.value, "app.kubernetes.io/managed-by": "moorage"},
            "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
        },
        "spec": {
            "containers": [container],
            # No user is named, so that OpenShift can assign one. The pause image has its own.
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 0,
        },
    }


def gated(pod: Manifest) -> Manifest:
    pod["spec"]["schedulingGates"] = [{"name": HOLD_GATE}]
    return pod


def hold(options: Options, write: MakeHold) -> Manifest:
    pod = gated(pause_pod(options, Role.HOLD))
    pod["metadata"]["annotations"] |= {names.NODE: write.node, names.SERVES: write.serves}
    pod["spec"] |= {"schedulerName": write.scheduler, "priorityClassName": write.level.priority_class}
    # Kubernetes 1.33 lowers a memory limit only under this policy.
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    container = hold_container(write.requests)
    # As for CPU and memory, the zero keeps a LimitRange's default out.
    container["resources"]["requests"].setdefault("ephemeral-storage", "0")
    pod["spec"]["containers"][0] |= {**container, "resizePolicy": policy}
    return pod


def hold_container(requests: Resources) -> Manifest:
    """A resize may neither remove an amount nor change the QoS class. The extra millicore keeps that Burstable."""
    both = {"cpu": "0", "memory": "0"}
    limits = requests + Resources({"cpu": 1})
    return {
        "name": "pause",
        "resources": {"requests": both | requests.to_manifest(), "limits": both | limits.to_manifest()},
    }


def limit_note(limit: Resources | None) -> dict[str, str]:
    return {} if limit is None else {names.LIMIT: json.dumps(limit.to_manifest())}


def wait_notes(write: Annotate, now: float) -> Manifest:
    """A wait that is over stays on record, so that `explain` can still name it as the cause of a delay."""
    log = {names.WAITS: with_change(write.run.waits, now, write.wait.reason if write.wait else "")}
    if write.wait:
        return log | {names.WAITING: str(write.wait)}
    return log | {names.WAITING: None, names.LAST_WAIT: f"{format_time(now)} {write.run.waiting}"}


def anchor(options: Options, write: MakeAnchor) -> Manifest:
    pod = _for_group(write, pause_pod(options, Role.ANCHOR, write.requests, write.limits))
    meta, spec = pod["metadata"], pod["spec"]
    # `kubectl drain` refuses to evict a pod that has no controller.
    meta |= {"name": names.anchor_name(write.group), "ownerReferences": [{**reference(write.run), "controller": True}]}
    meta["annotations"] |= {names.NODE: write.node, **KEEP_NODE, **limit_note(write.limit)}
    spec["nodeSelector"] = {HOSTNAME: write.hostname}
    spec["tolerations"] = _tolerations(write.model.constraints.tolerations)
    spec["volumes"] = [
        {"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}}
        for index, claim in enumerate(write.claims)
    ]
    return as_tenant(pod, write.model)


def as_anchor(write: MakeAnchor) -> Manifest:
    """The labels and annotations that make one of Tekton's assistants keep a node as an anchor does."""
    return {"labels": _group_labels(write), "annotations": KEEP_NODE}


def scout(options: Options, write: MakeScout, requests: Resources) -> Manifest:
    pod = _for_group(write, pause_pod(options, Role.SCOUT, requests))
    pod["metadata"]["annotations"] |= {names.SHAPE: write.shape, **(KEEP_NODE if write.keeps_node else {})}
    affinity = json.loads(write.affinity or "{}")
    if write.selector != ANYWHERE:
        affinity.setdefault("nodeAffinity", {})[REQUIRED] = write.selector.to_node_selector()
    pod["spec"] |= {"affinity": affinity, "tolerations": _tolerations(write.tolerations)}
    return pod


def add_own_rules(scout: Manifest, write: MakeScout) -> None:
    """Keeps a scout off nodes that only seem to fit its group, so that an autoscaler adds one."""
    others = [
        {"key": names.ISOLATED, "operator": "Exists"},
        {"key": names.ISOLATED, "operator": "NotIn", "values": [write.run.uid]},
    ]
    anchors = [{"key": names.ROLE, "operator": "In", "values": [Role.ANCHOR, Role.ASSISTANT]}]
    for applies, term in (
        (write.isolated, {"labelSelector": {"matchExpressions": others}, "namespaceSelector": {}}),
        (write.repels_exclusion_pods, {"labelSelector": {"matchLabels": {names.GROUP: write.group}}}),
        (write.repels_anchors, {"labelSelector": {"matchExpressions": anchors}, "namespaceSelector": {}}),
    ):
        if applies:
            rules = scout["spec"].setdefault("affinity", {}).setdefault("podAntiAffinity", {})
            rules.setdefault(REQUIRED, []).append({**term, "topologyKey": HOSTNAME})


def as_tenant(pod: Manifest, model: Pod) -> Manifest:
    account = {"serviceAccountName": model.service_account} if model.service_account else {}
    return {**pod, "metadata": {**pod["metadata"], "namespace": model.namespace}, "spec": {**pod["spec"], **account}}


def requeue_trigger(options: Options) -> Manifest:
    """Deleting any bound pod makes the scheduler retry. This one troubles no kubelet, and takes no node's last slot."""
    pod = pause_pod(options, Role.PROBE)
    pod["spec"]["nodeName"] = NO_SUCH_NODE
    return pod


def event(write: Record | Notify, now: float, instance: str) -> Manifest:
    if isinstance(write, Record):
        about = {**reference(write.run), "namespace": write.run.namespace}
    else:
        pod = write.pod
        about = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "namespace": pod.namespace}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": about["name"][:50].rstrip(".-") + ".", "namespace": about["namespace"]},
        "involvedObject": about,
        "type": "Warning" if write.reason.is_warning else "Normal",
        "reason": write.reason,
        "message": write.message[:1024],
        "source": {"component": names.COMPONENT},
        "reportingComponent": names.COMPONENT,
        "reportingInstance": instance,
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
        "count": 1,
    }


def reference(run: RunRecord) -> Manifest:
    return {"apiVersion": "tekton.dev/v1", "kind": run.kind, "name": run.name, "uid": run.uid}


def _group_labels(write: MakeScout | MakeAnchor) -> dict[str, str]:
    return {names.GROUP: write.group} | ({names.ISOLATED: write.run.uid} if write.isolated else {})


def _for_group(write: MakeScout | MakeAnchor, pod: Manifest) -> Manifest:
    pod["metadata"]["labels"] |= _group_labels(write)
    pod["metadata"]["annotations"][names.SERVES] = str(write.run)
    pod["spec"] |= {"schedulerName": write.model.constraints.scheduler, "priorityClassName": names.PRIORITY_CLASS}
    return pod


def _tolerations(tolerations: Iterable[Toleration]) -> list[Manifest]:
    return [toleration.to_manifest() for toleration in tolerations]
