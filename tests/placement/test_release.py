"""What a release decides, from pods, claims and runs alone."""

import json

import pytest
from msgspec.structs import replace

from moorage.model import assistant
from moorage.model.nodes import Node
from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT, Resources
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.selectors import HOSTNAME
from moorage.model.storage import Volume, VolumeClaim
from moorage.model.tasks import Access
from moorage.placement.release import release_steps
from moorage.placement.state.cluster import Cluster

STATEFUL_SET = assistant.assistant_name("run", "src")
HELPER = f"{STATEFUL_SET}-0"
DELETED, LEFT = "delete", "ungate"


def node(name, **more):
    return Node(name, Resources.parse({"memory": "16Gi", "pods": 110}), {HOSTNAME: name}, **more)


def pod(name, role, memory="0", **more):
    return Pod(name, "ci", name, Resources.parse({"memory": memory}) + SLOT, role, **{"claims": ("src",)} | more)


def task(name, memory="1Gi", follows=True, run="run", **more):
    record = RunRecord(f"{name}-run", TASK_RUN, "ci", name, parent=run, assistant=STATEFUL_SET if follows else "")
    return [record, pod(name, Role.TASK, memory, owner=record.uid, **more)]


def taken_over(**more):
    return [pod(HELPER, Role.ASSISTANT, "100Mi", serves="run", **more)]


def anchor(on):
    return [pod("anchor", Role.ANCHOR, owner="run", node=on)]


def released(*parts, cordoned="", access=Access.ONE_NODE, is_folder=False):
    """What happens to each pod: the node that it is pinned to, or else the action."""
    cluster = Cluster()
    storage = [Volume("disk", is_folder=is_folder), VolumeClaim("claim", "ci", "src", access, volume="disk")]
    nodes = [node(name, cordoned=name == cordoned) for name in "abc"]
    for item in (*nodes, *storage, RunRecord("run", PIPELINE_RUN, "ci", "run"), *(i for part in parts for i in part)):
        cluster.apply(None, item)
    outcomes = {}
    for step in release_steps(cluster):
        outcomes[step.name] = " ".join(filter(None, (outcomes.get(step.name), step.node or step.action)))
    return outcomes


def test_a_run_without_a_node_goes_as_under_the_assistant():
    assert released(taken_over(gated=True), task("clone", gated=True)) == {HELPER: LEFT, "clone": DELETED}


def test_assistant_and_task_go_to_the_node_that_the_anchor_has():
    outcomes = released(anchor("b"), taken_over(gated=True), task("clone", gated=True))

    assert outcomes == {"anchor": DELETED, HELPER: "b", "clone": "b"}


@pytest.mark.parametrize("first", [{}, {"phase": Phase.SUCCEEDED}], ids=["running", "ended"])
def test_a_gated_assistant_goes_where_its_run_has_been(first):
    assert released(taken_over(gated=True), task("clone", node="c", **first)) == {HELPER: "c"}


def test_an_assistant_is_not_pinned_where_the_waiting_task_would_not_fit_beside_it():
    outcomes = released(anchor("b"), taken_over(gated=True), task("link", "16Gi", gated=True))

    assert outcomes == {"anchor": DELETED, HELPER: LEFT, "link": DELETED}


@pytest.mark.parametrize(("size", "outcome"), [("4Gi", "c"), ("15Gi", LEFT)])
def test_an_assistant_goes_to_the_service_that_has_its_claim_if_that_node_could_ever_have_room(size, outcome):
    there = [pod("cache", Role.OTHER, "2Gi", node="c"), pod("filler", Role.OTHER, "13Gi", node="c", claims=())]

    assert released(there, taken_over(gated=True), task("link", size, gated=True))[HELPER] == outcome


def test_a_task_whose_assistant_is_being_made_again_is_made_again_too():
    assert released(anchor("b"), task("link", gated=True))["link"] == DELETED


def test_tasks_follow_an_assistant_that_was_never_gated():
    labels = json.dumps({assistant.COMPONENT: assistant.NAME, assistant.INSTANCE: STATEFUL_SET}).encode()
    theirs = [pod(HELPER, Role.OTHER, node="c", labels=labels)]

    outcomes = released(anchor("b"), theirs, task("link", gated=True), task("lint", pinned="b"))

    assert outcomes == {"anchor": DELETED, "link": "c", "lint": DELETED}


@pytest.mark.parametrize("bound", ["a", ""])
def test_an_assistant_on_a_node_that_its_run_was_leaving_is_made_again(bound):
    outcomes = released(taken_over(node=bound, pinned="a"), task("link", gated=True), cordoned="a")

    assert outcomes == {HELPER: DELETED, "link": DELETED}


def test_a_run_that_is_together_is_left_alone():
    assert released(taken_over(node="a", pinned="a"), task("clone", node="a"), task("lint", pinned="a")) == {}


@pytest.mark.parametrize("access", [Access.MANY, Access.ONE_NODE])
@pytest.mark.parametrize("follows", [True, False])
def test_a_run_stays_with_its_host_path_though_it_must_wait_there(access, follows):
    wrote = task("clone", follows=follows, node="b", phase=Phase.SUCCEEDED)
    other = task("other", follows=False, run="another", node="c")
    waits = taken_over(gated=True) if follows else task("link", follows=False, gated=True)

    assert list(released(wrote, other, waits, cordoned="b", access=access, is_folder=True).values()) == ["b"]


def test_without_an_assistant_pods_that_share_a_claim_get_one_node():
    outcomes = released(task("left", follows=False, gated=True), task("right", follows=False, gated=True))

    assert outcomes["left"] == outcomes["right"] != LEFT


@pytest.mark.parametrize(
    ("memory", "state", "outcome"),
    [
        ("1Gi", {"gated": True}, "a"),
        ("10Gi", {"gated": True}, "clear a"),
        ("1Gi", {"gated": True, "other_gates": True}, "clear a"),
        ("10Gi", {"pinned": "a", "refused": "Insufficient memory", "preempts": False}, "clear"),
        ("10Gi", {"pinned": "a", "refused": "Insufficient memory", "priority": 5}, None),
    ],
)
def test_a_nomination_stays_only_with_a_pod_that_can_start_or_is_preempting(memory, state, outcome):
    running = task("clone", "10Gi", follows=False, node="a")

    assert released(running, task("link", memory, False, nominated="a", **state)).get("link") == outcome


def test_anchors_go_before_the_gates_and_holds_after_them():
    hold = [replace(pod("hold", Role.HOLD, claims=()), held_node="b")]

    assert list(released(hold, task("link", follows=False, gated=True), anchor("b"))) == ["anchor", "link", "hold"]
