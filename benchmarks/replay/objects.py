"""Objects of the sizes that real clusters have: about 6 KB for a pod and 5 KB for a node."""

import time

import msgspec

from moorage.model import names
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.times import format_time
from moorage.tekton.claims import claim_name

encode = msgspec.json.encode
WORKLOADS, NAMESPACES = 200, 20
TASKS = (("clone", "512Mi"), ("build", "4Gi"), ("test", "2Gi"))
_NOW = format_time(time.time())
_MANAGED = [
    {"manager": manager, "operation": "Update", "time": _NOW, "fieldsV1": {f"f:field{i}": {".": {}} for i in range(55)}}
    for manager in ("kube-controller-manager", "kubelet")
]
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def node_name(index):
    return f"node-{index:05}"


def node(index):
    name = node_name(index)
    room = {"cpu": "32", "memory": "64Gi", "pods": "110", "ephemeral-storage": "200Gi"}
    labels = {HOSTNAME: name, ZONE: "abc"[index % 3], "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    labels |= {f"cloud.example/label-{i}": f"value-{i}" for i in range(12)}
    kinds = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    status = {
        "allocatable": room,
        "capacity": room,
        "conditions": [{"type": kind, "status": str(kind == "Ready"), "lastHeartbeatTime": _NOW} for kind in kinds],
        "images": [{"names": [f"images.example/app-{i}@sha256:{i:064x}"], "sizeBytes": 10**8} for i in range(15)],
    }
    return {"metadata": {"name": name, "labels": labels, "managedFields": _MANAGED}, "spec": {}, "status": status}


def _container(name, requests):
    return {
        "name": name,
        "image": f"images.example/{name}:1.2.3",
        "env": [{"name": f"SETTING_{i}", "value": f"some-value-of-{i}"} for i in range(10)],
        "resources": {"requests": requests, "limits": requests},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }


def _status(phase, containers):
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": phase,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _NOW} for kind in kinds],
        "containerStatuses": [
            {"name": c["name"], "imageID": f"{c['image']}@sha256:{0:064x}", "state": {"running": {"startedAt": _NOW}}}
            for c in containers
        ],
    }


def other_pod_template(workload, phase):
    """JSON with places for a serial (twice), a resource version and a node's name. There are too many pods to store."""
    requests = {"cpu": f"{100 + workload * 3}m", "memory": f"{512 + workload * 8}Mi"}
    containers = [_container("app", requests), _container("proxy", {"cpu": "10m", "memory": "32Mi"})]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"app-{workload}",
        "uid": "0" * 36,
        "controller": True,
    }
    meta = {
        "name": f"app-{workload}-5d8f7c9b6-%d",
        "uid": "00000000-0000-4000-8000-%012d",
        "resourceVersion": "%d",
        "namespace": f"team-{workload % 50}",
        "creationTimestamp": _NOW,
        "labels": {f"app.example/label-{i}": f"value-{workload}" for i in range(6)},
        "ownerReferences": [owner],
        "managedFields": _MANAGED,
    }
    volumes = [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]
    spec = {"nodeName": "%s", "containers": containers, "volumes": volumes, "tolerations": _TOLERATIONS}
    return encode({"metadata": meta, "spec": spec, "status": _status(phase, containers)})


def owned_by(kind, owner):
    meta = owner["metadata"]
    return [{"apiVersion": "tekton.dev/v1", "kind": kind, "name": meta["name"], "uid": meta["uid"], "controller": True}]


def pipeline_run(serial):
    tasks = [
        {
            "name": name,
            "runAfter": [TASKS[index - 1][0]] if index else [],
            "workspaces": [{"name": "src"}],
            "taskSpec": {
                "workspaces": [{"name": "src"}],
                "steps": [{"name": "work", "image": "busybox", "computeResources": {"requests": {"memory": memory}}}],
            },
        }
        for index, (name, memory) in enumerate(TASKS)
    ]
    template = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    spec = {
        "pipelineSpec": {"workspaces": [{"name": "src"}], "tasks": tasks},
        "workspaces": [{"name": "src", "volumeClaimTemplate": template}],
    }
    meta = {"name": f"run-{serial}", "namespace": f"ci-{serial % NAMESPACES}", "managedFields": _MANAGED}
    return {"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": meta, "spec": spec, "status": {}}


def claim(run):
    meta = run["metadata"]
    name = claim_name("", "src", meta["uid"])
    return {
        "metadata": {"name": name, "namespace": meta["namespace"], "ownerReferences": owned_by("PipelineRun", run)},
        "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "standard"},
    }


def task_run(run, task):
    meta = run["metadata"]
    labels = {names.PIPELINE_RUN: meta["name"], names.PIPELINE_TASK: task}
    head = {"name": f"{meta['name']}-{task}", "namespace": meta["namespace"], "labels": labels}
    more = {"ownerReferences": owned_by("PipelineRun", run), "managedFields": _MANAGED}
    return {"metadata": head | more, "spec": {}, "status": {}}


def task_pod(task_run, memory, claim):
    meta = task_run["metadata"]
    head = {"name": meta["name"] + "-pod", "namespace": meta["namespace"], "managedFields": _MANAGED}
    more = {"labels": meta["labels"] | {names.TASK_RUN: meta["name"]}, "ownerReferences": owned_by("TaskRun", task_run)}
    spec = {
        "containers": [_container("step-work", {"memory": memory})],
        "volumes": [{"name": "src", "persistentVolumeClaim": {"claimName": claim}}],
        "tolerations": _TOLERATIONS,
    }
    return {"metadata": head | more, "spec": spec, "status": {"phase": "Pending"}}


def pod_metrics(name):
    containers = [{"name": "step-work", "usage": {"cpu": "1800m", "memory": "400Mi"}}]
    return {
        "metadata": {"name": name},
        "timestamp": format_time(time.time()),
        "window": "15s",
        "containers": containers,
    }
