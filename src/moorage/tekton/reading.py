"""Turns manifests into typed values, and anything wrong with them into an error that points at the field."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec

from moorage.model.errors import Manifest, ObjectError
from moorage.tekton import fields
from moorage.tekton.convert import Path, as_spelled, is_v1beta1, to_v1

T = TypeVar("T")

INVALID = "PipelineValidationFailed"
MAX_REPAIRS = 50

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]")
_EXPECTED = re.compile(r"Expected `(\w+)[^`]*`, got `(\w+)`")
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_SHAPES = {
    "array": "a list", "object": "a map", "str": "a string", "int": "a whole number", "float": "a number",
    "bool": "true or false", "null": "empty",
}  # fmt: skip


class FieldError(ValueError):
    """Raised while a part is being read, about a field below it."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(problem)
        self.path = path


class Refusal(ObjectError):
    """Tekton or the API server would refuse this. `reason` is what Tekton would put in the run's condition."""

    def __init__(self, obj: Manifest, path: Path, problem: str, reason: str = INVALID) -> None:
        super().__init__(obj, as_spelled(obj, path), problem)
        self.reason = reason


class Origin(NamedTuple):
    """A place in one of the caller's manifests, by its path in v1."""

    obj: Manifest
    path: Path = ()

    def at(self, *path: str | int) -> "Origin":
        return Origin(self.obj, self.path + path)


class Findings:
    """What is wrong or cannot be known. When strict, what is wrong is raised; else the caller carries on without it."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.unknown: list[str] = []

    def refuse(self, origin: Origin, problem: str, reason: str = INVALID) -> None:
        refusal = Refusal(origin.obj, origin.path, problem, reason)
        if self.strict:
            raise refusal
        self.unknown.append(str(refusal))

    def take(self) -> tuple[str, ...]:
        """What has been found unknown since the last call."""
        if not self.unknown:
            return ()
        found, self.unknown = self.unknown, []
        return tuple(dict.fromkeys(found))

    def read(self, obj: Manifest, kind: type[T], origin: Origin | None = None) -> T:
        """`kind` must be readable from an empty map, which is what is left when nothing can be saved."""
        current, origin = to_v1(obj) if is_v1beta1(obj) else obj, origin or Origin(obj)
        read = self.read_part(current, kind, origin)
        # A cluster has checked its own objects, and may run a later Tekton that has more fields.
        if self.strict and kind.__name__ in fields.KINDS:
            self._refuse_stray_field(current.get("spec"), kind.__name__, origin.at("spec"))
        return read

    def _refuse_stray_field(self, spec: Any, kind: str, origin: Origin) -> None:
        try:
            msgspec.convert(spec or {}, fields.closed(kind))
        except msgspec.ValidationError as error:
            message, path, _ = _split(error, spec)
            if not (stray := _UNKNOWN.fullmatch(message)):
                return self.refuse(origin.at(*path), _explain(error, spec, origin)[1])
            name, where = stray[1], dotted(as_spelled(origin.obj, origin.path + path))
            remedy = suggest(name, fields.allowed(kind, path), "Remove it.")
            if name in fields.RENAMED and not is_v1beta1(origin.obj):
                remedy = f"In tekton.dev/v1 it is {fields.RENAMED[name]}."
            self.refuse(origin.at(*path, name), f"Tekton has no field {name} in {where}. {remedy}")

    def read_part(self, part: Any, kind: type[T], origin: Origin, quoting: bool = False) -> T:
        """With `quoting`, a number or a boolean is taken as text where text belongs."""
        try:
            msgspec.json.encode(part)
        except (TypeError, ValueError, RecursionError):
            self.refuse(origin, "it has a key or a value that JSON cannot hold. Put that in quotes.")
            return msgspec.convert({}, kind)
        try:
            return msgspec.convert(part, kind)
        except msgspec.ValidationError:
            part = _without_nulls(part)
        for _ in range(MAX_REPAIRS):
            try:
                return msgspec.convert(part, kind)
            except msgspec.ValidationError as error:
                path, problem = _explain(error, part, origin)
                wants_text = str(error).startswith("Expected `str")
            if quoting and wants_text and isinstance(_follow(part, path), int | float):
                _follow(part, path[:-1])[path[-1]] = msgspec.json.encode(_follow(part, path)).decode()
                continue
            self.refuse(origin.at(*path), problem)
            if not path:
                break
            del _follow(part, path[:-1])[path[-1]]
        return msgspec.convert({}, kind)


def _without_nulls(value: Any) -> Any:
    """The API server drops a null field as if it were not written."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _follow(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def _split(error: msgspec.ValidationError, part: Any) -> tuple[str, Path, bool]:
    """The message, the path, and whether it is about a key of the map there."""
    message, found, where = str(error).rpartition(" - at `")
    if not found:
        message, where = where, ""
    path: Path = ()
    for name, index in _STEP.findall(where):
        if name or index:
            path += (name or int(index),)
        else:
            # msgspec does not say which value of a map it means. Only maps of strings have typed values.
            path += (next(key for key, item in _follow(part, path).items() if not isinstance(item, str)),)
    return message, path, where.startswith("key")


def _explain(error: msgspec.ValidationError, part: Any, origin: Origin) -> tuple[Path, str]:
    message, path, about_key = _split(error, part)
    if isinstance(cause := error.__cause__, FieldError):
        return path + cause.path, str(cause)
    field = dotted(as_spelled(origin.obj, origin.path + path)) or "it"
    if about_key:
        return path, f"{field} has a key that is not a string. Put it in quotes."
    if missing := _MISSING.match(message):
        return path, f"{field} has no {missing[1]}. Add one."
    if expected := _EXPECTED.match(message):
        wanted, got = (_SHAPES.get(shape, f"a {shape}") for shape in expected.groups())
        quote = expected[1] == "str" and expected[2] not in ("array", "object", "null")
        return path, f"{field} is {got}, not {wanted}. {'Put it in quotes' if quote else f'Write {wanted}'}."
    return path, f"{field} cannot be read: {message}. Correct it."


def dotted(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def suggest(name: str, names: Iterable[str], otherwise: str) -> str:
    """A remedy for a name that is not among `names`."""
    from difflib import get_close_matches

    close = get_close_matches(name[:100], list(names), 1)
    return f"Did you mean {close[0]}?" if close else otherwise
