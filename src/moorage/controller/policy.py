"""What the Lease says of the settings that decide a run's mode, and since when they have been in force.

A run that began under other settings keeps its claims, and a mode that was Tekton's outlasts Tekton's flag. So this is
a stored format.
"""

import json
import math
from collections.abc import Mapping

from moorage.model import names
from moorage.model.selectors import Requirement
from moorage.model.tasks import Mode
from moorage.model.times import format_time, parse_time
from moorage.placement.settings import Policy, Settings


def in_force(notes: Mapping[str, str], settings: Settings, assistant: Mode) -> Policy:
    """`assistant` is Tekton's flag. A policy that the Lease does not have yet covers no run's start."""
    followed: Mode | None
    if settings.take_over and assistant is not Mode.DISABLED:
        followed = assistant if assistant.whole_run else None
    else:
        # Whoever changes --coschedule has chosen a mode.
        followed = _mode(notes.get(names.FOLLOWED_MODE)) if _flag_mode(notes) is settings.mode else None
    stored, data = notes.get(names.POLICY, ""), _data(settings, followed)
    is_stored = _parse(stored) == data or (stored == _old_text(settings) and data.keys() == {"mode", "namespaces"})
    return Policy(followed, (is_stored and since(notes)) or math.inf)


def annotate(notes: dict[str, str], settings: Settings, now: float, assistant: Mode = Mode.DISABLED) -> dict[str, str]:
    """The Lease's annotations for a leader with these settings.

    A policy that still holds keeps its form, even the old one. During an upgrade a replica of the old release may lead
    again, and it would take any other form for a change.
    """
    policy = in_force(notes, settings, assistant)
    notes = {key: value for key, value in notes.items() if key != names.FOLLOWED_MODE}
    if policy.followed:
        notes[names.FOLLOWED_MODE] = policy.followed.value
    if policy.since == math.inf:
        notes[names.POLICY] = json.dumps(_data(settings, policy.followed), separators=(",", ":"))
        notes[names.POLICY_SINCE] = format_time(now)
    return notes


def since(notes: Mapping[str, str]) -> float:
    """0 where the Lease does not say."""
    try:
        return parse_time(notes.get(names.POLICY_SINCE))
    except ValueError:
        return 0


def default_mode(notes: Mapping[str, str]) -> Mode | None:
    return _mode(notes.get(names.FOLLOWED_MODE)) or _flag_mode(notes)


def namespaces(notes: Mapping[str, str]) -> dict[str, object] | None:
    """As a label selector. None where it selects all, or where the Lease does not say."""
    expressions = _parse(notes.get(names.POLICY, "")).get("namespaces")
    return {"matchExpressions": expressions} if expressions else None


def _flag_mode(notes: Mapping[str, str]) -> Mode | None:
    stored = notes.get(names.POLICY, "")
    return _mode(_parse(stored).get("mode") or stored.partition(" ")[0])


def _mode(name: object) -> Mode | None:
    return next((mode for mode in Mode if mode.value == name), None)


def _data(settings: Settings, followed: Mode | None) -> dict[str, object]:
    """The selector has the form of a label selector's `matchExpressions`."""
    expressions = [{"key": r.key, "operator": r.operator, "values": list(r.values)} for r in _requirements(settings)]
    optional = {"takeOver": settings.take_over, "followed": followed}
    return {"mode": settings.mode.value, "namespaces": expressions} | {k: v for k, v in optional.items() if v}


def _parse(stored: str) -> dict[str, object]:
    try:
        data = json.loads(stored)
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}


def _requirements(settings: Settings) -> list[Requirement]:
    # A label selector has no "or", so there is one term.
    [term] = settings.namespaces.terms
    return sorted(term, key=lambda r: (r.key, r.operator, r.values))


def _old_text(settings: Settings) -> str:
    """As version 0.1.0 spelled it. Leases have this text, so it must never change."""
    selector = ", ".join(map(_old_requirement, _requirements(settings)))
    return f"{settings.mode.value} in {selector or 'all namespaces'}"


def _old_requirement(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if not values:
        return f"{key} {operator}"
    if len(values) == 1:
        return f"{key}={values[0]}" if operator == "In" else f"{key}!={values[0]}"
    return f"{key} {operator} ({', '.join(values)})"
