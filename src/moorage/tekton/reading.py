"""Turns manifests into typed values, and anything wrong with them into an error that points at the field."""

import re
from typing import Any, NamedTuple, TypeVar

import msgspec

from moorage.model.errors import Manifest, ObjectError
from moorage.model.schema.checker import Path, dotted, explain, follow, locate, without_nulls
from moorage.model.schema.spelling import suggest
from moorage.tekton import fields
from moorage.tekton.convert import as_spelled, is_v1beta1, to_v1

T = TypeVar("T")

INVALID = "PipelineValidationFailed"
MAX_REPAIRS = 50

_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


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

    def spell(self, path: Path) -> str:
        """A field below this place, as its user wrote it."""
        return dotted(as_spelled(self.obj, self.path + path))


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
            message, path, _ = locate(error, spec)
            if not (stray := _UNKNOWN.fullmatch(message)):
                return self.refuse(origin.at(*path), str(explain(error, spec, fields.closed(kind), origin.spell)))
            name, where = stray[1], origin.spell(path)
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
            part = without_nulls(part)
        for _ in range(MAX_REPAIRS):
            try:
                return msgspec.convert(part, kind)
            except msgspec.ValidationError as error:
                fault = explain(error, part, kind, origin.spell)
                path, problem = fault.path, str(fault)
                wants_text = str(error).startswith("Expected `str")
            if quoting and wants_text and isinstance(follow(part, path), int | float):
                follow(part, path[:-1])[path[-1]] = msgspec.json.encode(follow(part, path)).decode()
                continue
            self.refuse(origin.at(*path), problem)
            if not path:
                break
            del follow(part, path[:-1])[path[-1]]
        return msgspec.convert({}, kind)
