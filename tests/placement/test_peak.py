import random
from itertools import combinations

import pytest

from moorage.model.resources import SLOT, Resources
from moorage.model.tasks import Access, Claim, Task
from moorage.placement.pipeline.graph import Graph
from moorage.placement.pipeline.peak import peak

LOCK = Claim("lock", Access.ONE_POD)


def task(name, after="", pods=1, claims=(), **requests):
    return Task(name, tuple(after.split()), pods, Resources.parse(requests), tuple(claims))


def whole(*tasks):
    return peak(Graph(tasks), {t.name: t.pods for t in tasks})


def test_each_resource_peaks_at_its_own_moment():
    found = whole(task("a", cpu=2, memory="1Gi"), task("b", cpu=3), task("link", "a b", cpu=1, memory="20Gi"))

    assert found.resources == Resources.parse({"cpu": 5, "memory": "20Gi", "pods": 2})
    assert found.tasks == {"cpu": ("a", "b"), "memory": ("link",), "pods": ("a", "b")}


def test_tasks_at_different_depths_can_overlap():
    found = whole(task("a", cpu=1), task("b", cpu=5), task("c", "a", cpu=5), task("d", "a b", cpu=1))

    assert found.tasks["cpu"] == ("b", "c")


def test_a_task_that_is_left_out_still_orders_its_neighbours():
    graph = Graph([task("a", cpu=2), task("approval", "a", pods=0), task("b", "approval", cpu=3)])

    assert peak(graph, {"a": 1, "b": 1}).resources["cpu"] == 3000


def test_only_unfinished_pods_of_a_matrix_count():
    graph = Graph([task("matrix", pods=8, cpu=1)])

    assert peak(graph, {"matrix": 3}).resources == Resources.parse({"cpu": 3, "pods": 3})
    assert not peak(graph, {"matrix": 0}).resources


def test_pods_that_share_a_claim_for_one_pod_take_turns():
    found = whole(task("matrix", pods=4, claims=[LOCK], cpu=2), task("b", claims=[LOCK], cpu=3), task("c", cpu=1))

    assert found.resources == Resources.parse({"cpu": 4, "pods": 2})


def test_deep_nesting_needs_no_recursion():
    spine = [task(f"s{i}", f"s{i - 1}" if i else "", cpu=1) for i in range(1200)]
    leaves = [task(f"l{i}", f"s{i}", cpu=1) for i in range(1200)]

    assert whole(*spine, *leaves).resources["cpu"] == 1200 * 1000


def random_run(rng, size, claims):
    locks = [Claim(f"lock{i}", Access.ONE_POD) for i in range(claims)]
    density = rng.choice([0.1, 0.2, 0.35, 0.5])
    tasks = [
        task(
            f"t{i}",
            " ".join(f"t{j}" for j in range(i) if rng.random() < density),
            rng.choice([0, 1, 1, 1, 1, 3]),
            [lock for lock in locks if rng.random() < 0.35],
            cpu=rng.randrange(4),
            memory=rng.randrange(1000),
        )
        for i in range(size)
    ]
    return Graph(rng.sample(tasks, size))


def can_overlap(graph, a, b):
    return not (graph.precedes(a.name, b.name) or graph.precedes(b.name, a.name) or set(a.claims) & set(b.claims))


def weight(tasks, resource):
    return sum((t.requests + SLOT)[resource] * (1 if t.claims else t.pods) for t in tasks)


def brute_force(graph):
    sets = [[]]
    for t in graph.order:
        sets += [[*s, t] for s in sets if t.pods and all(can_overlap(graph, t, other) for other in s)]
    return Resources({resource: max(weight(s, resource) for s in sets) for resource in ("cpu", "memory", "pods")})


@pytest.mark.parametrize("claims", [0, 1, 2, 4])
def test_peak_is_what_brute_force_finds(claims):
    for seed in range(300):
        rng = random.Random(seed)
        graph = random_run(rng, rng.randrange(1, 19), claims)

        found = whole(*graph.order)

        assert found.exact, seed
        assert found.resources == brute_force(graph), seed
        for resource, names in found.tasks.items():
            makers = [graph.tasks[name] for name in names]
            assert weight(makers, resource) == found.resources[resource], seed
            assert all(can_overlap(graph, a, b) for a, b in combinations(makers, 2)), seed


def test_the_peak_of_a_large_tangle_is_made_by_tasks_that_can_overlap():
    """The peak is what a flow cannot hand on, which no antichain exceeds: one that reaches it is the heaviest."""
    for seed in range(10):
        rng = random.Random(seed)
        after = [" ".join(f"t{j}" for j in rng.sample(range(max(0, i - 40), i), min(i, 2))) for i in range(400)]
        graph = Graph([task(f"t{i}", after[i], memory=rng.randrange(1, 10**6)) for i in range(400)])

        found = whole(*graph.order)

        makers = [graph.tasks[name] for name in found.tasks["memory"]]
        assert weight(makers, "memory") == found.resources["memory"], seed
        assert all(can_overlap(graph, a, b) for a, b in combinations(makers, 2)), seed


@pytest.mark.parametrize(("claims", "always_exact"), [(1, True), (4, False)])
def test_a_search_cut_short_gives_an_upper_bound_and_says_so(monkeypatch, claims, always_exact):
    monkeypatch.setattr("moorage.placement.pipeline.peak.SEARCH_EFFORT", 0)
    exact = []
    for seed in range(150):
        graph = random_run(random.Random(seed), 14, claims)

        found, truth = whole(*graph.order), brute_force(graph)

        assert truth.fits(found.resources), seed
        assert found.resources == truth or not found.exact, seed
        exact.append(found.exact)
    assert all(exact) == always_exact
