import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.kube.pages import PageReader

META = {"resourceVersion": "7", "continue": "next"}
LOOKALIKE = [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]
SPECS = [{}, {"items": LOOKALIKE}, {"note": '},{"metadata":'}, {"note": '"items":[{"metadata":'}, {"long": "x" * 500}]


def built_in(items):
    return {"kind": "PodList", "apiVersion": "v1", "metadata": META, "items": items}


def custom(items):
    items = [{"apiVersion": "tekton.dev/v1", "kind": "Task", **item} for item in items]
    return {"apiVersion": "tekton.dev/v1", "items": items, "kind": "TaskList", "metadata": META}


def objects(specs):
    return [{"metadata": {"name": str(index)}, "spec": spec} for index, spec in enumerate(specs)]


def read(body, step):
    reader = PageReader()
    early = [raw for start in range(0, len(body), step) for raw in reader.feed(body[start : start + step])]
    return early, reader.finish()


@given(
    st.lists(st.sampled_from(SPECS), max_size=12),
    st.sampled_from([built_in, custom]),
    st.integers(1, 700),
    st.sampled_from([None, 2]),
)
def test_every_item_comes_once_and_in_order_however_the_page_arrives(specs, layout, step, indent):
    listed = layout(objects(specs))
    early, page = read(json.dumps(listed, separators=(",", ":"), indent=indent).encode(), step)

    assert [json.loads(bytes(raw)) for raw in early + page.items] == listed["items"]
    assert (page.metadata.resource_version, page.metadata.continue_) == ("7", "next")


@pytest.mark.parametrize("layout", [built_in, custom])
def test_only_the_last_item_waits_for_the_end_of_the_page(layout):
    early, page = read(msgspec.json.encode(layout(objects([{"long": "x" * 500}] * 100))), 2000)

    assert (len(early), len(page.items)) == (99, 1)


@pytest.mark.parametrize("body", [msgspec.json.encode(built_in(objects(SPECS)))[:-2], b"{}"], ids=["cut", "no list"])
def test_what_is_not_a_whole_list_is_an_error_and_not_a_shorter_list(body):
    with pytest.raises(msgspec.DecodeError):
        read(body, 50)
