"""Each flavour's rules on a snapshot, then the whole loop on a real cluster."""

import pytest

from moorage.kube.paths import path
from moorage.model.constraints import REQUIRED, Taint
from moorage.model.nodes import Node
from moorage.model.selectors import HOSTNAME, ZONE, Selector
from moorage.sandbox.autoscaler import Autoscaler, AutoscalerSpec, Pool
from moorage.sandbox.autoscaler.flavours import Catalogue, ClusterAutoscaler, Karpenter
from moorage.sandbox.autoscaler.snapshot import Host, Passenger, Snapshot
from moorage.sandbox.nodes import registered
from tests.sandbox.manifests import node, pod

SMALL = Pool("small", {"cpu": 4, "memory": "16Gi"}, max=2)
LARGE = Pool("large", {"cpu": 16, "memory": "64Gi"}, labels={ZONE: "b"})
both = pytest.mark.parametrize("flavour", [ClusterAutoscaler(), Karpenter()], ids=lambda flavour: flavour.component)


def host(name, *pods, **more):
    made = Host(Node.from_manifest(registered(node(name, **more))))
    for each in pods:
        made.board(Passenger(each))
    return made


def grow(flavour, *pending, hosts=(), pools=(SMALL, LARGE), sizes=None, age=5):
    serials = iter(range(1000))

    def imagine(pool):
        return Host(Node.from_manifest(AutoscalerSpec(pools).node(pool, f"new-{next(serials)}")), exists=False)

    catalogue = Catalogue(pools, {pool.name: 0 for pool in pools} | (sizes or {}), imagine)
    passengers = [each if isinstance(each, Passenger) else Passenger(each) for each in pending]
    growth = flavour.grow(Snapshot(hosts, lambda name: {"name": name}), passengers, catalogue, age)
    return [pool.name for pool in growth.orders], [f"{r.reason}: {r.message}" for r in growth.remarks]


def with_node_affinity(**term):
    return pod("p", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})


def loner(name, namespace="default", **term):
    term |= {"labelSelector": {"matchLabels": {"alone": "yes"}}, "topologyKey": HOSTNAME}
    return pod(name, namespace=namespace, labels={"alone": "yes"}, affinity={"podAntiAffinity": {REQUIRED: [term]}})


@both
def test_only_pods_that_the_scheduler_gave_up_on_are_served(flavour):
    def pending(reason, **status):
        return pod("p") | {"status": {"conditions": [{"type": "PodScheduled", "reason": reason}], **status}}

    assert flavour.serves(pending("Unschedulable"))
    assert not flavour.serves(pending("SchedulingGated"))
    assert not flavour.serves(pending("Unschedulable", nominatedNodeName="n1"))


@both
def test_pool_that_fits_best_grows_and_pods_share_its_new_nodes(flavour):
    assert grow(flavour, pod("a", "7Gi"), pod("b", "7Gi"))[0] == ["small"]
    assert grow(flavour, pod("a", "20Gi"))[0] == ["large"]
    assert grow(flavour, pod("a", "7Gi"), sizes={"small": 2})[0] == ["large"]


@both
def test_node_is_added_where_the_volume_can_attach(flavour):
    assert grow(flavour, Passenger(pod("p"), Selector.from_labels({ZONE: "b"})))[0] == ["large"]


@both
def test_pod_that_no_pool_suits_is_declined_with_the_causes(flavour):
    tainted = Pool("gpu", {"cpu": 4, "memory": "2Ti"}, taints=(Taint("gpu"),))

    orders, [remark] = grow(flavour, pod("p", "1Ti"), pools=(SMALL, tainted))

    assert orders == []
    assert remark.startswith(("NotTriggerScaleUp", "FailedScheduling"))
    assert "1 Insufficient memory, 1 node(s) had untolerated taint" in remark


@both
def test_anti_affinity_makes_a_pool_grow_as_far_as_its_namespaces_reach(flavour):
    def orders(*pending):
        return grow(flavour, *pending, hosts=[host("n1", loner("old", "other"))], pools=(SMALL,))[0]

    assert orders(loner("a")) == []
    assert orders(loner("a", namespaceSelector={}), loner("b", namespaceSelector={})) == ["small", "small"]


@both
def test_pod_that_is_pinned_to_a_full_node_gets_no_new_one(flavour):
    pinned = pod("p", "8Gi", nodeSelector={HOSTNAME: "n1"})

    assert grow(flavour, pinned, hosts=[host("n1", pod("old", "12Gi"))])[0] == []


@pytest.mark.parametrize(
    ("term", "complaint"),
    [
        ({"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["n1"]}]}, "is not allowed"),
        ({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}]}, "is not supported"),
    ],
)
def test_pod_that_avoids_a_node_by_name_is_served_by_cluster_autoscaler_but_not_by_karpenter(term, complaint):
    assert grow(ClusterAutoscaler(), with_node_affinity(**term))[0] == ["small"]
    orders, [remark] = grow(Karpenter(), with_node_affinity(**term))
    assert orders == [] and remark.startswith("FailedScheduling") and complaint in remark


def test_of_a_pod_that_seems_to_fit_cluster_autoscaler_says_nothing_and_karpenter_names_the_node():
    assert grow(ClusterAutoscaler(), pod("p"), hosts=[host("n1")]) == ([], [])
    assert grow(Karpenter(), pod("p"), hosts=[host("n1")]) == ([], ["Nominated: Pod should schedule on: node/n1"])


def test_cluster_autoscaler_lets_new_pods_be_for_two_seconds():
    assert grow(ClusterAutoscaler(), pod("p"), age=1) == ([], [])


@pytest.mark.parametrize(
    ("owner", "annotations", "by_cluster_autoscaler", "by_karpenter"),
    [
        ("ReplicaSet", {}, True, True),
        ("TaskRun", {}, False, True),
        ("TaskRun", {ClusterAutoscaler.SAFE_TO_EVICT: "true"}, True, True),
        ("ReplicaSet", {ClusterAutoscaler.SAFE_TO_EVICT: "false"}, False, True),
        ("ReplicaSet", {Karpenter.DO_NOT_DISRUPT: "true"}, True, False),
    ],
)
def test_which_pods_keep_a_node(owner, annotations, by_cluster_autoscaler, by_karpenter):
    resident = pod("p", annotations=annotations)
    resident["metadata"]["ownerReferences"] = [{"kind": owner, "controller": True}]

    assert ClusterAutoscaler().may_remove(node("n1"), host("n1", resident)) == by_cluster_autoscaler
    assert Karpenter().may_remove(node("n1"), host("n1", resident)) == by_karpenter


@pytest.mark.parametrize(
    ("flavour", "sign", "reason"),
    [
        (
            "cluster-autoscaler",
            path("v1", "configmaps", "kube-system", "cluster-autoscaler-status"),
            "TriggeredScaleUp",
        ),
        ("karpenter", path("karpenter.sh/v1", "nodepools", name="small"), "Nominated"),
    ],
)
async def test_pool_grows_from_zero_and_shrinks_back(sandbox, flavour, sign, reason):
    await Autoscaler(sandbox, AutoscalerSpec((SMALL,), flavour, boot_time=0.6, scale_down_after=0.1)).start()
    await sandbox.apply(
        pod("job", "12Gi", seconds=1), pod("gated", "12Gi", schedulingGates=[{"name": "example.com/x"}])
    )

    await sandbox.until(lambda: sandbox.pods(phase="Succeeded") and not sandbox.view.nodes)

    assert await sandbox.client.find(sign)
    assert [(e.name, e.reason) for e in sandbox.events(source=flavour)] == [("job", reason)]
    assert [record.node.name for record in sandbox.history.nodes.values()] == ["small-1"]


@pytest.mark.parametrize("counts_holds", [False, True])
async def test_held_room_makes_a_pool_grow_only_where_holds_are_counted(sandbox, counts_holds):
    spec = AutoscalerSpec((SMALL,), boot_time=0, counts_holds=counts_holds)
    await sandbox.apply(node("n1"), pod("hold", "12Gi", schedulingGates=[{"name": "example.com/x"}]))
    await sandbox.client.patch(
        path("v1", "pods", "default", "hold") + "/status", {"status": {"nominatedNodeName": "n1"}}
    )
    # A pod that is too large for any pool shows when the autoscaler has looked.
    await sandbox.apply(pod("rival", "12Gi"), pod("huge", "1Ti"))
    await Autoscaler(sandbox, spec).start()

    await sandbox.until(lambda: sandbox.events(reason="NotTriggerScaleUp", name="huge"))

    assert bool(sandbox.events(reason="TriggeredScaleUp", name="rival")) == counts_holds
