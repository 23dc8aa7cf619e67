import pytest

from moorage.model.tasks import Access, Claim, Mode, Task
from moorage.placement.pipeline.graph import Graph
from moorage.placement.pipeline.groups import groups_of

SRC, CACHE, OUT = Claim("src"), Claim("cache"), Claim("out")
SHARED = Claim("shared", Access.MANY)


def groups(*tasks, mode=Mode.WORKSPACES):
    return [
        ("".join(task.name for task in group.tasks), {claim.name for claim in group.claims})
        for group in groups_of(Graph(tasks), mode)
    ]


def test_a_task_with_two_claims_joins_their_users():
    tasks = Task("a", claims=(SRC,)), Task("b", claims=(CACHE,)), Task("c", claims=(OUT,))

    assert groups(*tasks, Task("d", claims=(OUT, SRC))) == [("acd", {"src", "out"}), ("b", {"cache"})]


def test_a_claim_for_many_nodes_ties_nothing():
    tasks = Task("a", claims=(SRC, SHARED)), Task("b", claims=(SHARED,)), Task("c", claims=(SHARED, OUT))

    assert groups(*tasks) == [("a", {"src"}), ("c", {"out"})]


def test_a_claim_for_one_pod_ties():
    lock = Claim("lock", Access.ONE_POD)

    assert groups(Task("a", claims=(lock,)), Task("b", claims=(lock,))) == [("ab", {"lock"})]


def test_a_task_without_pods_joins_nothing():
    tasks = Task("a", claims=(SRC,)), Task("skipped", pods=0, claims=(SRC, OUT)), Task("b", claims=(OUT,))

    assert groups(*tasks) == [("a", {"src"}), ("b", {"out"})]


@pytest.mark.parametrize("mode", [Mode.PIPELINERUNS, Mode.ISOLATE])
def test_a_whole_run_is_one_group_in_the_order_of_the_graph(mode):
    tasks = Task("b", ("a",)), Task("a", claims=(SRC, SHARED)), Task("custom", pods=0)

    assert groups(*tasks, mode=mode) == [("ab", {"src"})]
    assert groups(Task("custom", pods=0), mode=mode) == []


def test_disabled_has_no_groups():
    assert groups(Task("a", claims=(SRC,)), mode=Mode.DISABLED) == []
