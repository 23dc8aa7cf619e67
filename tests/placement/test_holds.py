from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, PODS, SLOT, Resources
from moorage.placement.node.holds import Want, resize_holds

amounts = st.fixed_dictionaries({"cpu": st.integers(0, 4), "memory": st.integers(0, 4)}).map(Resources)
MODEL = Pod("m", "a", "m", SLOT)


def hold(name, requests):
    return Pod(name, "moorage-system", name, requests + SLOT, Role.HOLD, nominated="n", held_node="n")


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.lists(amounts, max_size=5), amounts, st.integers(1, 3), amounts, st.sampled_from([0, 1, 2, 3, 100]),
    st.booleans(), st.booleans(),
)  # fmt: skip
def test_holds_add_up_to_what_is_wanted_and_free_and_then_stay_as_they_are(
    sizes, wanted, slots, free, free_slots, short, resizes
):
    holds = [hold(f"old-{index}", size) for index, size in enumerate(sizes)]
    wants, free = [Want(wanted + SLOT * slots, MODEL, "", "default-scheduler")], free + SLOT * free_slots

    changes = resize_holds("n", holds, wants, free, slots=short, resizes=resizes, added=NOTHING)

    resized = {write.pod: hold(write.pod.name, write.requests) for write in changes.resize}
    after = [resized.get(each, each) for each in holds if each not in changes.delete]
    after += [hold(f"new-{index}", write.requests) for index, write in enumerate(changes.make)]
    assert Resources.total(each.requests for each in after) == (
        (wanted & free).without(PODS) if free_slots else Resources()
    )
    assert (min(slots, free_slots) if short else 0) <= len(after) <= free_slots
    assert resizes or not resized
    assert not resize_holds("n", after, wants, free, slots=short, resizes=resizes, added=NOTHING)
