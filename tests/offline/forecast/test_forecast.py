import pytest
from msgspec.structs import replace

from moorage.model.constraints import Constraints, Toleration
from moorage.model.resources import Resources
from moorage.model.selectors import ZONE, Requirement, Selector
from moorage.model.tasks import Access, Claim, Mode, Run, Task
from moorage.offline.forecast.given_cluster import GivenCluster
from moorage.offline.forecast.run import forecast_run

SRC = Claim("pvc-1", workspace="src")
CACHE = Claim("cache")


def obj(kind, name, labels=None, **fields):
    return {"kind": kind, "metadata": {"name": name, "labels": labels}, **fields}


def node(name, memory="16Gi", zone="a", spec=None, **labels):
    return obj("Node", name, {ZONE: zone, **labels}, spec=spec, status={"allocatable": {"memory": memory, "pods": 110}})


def storage(provisioner, **fields):
    return obj("StorageClass", "disk", provisioner=provisioner, **fields)


def pod(memory, claim=None, **spec):
    volumes = [{"persistentVolumeClaim": {"claimName": claim}}] if claim else []
    containers = [{"resources": {"limits": {"memory": memory}}}]
    return obj("Pod", "web", spec={"containers": containers, "volumes": volumes, **spec})


def task(name, memory="1Gi", after="", claims=(SRC,), conditional=False, constraints=None, **selector):
    constraints = constraints or Constraints(tuple(selector.items()))
    requests = Resources.parse({"memory": memory})
    return Task(name, tuple(after.split()), 1, requests, tuple(claims), constraints, conditional=conditional)


def forecast(tasks, *objects, mode=Mode.WORKSPACES):
    templates = {"src": {"spec": {"storageClassName": "disk"}}}
    return forecast_run(Run("run", "default", tuple(tasks)), mode, GivenCluster(objects), templates)


def nodes_for(*args):
    return forecast(*args).groups[0].nodes


def test_each_node_takes_the_peak_or_the_tasks_in_turns_or_is_refused():
    tasks = [task("a", "10Gi"), task("b", "12Gi")]

    found = nodes_for(tasks, node("small", "8Gi"), node("medium"), node("large", "32Gi"))

    assert found.at_once == ("large",)
    assert found.in_turns == {"medium": "has 16Gi of the 22Gi of memory of the peak"}
    assert found.refused == {"small": "has 8Gi of the 12Gi of memory that task b needs"}


def test_a_peak_that_fits_no_node_is_no_failure():
    assert forecast([task("a", "10Gi"), task("b", "12Gi")], node("medium")).problems == ()


@pytest.mark.parametrize("claims", [(SRC,), ()])
def test_a_task_that_fits_no_node_stops_the_run_in_a_group_or_not(claims):
    (problem,) = forecast([task("link", "20Gi", claims=claims)], node("small")).problems

    assert "No node can run task link (small: has 16Gi of the 20Gi of memory" in problem


def test_beyond_ten_tasks_that_fit_no_node_the_rest_are_only_named():
    problems = forecast([task(f"t{i}", "20Gi") for i in range(12)], node("small")).problems

    assert len(problems) == 11
    assert "t10 and t11" in problems[-1]


def test_a_task_that_may_be_skipped_is_only_a_warning():
    found = forecast([task("link", "20Gi", conditional=True)], node("small"))

    assert found.problems == ()
    assert "only if it is skipped" in found.warnings[0]


def test_taints_cordons_and_selectors_are_reasons():
    nodes = (
        node("gpu", spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, pool="ci"),
        node("spot", spec={"taints": [{"key": "spot", "effect": "NoSchedule"}]}, pool="ci"),
        node("old", spec={"unschedulable": True}, pool="ci"),
        node("web", pool="web"),
    )
    constraints = Constraints((("pool", "ci"),), tolerations=(Toleration("spot", "Exists"),))

    found = nodes_for([task("a", constraints=constraints)], *nodes)

    assert found.at_once == ("spot",)
    assert found.refused == {
        "gpu": "has the taint gpu:NoSchedule, which rules out task a",
        "old": "is cordoned",
        "web": "does not match pool=ci, which rules out task a",
    }


def test_a_pod_takes_room_unless_the_task_can_preempt_it():
    cluster = node("one"), pod("10Gi", nodeName="one"), obj("PriorityClass", "urgent", value=5)
    patient = obj("PriorityClass", "patient", value=5, preemptionPolicy="Never")

    def refused(priority_class):
        return nodes_for(
            [task("a", "8Gi", constraints=Constraints(priority_class=priority_class))], *cluster, patient
        ).refused

    assert (
        refused("")
        == refused("patient")
        == {"one": "has, beside its other pods, 6Gi of the 8Gi of memory that task a needs"}
    )
    assert refused("urgent") == {}


def test_a_claim_that_a_pod_mounts_fixes_the_node_or_blocks_the_run():
    cluster = node("one"), node("two", pool="web"), pod("1Gi", "cache", nodeSelector={"pool": "web"})

    assert nodes_for([task("a", claims=[CACHE])], *cluster).at_once == ("two",)
    assert forecast([task("a", claims=[Claim("cache", Access.MANY)])], *cluster).problems == ()
    assert "ReadWriteOncePod" in forecast([task("a", claims=[Claim("cache", Access.ONE_POD)])], *cluster).problems[0]


def in_zone_b(name, **spec):
    affinity = {"required": Selector.of(Requirement(ZONE, "In", ("b",))).to_node_selector()}
    return obj("PersistentVolume", name, spec={"nodeAffinity": affinity, **spec})


@pytest.mark.parametrize(
    ("claim", "objects"),
    [
        (CACHE, [in_zone_b("pv"), obj("PersistentVolumeClaim", "cache", spec={"volumeName": "pv"})]),
        (CACHE, [in_zone_b("pv", claimRef={"name": "cache", "namespace": "default"})]),
        (SRC, [storage("any", allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}])]),
        (SRC, [storage("kubernetes.io/no-provisioner"), in_zone_b("pv", storageClassName="disk")]),
    ],
)
def test_a_volume_attaches_only_within_its_topology(claim, objects):
    found = nodes_for([task("a", claims=[claim])], node("one"), node("two", zone="b"), *objects)

    assert found.at_once == ("two",)
    assert f"whose volume needs {ZONE}=b" in found.refused["one"]


CROSS = task("amd", arch="amd64"), task("arm", after="amd", arch="arm64")


def test_a_claim_that_must_change_nodes_is_a_warning_even_with_no_nodes_given():
    (warning,) = forecast([task("clone"), *CROSS]).warnings

    assert (
        "workspace src must change nodes mid-run: no one node suits amd (arch=amd64) and arm (arch=arm64)." in warning
    )


def test_tasks_that_differ_but_share_a_node_need_no_move():
    tasks = task("a", pool="ci"), task("b", arch="arm64")

    assert forecast(tasks).warnings == forecast(tasks, node("one", pool="ci", arch="arm64")).warnings == ()
    assert "take turns" in forecast(tasks, node("one", pool="ci"), node("two", arch="arm64")).warnings[0]


def test_a_whole_run_that_no_node_suits_must_move_even_without_claims():
    tasks = task("amd", claims=(), arch="amd64"), task("arm", claims=(), arch="arm64")

    assert forecast(tasks).warnings == ()
    assert "Group 1 must change nodes" in forecast(tasks, mode=Mode.PIPELINERUNS).warnings[0]


@pytest.mark.parametrize(
    ("provisioner", "zone", "finishes", "words"),
    [
        ("sandbox.moorage.dev/anywhere", "b", True, "must change nodes"),
        ("sandbox.moorage.dev/zonal", "a", True, "must change nodes"),
        ("sandbox.moorage.dev/zonal", "b", False, "stays in one zone"),
        ("sandbox.moorage.dev/local", "a", False, "stays in one node"),
        ("csi.example", "b", True, "likely to stay in one zone"),
    ],
)
def test_whether_a_volume_can_follow_its_tasks_depends_on_its_storage(provisioner, zone, finishes, words):
    found = forecast(CROSS, node("amd", arch="amd64"), node("arm", zone=zone, arch="arm64"), storage(provisioner))

    (message,) = found.problems + found.warnings
    assert (not found.problems) == finishes
    assert words in message


def test_zonal_volumes_that_one_task_mounts_must_share_a_zone():
    cluster = (
        node("amd", arch="amd64"),
        node("arm", zone="b", arch="arm64"),
        storage("sandbox.moorage.dev/zonal"),
        obj("PersistentVolumeClaim", "cache", spec={"storageClassName": "disk"}),
    )
    apart = [task("amd", arch="amd64"), task("arm", claims=[CACHE], arch="arm64")]

    assert forecast(apart, *cluster).problems == ()
    assert "stays in one zone" in forecast([*apart, task("both", claims=[SRC, CACHE])], *cluster).problems[0]


@pytest.mark.parametrize(
    ("spec", "finishes"),
    [
        ({"hard": {"requests.memory": "4Gi"}}, True),
        ({"hard": {"requests.memory": "3Gi"}}, False),
        ({"hard": {"limits.memory": "3Gi"}}, False),
        ({"hard": {"count/pods": 0}}, False),
        ({"hard": {"memory": "3Gi"}, "scopes": ["Terminating"]}, False),
        ({"hard": {"memory": "3Gi"}, "scopes": ["NotTerminating"]}, True),
        ({"hard": {"pods": 0}, "scopes": ["BestEffort"]}, True),
    ],
)
def test_a_quota_stops_a_task_that_can_never_pass_it(spec, finishes):
    found = forecast([task("a", "4Gi"), task("b", "4Gi")], obj("ResourceQuota", "cap", spec=spec))

    assert (not found.problems) == finishes


def test_other_pods_count_against_a_quota():
    quota = obj("ResourceQuota", "cap", spec={"hard": {"memory": "4Gi"}})

    (problem,) = forecast([task("a", "4Gi")], quota, node("one"), pod("1Gi", nodeName="one")).problems

    assert "needs 4Gi of memory, but ResourceQuota cap leaves 3Gi" in problem


@pytest.mark.parametrize(("container", "fits"), [({}, False), ({"resources": {"requests": {"memory": "1Gi"}}}, True)])
def test_the_limit_of_a_whole_pod_stands_in_only_for_what_no_container_requests(container, fits):
    spec = {"nodeName": "one", "resources": {"limits": {"memory": "12Gi"}}, "containers": [container]}

    assert bool(nodes_for([task("a", "8Gi")], node("one"), obj("Pod", "db", spec=spec)).at_once) == fits


def test_a_pod_has_the_priority_of_its_class():
    low = obj("PriorityClass", "low", value=-1)

    found = nodes_for([task("a", "8Gi")], node("one"), low, pod("10Gi", nodeName="one", priorityClassName="low"))

    assert found.at_once == ("one",)


@pytest.mark.parametrize(("spec", "nodes"), [({}, ("two",)), ({"storageClassName": ""}, ("one", "two"))])
def test_a_claim_that_names_no_class_gets_the_default(spec, nodes):
    default = storage("any", allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}])
    default["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    cluster = node("one"), node("two", zone="b"), default, obj("PersistentVolumeClaim", "cache", spec=spec)

    assert nodes_for([task("a", claims=[CACHE])], *cluster).at_once == nodes


def test_a_bound_claim_whose_volume_is_not_given_is_not_tied_to_the_node_that_it_was_made_for():
    claim = obj("PersistentVolumeClaim", "cache", spec={"volumeName": "pv"})
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "gone"}

    assert nodes_for([task("a", claims=[CACHE])], node("one"), claim).at_once == ("one",)


def test_a_volume_that_another_claim_names_is_not_free():
    cluster = storage("kubernetes.io/no-provisioner"), in_zone_b("pv", storageClassName="disk")
    other = obj("PersistentVolumeClaim", "cache", spec={"volumeName": "pv"})

    found = nodes_for([task("a")], node("one", zone="b"), *cluster, other)

    assert found.refused == {"one": "has no free volume for workspace src"}


def test_task_that_fits_nowhere_is_only_a_warning_where_the_run_ignores_its_failure():
    found = forecast([task("clone"), replace(task("extra", "64Gi", "clone"), optional=True)], node("a"))

    assert not found.problems and "the run goes on once it has timed out" in found.warnings[0]
