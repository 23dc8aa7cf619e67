import json

import pytest

from moorage.kube.objects import (
    read_autoscaler_status,
    read_device_class,
    read_node_claim,
    read_quota,
    read_verdict,
    read_volume,
)
from moorage.kube.pods import decode_pod
from moorage.model import names
from moorage.model.pods import Role
from moorage.model.resources import SLOT, Resources
from moorage.model.selectors import HOSTNAME, ZONE

ANCHOR = names.anchor_name("0123456789abcdef")


def decode(name="p", namespace="team", role=None, owner=None, notes=None, **spec):
    meta = {"uid": "u", "resourceVersion": "7", "name": name, "namespace": namespace, "annotations": notes or {}}
    meta["labels"] = {names.ROLE: role} if role else {}
    if owner:
        meta["ownerReferences"] = [{"apiVersion": "tekton.dev/v1", "kind": owner, "uid": "o", "controller": True}]
    return decode_pod(names.NAMESPACE, json.dumps({"metadata": meta, "spec": spec}).encode())[1]


@pytest.mark.parametrize(
    ("pod", "role"),
    [
        ({"role": "hold", "namespace": names.NAMESPACE}, Role.HOLD),
        ({"role": "hold"}, Role.OTHER),
        ({"role": "hold", "namespace": names.NAMESPACE, "owner": "TaskRun"}, Role.TASK),
        ({"role": "anchor", "name": ANCHOR, "owner": "PipelineRun"}, Role.ANCHOR),
        ({"role": "anchor", "name": ANCHOR}, Role.OTHER),
        ({"role": "anchor", "name": ANCHOR + "-pod", "owner": "TaskRun"}, Role.TASK),
        ({"schedulingGates": [{"name": names.GATE}]}, Role.TASK),
    ],
)
def test_label_alone_gives_no_role(pod, role):
    assert decode(**pod).role is role


def test_only_moorages_own_hostname_selector_is_left_out_of_a_pods_constraints():
    ours = decode(owner="TaskRun", notes={names.NODE: "n"}, nodeSelector={HOSTNAME: "h"})
    theirs = decode(owner="TaskRun", nodeSelector={HOSTNAME: "h"})

    assert (ours.pinned, ours.constraints.node_selector) == ("h", ())
    assert (theirs.pinned, theirs.constraints.node_selector) == ("", ((HOSTNAME, "h"),))


def test_other_pod_shows_that_it_is_gated():
    # Or it would count on the node for which another pod has had its volume made.
    assert decode(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]).other_gates
    assert not decode().other_gates


def test_requests_of_the_whole_pod_replace_those_of_its_containers():
    containers = [{"resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}, {"resources": {}}]
    pod = decode(containers=containers, resources={"requests": {"cpu": "3"}}, overhead={"memory": "1Gi"})

    assert pod.demand == Resources.parse({"cpu": 3, "memory": "2Gi"}) + SLOT


def test_quota_is_keyed_as_a_pods_demand_is():
    hard = {
        "cpu": "4",
        "requests.cpu": "2",
        "count/pods": "9",
        "requests.nvidia.com/gpu": "1",
        "requests.storage": "1Ti",
    }
    quota = read_quota({"metadata": {"namespace": "n", "name": "q"}, "spec": {"hard": hard}})

    assert quota.hard == {"cpu": 2000, "pods": 9000, "nvidia.com/gpu": 1000}


@pytest.mark.parametrize(("place", "node"), [("nodeclaim/a", ""), ("nodeclaim/a, node/b", "b")])
def test_karpenters_nomination_names_the_node_where_that_exists(place, node):
    event = {"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "involvedObject": {}, "reason": "Nominated"}
    event |= {"source": {"component": "karpenter"}, "message": f"Pod should schedule on: {place}"}

    assert read_verdict(event).node == node


def test_old_volume_has_its_zones_in_a_label():
    reach = read_volume({"metadata": {"name": "v", "labels": {ZONE: "a__b"}}, "spec": {}}).topology

    assert [reach.matches({ZONE: zone}) for zone in "abc"] == [True, True, False]


@pytest.mark.parametrize(
    ("source", "reason", "adds_node"),
    [
        ("cluster-autoscaler", "TriggeredScaleUp", True),
        ("cluster-autoscaler", "NotTriggerScaleUp", False),
        ("karpenter", "Nominated", True),
        ("karpenter", "FailedScheduling", False),
        ("default-scheduler", "FailedScheduling", None),
    ],
)
def test_only_an_autoscalers_event_is_a_verdict(source, reason, adds_node):
    meta = {"creationTimestamp": "2026-01-01T00:00:00Z"}
    verdict = read_verdict({"metadata": meta, "reason": reason, "source": {"component": source}, "involvedObject": {}})

    assert (verdict and verdict.adds_node) is adds_node


@pytest.mark.parametrize(
    ("status", "growing"),
    [
        ("clusterWide:\n  scaleUp:\n    status: InProgress\n", True),
        ("Cluster-wide:\n  ScaleUp:     InProgress (ready=1 registered=1)\n", True),
        ("clusterWide:\n  scaleUp:\n    status: NoActivity\n  scaleDown:\n    status: InProgress\n", False),
    ],
)
def test_cluster_autoscalers_status_says_whether_a_node_is_on_its_way(status, growing):
    assert read_autoscaler_status({"data": {"status": status}}).growing == growing


def test_node_claim_is_on_its_way_until_it_is_initialized():
    def claim(initialized):
        return {"metadata": {}, "status": {"conditions": [{"type": "Initialized", "status": initialized}]}}

    assert [read_node_claim(claim(status)).growing for status in ("Unknown", "True")] == [True, False]


def test_device_class_backs_its_extended_resource_and_the_implicit_one():
    read = read_device_class({"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.com/gpu"}})

    assert set(read.resources) == {"example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"}
