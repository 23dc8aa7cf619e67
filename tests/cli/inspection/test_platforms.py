import pytest

from moorage.cli.inspection.platforms import check
from moorage.model.constraints import Taint
from moorage.model.nodes import Node
from moorage.model.resources import Resources

ROOM = Resources.parse({"cpu": 2, "pods": 110})
ORDINARY = Node("gke-ci-pool-1", ROOM, {"eks.amazonaws.com/compute-type": "auto"})


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (Node("a", ROOM, {"eks.amazonaws.com/compute-type": "fargate"}), "Fargate"),
        (Node("a", ROOM, {"type": "virtual-kubelet"}), "virtual kubelet"),
        (Node("a", ROOM, taints=(Taint("virtual-kubelet.io/provider", "azure", "NoSchedule"),)), "virtual kubelet"),
        (Node("gk3-ci-pool-1", ROOM), "Autopilot"),
        (Node("a", Resources.parse({"pods": 1})), "a single pod"),
    ],
)
def test_it_fails_where_no_node_can_be_shared_and_warns_where_some_cannot(node, words):
    alone, mixed = check([node]), check([node, ORDINARY])

    assert (alone.result, mixed.result) == ("failed", "warning")
    assert "cannot work on any node" in alone.message
    assert "1 of 2 nodes" in mixed.message
    assert words in alone.message
    assert words in mixed.message


def test_ordinary_nodes_pass_and_an_empty_cluster_is_not_judged():
    assert (check([ORDINARY]).result, check([]).result) == ("ok", "skipped")
