from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.constraints import Constraints, Taint, Toleration
from moorage.model.selectors import NODE_NAME, NOWHERE, Requirement, Selector
from moorage.placement.admission.scouts import common_tolerations

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
NODES = [
    {key: value for key, value in zip("ab", values, strict=True) if value}
    for values in product([None, "0", "1", "2", "3", "4", "x"], repeat=2)
]
keys, numbers = st.sampled_from("ab"), st.sampled_from("123")
requirements = st.one_of(
    st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), st.sets(numbers, min_size=1).map(sorted).map(tuple)),
    st.builds(Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
    st.builds(Requirement, keys, st.sampled_from(["Gt", "Lt"]), st.tuples(numbers)),
)
terms = st.lists(st.lists(requirements, min_size=1, max_size=3), min_size=1, max_size=3)


def holds(terms, labels):
    return any(all(r.allows(labels.get(r.key)) for r in term) for term in terms)


@SEEDED
@given(terms, terms)
def test_intersection_matches_exactly_the_nodes_that_both_match(first, second):
    both = Selector.any_of(first) & Selector.any_of(second)
    expected = [holds(first, labels) and holds(second, labels) for labels in NODES]

    assert [both.matches(labels) for labels in NODES] == expected
    assert both.satisfiable == any(expected)
    assert Selector.from_node_selector(both.to_node_selector()) == both


def test_fields_select_the_name_and_an_empty_term_selects_nothing():
    by_name = {"nodeSelectorTerms": [{"matchFields": [{"key": NODE_NAME, "operator": "In", "values": ["n1"]}]}]}
    selector = Selector.from_node_selector(by_name)

    assert selector.matches({}, "n1") and not selector.matches({NODE_NAME: "n1"}, "n2")
    assert selector.to_node_selector() == by_name
    assert Selector.from_node_selector({"nodeSelectorTerms": [{}]}) == NOWHERE


effects = st.sampled_from(["", "NoSchedule", "NoExecute"])
tolerations = st.one_of(
    st.builds(Toleration, st.sampled_from(["", "a", "b"]), st.just("Exists"), st.just(""), effects),
    st.builds(Toleration, keys, st.just("Equal"), st.sampled_from(["", "1"]), effects),
)


@SEEDED
@given(st.lists(st.lists(tolerations, max_size=3), min_size=1, max_size=3))
def test_scout_tolerates_exactly_the_taints_that_every_task_does(lists):
    tasks = [Constraints(tolerations=tuple(each)) for each in lists]
    scout = Constraints(tolerations=common_tolerations(tasks))

    for taint in (Taint(*parts) for parts in product("abc", ["", "1"], ["NoSchedule", "NoExecute"])):
        assert scout.tolerates(taint) == all(task.tolerates(taint) for task in tasks)
