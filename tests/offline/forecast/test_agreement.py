"""`plan` and the controller say the same of a node, given the same objects."""

import itertools
import json
from pathlib import Path

import msgspec
import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.cli.plan.report import make_report
from moorage.kube.objects import decode_node, read_claim, read_storage_class, read_volume
from moorage.kube.pods import decode_pod
from moorage.model import names
from moorage.model.selectors import HOSTNAME, ZONE
from moorage.model.tasks import Claim
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.volumes import topology

TAKEN_AND_OUT_OF_ZONE = Path(__file__).with_name("taken-and-out-of-zone.yaml")
ONCE = {"accessModes": ["ReadWriteOnce"]}
BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
IN_B = {"key": ZONE, "operator": "In", "values": ["b"]}
READ = {
    "Node": lambda obj: decode_node(msgspec.json.encode(obj))[1],
    "Pod": lambda obj: decode_pod(names.NAMESPACE, msgspec.json.encode(obj))[1],
    "PersistentVolume": read_volume,
    "PersistentVolumeClaim": read_claim,
    "StorageClass": read_storage_class,
}


def stored(kind, name, labels=None, annotations=None, **fields):
    meta = {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"}
    meta |= {"labels": labels or {}, "annotations": annotations or {}}
    version = "storage.k8s.io/v1" if kind == "StorageClass" else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": meta, **fields}


def node(name, zone, memory="16Gi", **spec):
    labels = {HOSTNAME: name} | ({ZONE: zone} if zone else {})
    return stored("Node", name, labels, spec=spec, status={"allocatable": {"memory": memory, "pods": "110"}})


def container(memory, **fields):
    return {"name": "c", "resources": {"requests": {"memory": memory}}, **fields}


def pod(**spec):
    return stored("Pod", "db", spec={"nodeName": "b1", "containers": [container("1Gi")], **spec})


def claim(annotations=None, **spec):
    return stored("PersistentVolumeClaim", "src", annotations=annotations, spec=ONCE | spec)


def volume(labels=None, **spec):
    return stored("PersistentVolume", "pv", labels, spec=ONCE | spec)


NODES = [
    node("a1", "a"),
    node("b1", "b"),
    node("b-small", "b", "8Gi"),
    node("b-cordoned", "b", unschedulable=True),
    node("b-tainted", "b", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
    node("no-zone", ""),
]
AFFINITY = {"required": {"nodeSelectorTerms": [{"matchExpressions": [IN_B]}]}}
TOPOLOGIES = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
STORAGE = {
    "node affinity": [claim(BOUND, volumeName="pv"), volume(nodeAffinity=AFFINITY)],
    "zone label": [claim(BOUND, volumeName="pv"), volume({ZONE: "b"})],
    "selected node": [claim({"volume.kubernetes.io/selected-node": "a1"})],
    "allowed topologies": [
        claim(storageClassName="disk"),
        stored("StorageClass", "disk", provisioner="csi.example", allowedTopologies=TOPOLOGIES),
    ],
    "free volume": [
        claim(storageClassName="disk"),
        stored("StorageClass", "disk", provisioner="kubernetes.io/no-provisioner"),
        volume(storageClassName="disk", nodeAffinity=AFFINITY),
    ],
}
PODS = {
    "small": pod(),
    "large": pod(containers=[container("12Gi")]),
    "pod-level": pod(resources={"requests": {"memory": "12Gi"}}),
    "sidecar": pod(initContainers=[container("6Gi", restartPolicy="Always")]),
    "init container": pod(initContainers=[container("6Gi")]),
    "overhead": pod(overhead={"memory": "6Gi"}),
    "preemptible": pod(containers=[container("12Gi")], priority=-1),
}


@pytest.mark.parametrize(("storage", "other"), list(itertools.product(STORAGE, PODS)))
def test_plan_accepts_the_nodes_that_the_controllers_check_does(tmp_path, storage, other):
    objects = [*NODES, *STORAGE[storage], PODS[other]]
    run = list(yaml.safe_load_all(TAKEN_AND_OUT_OF_ZONE.read_text()))[-1]
    (tmp_path / "dump.json").write_text(json.dumps([*objects, run]))
    cluster = Cluster()
    for obj in objects:
        cluster.apply(None, READ[obj["kind"]](obj))
    task = READ["Pod"](pod(containers=[container("10Gi")]))
    needs = Needs(frozenset([task.constraints]), topology(cluster, "default", [Claim("src")]))

    (forecast,) = make_report([str(tmp_path / "dump.json")], [], None).forecasts

    fitting = [name for name, at in cluster.nodes.items() if not misfit(at, needs, task.demand, at.pool_for(task))]
    assert list(forecast.groups[0].nodes.at_once) == fitting
    assert bool(forecast.problems) == (not fitting)


@pytest.mark.parametrize(
    ("left_out", "words"),
    [
        (None, "cannot attach claim src"),
        ("Pod", "cannot attach claim src"),
        ("PersistentVolume", "has, beside its other pods, 4Gi of the 10Gi of memory"),
    ],
)
def test_a_pods_own_resources_and_a_volumes_zone_label_each_stop_a_run(left_out, words):
    objects = [obj for obj in yaml.safe_load_all(TAKEN_AND_OUT_OF_ZONE.read_text()) if obj["kind"] != left_out]

    result = CliRunner().invoke(app, ["plan", "-"], input=json.dumps(objects))

    assert result.exit_code == 1
    assert words in result.stdout
