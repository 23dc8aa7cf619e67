import random

import pytest

from moorage.model.tasks import Task
from moorage.placement.pipeline.graph import Graph


def graph(**after):
    return Graph([Task(name, tuple(parents)) for name, parents in after.items()])


def names(tasks):
    return "".join(task.name for task in tasks)


def test_order_is_the_given_one_as_far_as_edges_allow():
    assert names(graph(a="", b="d", c="", d="a", e="").order) == "acdbe"


def test_precedence_is_transitive_and_strict():
    g = graph(a="", b="a", c="b", d="")

    assert g.precedes("a", "c")
    assert not any(g.precedes(*pair) for pair in ("ca", "aa", "ad", "da"))


def test_nearest_tasks_leave_out_edges_that_a_longer_path_implies():
    g = graph(a="", b="a", c="", d="abc")

    assert names(g.nearest_before("d")) == "bc"
    assert names(g.nearest_before("d", among=1 << g.index["a"])) == "a"


@pytest.mark.parametrize("after", [{"a": "b", "b": "a"}, {"a": "a"}, {"a": "z"}])
def test_a_cycle_or_an_unknown_task_is_refused(after):
    with pytest.raises(ValueError, match="cycle"):
        graph(**after)


def test_a_long_chain_given_backwards_needs_no_recursion():
    g = Graph([Task(str(i), (str(i + 1),) if i < 4999 else ()) for i in range(5000)])

    assert g.precedes("4999", "0")


def test_precedence_is_reachability_in_random_graphs():
    for seed in range(100):
        rng = random.Random(seed)
        tasks, above = [], {}
        for name in "abcdefghij":
            after = [parent for parent in above if rng.random() < 0.25]
            above[name] = set(after).union(*(above[parent] for parent in after))
            tasks.append(Task(name, tuple(rng.sample(after, len(after)))))
        g = Graph(rng.sample(tasks, len(tasks)))

        for a in above:
            for b in above:
                assert g.precedes(a, b) == (a in above[b]) == bool(g.descendants[g.index[a]] >> g.index[b] & 1), seed
