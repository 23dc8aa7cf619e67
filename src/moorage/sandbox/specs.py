"""Reads the `spec` of the sandbox's own kinds, with errors that point at the field."""

import difflib
import math
import re
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from moorage.model.constraints import Taint
from moorage.model.errors import Manifest, ObjectError
from moorage.sandbox.workload import parse_seconds

S = TypeVar("S", bound=Struct)
Path = tuple[str | int, ...]
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


class Seconds(float):
    """A length of time, written as `2`, `1.5s` or `1m30s`."""


def read_spec(obj: Manifest, shape: type[S]) -> S:
    try:
        return msgspec.convert(obj.get("spec") or {}, shape, dec_hook=_seconds)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
        path: Path = ("spec", *field_path(where.rstrip("`")))
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            raise ObjectError(obj, (*path, unknown[1]), f"there is no field {unknown[1]}. See docs/try.md.") from None
        problem = problem.replace("`", "").replace("Object missing required field", "it lacks the field")
        raise ObjectError(obj, path, f"{problem[0].lower()}{problem[1:]}. See docs/try.md.") from None


def field_path(text: str) -> Path:
    """`spec.pools[0].name` as its parts."""
    return tuple(int(part) if part.isdecimal() else part for part in re.findall(r"[^.\[\]]+", text))


def _seconds(_: type, value: Any) -> Seconds:
    seconds = parse_seconds(value)
    if seconds is None or seconds == math.inf:
        raise ValueError(f"{value!r} is not a length of time such as 2s or 1m30s")
    return Seconds(seconds)


def check_choice(obj: Manifest, path: Path, noun: str, value: str, choices: list[str] | tuple[str, ...]) -> None:
    if value not in choices:
        near = difflib.get_close_matches(value, choices, 1)
        remedy = f"Did you mean {near[0]}?" if near else f"Choose among {', '.join(choices[:12]) or 'none'}."
        raise ObjectError(obj, path, f"there is no {noun} {value}. {remedy}")


def check_taint(obj: Manifest, path: Path, taint: Taint) -> None:
    check_choice(obj, (*path, "effect"), "effect", taint.effect, EFFECTS)
