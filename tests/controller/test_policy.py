"""What the Lease says of the default mode and the namespace selector."""

import math

import pytest

from moorage.cli.values import label_selector
from moorage.controller import policy
from moorage.model.selectors import Requirement, Selector
from moorage.model.tasks import Mode
from moorage.placement.settings import Settings

POLICY, SINCE = "moorage.dev/policy", "moorage.dev/policy-since"
EARLIER, LATER = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
EARLIER_SECONDS, LATER_SECONDS = 1767225600, 1767312000

# The flags, and what version 0.1.0 writes for them.
OLD = [
    ("workspaces", "", "workspaces in all namespaces"),
    ("pipelineruns", "", "pipelineruns in all namespaces"),
    ("isolate-pipelinerun", "", "isolate-pipelinerun in all namespaces"),
    ("disabled", "", "disabled in all namespaces"),
    ("workspaces", "team=ci", "workspaces in team=ci"),
    ("workspaces", "team == cd", "workspaces in team=cd"),
    ("workspaces", "team!=ci", "workspaces in team!=ci"),
    ("workspaces", "team=", "workspaces in team="),
    ("workspaces", "team!=", "workspaces in team!="),
    ("workspaces", "example.com/ci", "workspaces in example.com/ci Exists"),
    ("workspaces", "!team", "workspaces in team DoesNotExist"),
    ("workspaces", "team in (a)", "workspaces in team=a"),
    ("workspaces", "team notin (a)", "workspaces in team!=a"),
    ("workspaces", "team in (b,a)", "workspaces in team In (a, b)"),
    ("workspaces", "team in (a,a)", "workspaces in team In (a, a)"),
    ("workspaces", "team notin (node, any)", "workspaces in team NotIn (any, node)"),
    ("pipelineruns", "z=1,a!=2,a,!m,z=1", "pipelineruns in a Exists, a!=2, m DoesNotExist, z=1"),
]


def settings(mode="workspaces", selector=""):
    return Settings(mode=Mode(mode), namespaces=label_selector("--namespace-selector", selector))


@pytest.fixture
def reworded(monkeypatch):
    for kind in (Selector, Requirement):
        monkeypatch.setattr(kind, "__str__", lambda self: "other words")


def test_policy_is_stored_as_data_beside_other_annotations(reworded):
    notes = policy.annotate({"other": "kept"}, settings("pipelineruns", "team in (b,a),!old"), LATER_SECONDS)

    assert notes == {
        "other": "kept",
        POLICY: '{"mode":"pipelineruns","namespaces":[{"key":"old","operator":"DoesNotExist","values":[]},'
        '{"key":"team","operator":"In","values":["a","b"]}]}',
        SINCE: LATER,
    }


@pytest.mark.parametrize(("mode", "selector", "text"), OLD)
def test_old_form_is_left_as_it_is_so_that_either_release_can_lead_next(reworded, mode, selector, text):
    notes = policy.annotate({POLICY: text, SINCE: EARLIER}, settings(mode, selector), LATER_SECONDS)

    assert notes == {POLICY: text, SINCE: EARLIER}
    assert policy.default_mode(notes) == mode


@pytest.mark.parametrize(("mode", "selector", "text"), OLD)
def test_date_moves_when_the_policy_changes_and_only_then(mode, selector, text):
    new_form = policy.annotate({}, settings(mode, selector), EARLIER_SECONDS)
    assert policy.default_mode(new_form) == mode

    for stored in (new_form, {POLICY: text, SINCE: EARLIER}):
        for next_mode, next_selector, next_text in OLD:
            notes = policy.annotate(stored, settings(next_mode, next_selector), LATER_SECONDS)
            assert policy.since(notes) == (EARLIER_SECONDS if next_text == text else LATER_SECONDS)


@pytest.mark.parametrize("stored", ["", "[]", "{", '{"mode": []}', "7"])
def test_unreadable_policy_counts_as_a_change(stored):
    notes = {POLICY: stored, SINCE: EARLIER}

    assert policy.default_mode(notes) is None
    assert policy.annotate(notes, settings(), LATER_SECONDS)[SINCE] == LATER


def test_unreadable_date_is_replaced():
    notes = {POLICY: "workspaces in all namespaces", SINCE: "yesterday"}

    assert policy.annotate(notes, settings(), LATER_SECONDS)[SINCE] == LATER


def taking_over(mode="workspaces"):
    return Settings(mode=Mode(mode), take_over=True)


@pytest.mark.parametrize("stored", ["pipelineruns in all namespaces", '{"mode":"pipelineruns","namespaces":[]}'])
def test_runs_in_flight_at_an_upgrade_under_take_over_began_under_other_settings(stored):
    # Earlier releases kept the claims of every run that had an assistant.
    notes, flags = {POLICY: stored, SINCE: EARLIER}, taking_over("pipelineruns")
    assert policy.in_force(notes, flags, Mode.WORKSPACES).since == math.inf

    notes = policy.annotate(notes, flags, LATER_SECONDS, Mode.WORKSPACES)

    assert policy.in_force(notes, flags, Mode.WORKSPACES).since == LATER_SECONDS


@pytest.mark.parametrize(
    ("flags", "assistant", "expected"),
    [
        (taking_over(), Mode.DISABLED, Mode.ISOLATE),
        (settings(), Mode.DISABLED, Mode.ISOLATE),
        (taking_over(), Mode.PIPELINERUNS, Mode.PIPELINERUNS),
        (taking_over(), Mode.WORKSPACES, Mode.WORKSPACES),
        (taking_over("pipelineruns"), Mode.DISABLED, Mode.PIPELINERUNS),
    ],
    ids=["turned-off", "and-take-over-dropped", "other-mode", "back-to-workspaces", "own-flag-changed"],
)
def test_mode_that_was_tektons_stays_until_somebody_chooses_another(flags, assistant, expected):
    notes = policy.annotate({}, taking_over(), EARLIER_SECONDS, Mode.ISOLATE)

    notes = policy.annotate(notes, flags, LATER_SECONDS, assistant)

    assert policy.default_mode(notes) is expected
    assert (policy.in_force(notes, flags, assistant).followed or flags.mode) is expected
    assert policy.annotate(notes, flags, LATER_SECONDS + 1, assistant) == notes


def test_removing_the_annotation_gives_up_the_mode_that_was_tektons():
    notes = policy.annotate({}, taking_over(), EARLIER_SECONDS, Mode.ISOLATE)
    del notes["moorage.dev/followed-mode"]

    assert policy.default_mode(policy.annotate(notes, taking_over(), LATER_SECONDS)) is Mode.WORKSPACES
