"""What else a dump of a cluster holds: CSINodes, NodePools and TaskRuns."""

import pytest

from moorage.cli.inputs import read_inputs
from tests.offline.assembly.support import compile_task, core, node, planned, run_of, write
from tests.tekton.builders import TEMPLATE, run, spec, task, tekton

DRIVER = "ebs.csi.aws.com"
MEMORY = "karpenter.k8s.aws/instance-memory"


def mounting(name, *claims):
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    return task(name, taskSpec=spec(volumes=volumes))


def storage(count, provisioner=DRIVER):
    """A node on which a pod keeps claim `a` attached."""
    drivers = [{"name": DRIVER, "nodeID": "i-1", "allocatable": {"count": count}}]
    volumes = [{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk"}
    return [
        node(),
        core("CSINode", "n1", "storage.k8s.io/v1", spec={"drivers": drivers}),
        core("StorageClass", "disk", "storage.k8s.io/v1", provisioner=provisioner),
        core("Pod", "db", spec={"nodeName": "n1", "containers": [{"name": "c"}], "volumes": volumes}),
        *(core("PersistentVolumeClaim", name, spec=claim) for name in "abcd"),
    ]


@pytest.mark.parametrize("provisioner", [DRIVER, "kubernetes.io/aws-ebs"])
def test_a_node_that_cannot_attach_a_tasks_volumes_is_refused(provisioner):
    path = write("f.yaml", *storage(2, provisioner), run(mounting("t", "b", "c")))

    assert f"can attach 1 of the 2 volumes of {DRIVER}" in planned(path, exit_code=1)["runs"][0]["problems"][0]


@pytest.mark.parametrize(("provisioner", "claims"), [(DRIVER, "ab"), ("other.example", "bcd")])
def test_a_volume_that_is_attached_or_has_another_driver_takes_no_slot(provisioner, claims):
    path = write("f.yaml", *storage(2, provisioner), run(mounting("t", *claims)))

    assert planned(path)["runs"][0]["groups"][0]["nodes"]["atOnce"] == ["n1"]


def test_a_bound_volume_counts_against_its_own_driver():
    source = {"accessModes": ["ReadWriteOnce"], "csi": {"driver": DRIVER}, "claimRef": {"name": "b"}}
    path = write("f.yaml", *storage(0, "other.example"), core("PersistentVolume", "pv", spec=source))

    assert planned(path, write("r.yaml", run(mounting("t", "b"))), exit_code=1)["runs"][0]["problems"]


def test_tasks_whose_volumes_cannot_all_be_attached_take_turns():
    path = write("f.yaml", *storage(3), run(mounting("t", "b", "c"), mounting("u", "c", "d")))

    turns = planned(path)["runs"][0]["groups"][0]["nodes"]["inTurns"]

    assert turns == {"n1": f"can attach 2 of the 3 volumes of {DRIVER} at once"}


def pool(labels=None, limits=None, **fields):
    template = {"metadata": {"labels": labels}, "spec": fields}
    return core("NodePool", "ci", "karpenter.sh/v1", spec={"template": template, "limits": limits})


def needs(key, operator, *values):
    return pool(requirements=[{"key": key, "operator": operator, "values": list(values)}])


@pytest.mark.parametrize(
    ("node_pool", "template", "may"),
    [
        (pool(), {}, True),
        (pool(), {"nodeSelector": {"kubernetes.io/arch": "arm64"}}, True),
        (pool(), {"nodeSelector": {"team": "ci"}}, False),
        (pool(), {"nodeSelector": {"kubernetes.io/hostname": "n1"}}, False),
        (pool(), {"nodeSelector": {"karpenter.sh/nodepool": "other"}}, False),
        (pool({"team": "ci"}), {"nodeSelector": {"team": "ci"}}, True),
        (needs("kubernetes.io/arch", "In", "amd64"), {"nodeSelector": {"kubernetes.io/arch": "arm64"}}, False),
        (needs(MEMORY, "Lt", "16385"), {}, False),
        (needs(MEMORY, "Lte", "32768"), {}, True),
        (needs(MEMORY, "In", "8192", "32768"), {}, True),
        (pool(limits={"memory": "20Gi"}), {}, False),
        (pool(taints=[{"key": "gpu", "effect": "NoSchedule"}]), {}, False),
        (pool(taints=[{"key": "gpu", "effect": "NoSchedule"}]), {"tolerations": [{"operator": "Exists"}]}, True),
    ],
)
def test_a_node_pool_may_supply_only_a_node_that_it_allows(node_pool, template, may):
    large = run_of({"name": "compile"}, taskRunTemplate={"podTemplate": template})

    (found,) = planned(write("f.yaml", node(), node_pool, compile_task("24Gi"), large), exit_code=int(not may))["runs"]

    assert found["verdict"] == ("NeedsNode" if may else "CannotFinish")


def test_with_no_nodes_a_task_that_no_pool_suits_is_a_warning():
    path = write("f.yaml", pool(limits={"memory": "20Gi"}), compile_task("24Gi"), run_of({"name": "compile"}))

    assert planned(path)["runs"][0]["warnings"] == ["No given NodePool can supply a node for task a."]


def test_the_sandbox_gets_no_node_pool():
    inputs = read_inputs([write("f.yaml", pool(), *storage(1)[:2])])

    assert [obj["kind"] for obj in inputs.objects] == ["Node", "CSINode"]


def test_a_standalone_task_run_is_planned_unless_it_has_ended():
    body = {"taskRef": {"name": "compile"}, "workspaces": [{"name": "src", **TEMPLATE}]}
    ended = tekton("TaskRun", "old", body) | {"status": {"conditions": [{"type": "Succeeded", "status": "False"}]}}
    definition = compile_task("24Gi", workspaces=[{"name": "src"}])

    (found,) = planned(write("f.yaml", node(), definition, tekton("TaskRun", "new", body), ended), exit_code=1)["runs"]

    assert (found["kind"], found["name"], found["groups"][0]["claims"]) == ("TaskRun", "new", ["template:src"])
    assert "16Gi of the 24Gi" in found["problems"][0]


def test_a_task_run_is_planned_from_its_own_copy_of_a_task_that_is_not_given():
    running = tekton("TaskRun", "r", {"taskRef": {"name": "gone"}}) | {"status": {"taskSpec": spec("2Gi")}}

    assert planned(write("f.yaml", running))["runs"][0]["tasks"][0]["requests"] == {"memory": "2Gi"}
