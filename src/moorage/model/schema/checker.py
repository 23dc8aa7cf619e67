"""The one checker. msgspec compares a value with its type, and this turns its complaint into a field and a remedy."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from moorage.model.schema.spelling import meant

Path = tuple[str | int, ...]

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]")
_EXPECTED = re.compile(r"Expected `(\w+)[^`]*`, got `(\w+)`")
_MISSING = re.compile(r"Object missing required field `(\w+)`")
_SHAPES = {
    "array": "a list", "object": "a map", "str": "a string", "int": "a whole number", "float": "a number",
    "bool": "true or false", "null": "empty",
}  # fmt: skip
_REMEDIES = {
    "array": "Write a list, with `- ` before each entry.",
    "object": "Write a map, as indented `key: value` lines.",
    "int": "Write a whole number, with no quotes.",
    "bool": "Write true or false, with no quotes.",
}


class FieldError(ValueError):
    """A field below the part that is being read is wrong. The message has the remedy."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(problem)
        self.path = path


def dotted(path: Path) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def check(value: Any, kind: type) -> None:
    """Raises a FieldError for the first field that is misspelt, or that does not suit its type."""
    known = _known_part(value, _outline(kind), ())
    try:
        msgspec.convert(known, kind)
    except msgspec.ValidationError as error:
        raise explain(error, known, kind) from None


def explain(
    error: msgspec.ValidationError, value: Any, kind: type, spell: Callable[[Path], str] = dotted
) -> FieldError:
    """Why `value` could not be converted to `kind`. `spell` names a field as its user wrote it."""
    message, path, about_key = locate(error, value)
    if isinstance(cause := error.__cause__, FieldError):
        return FieldError(path + cause.path, str(cause))
    if about_key:
        problem = "has a key that is not a string. Put it in quotes."
    elif missing := _MISSING.match(message):
        problem = f"has no {missing[1]}. Add one."
    elif expected := _EXPECTED.match(message):
        problem = _mismatch(*expected.groups())
    elif message.endswith("of length >= 1"):
        problem = "is empty. Fill it in."
    elif isinstance(words := _type_at(kind, path), inspect.LiteralType):
        problem = f"is not known. Write one of {', '.join(str(word) for word in words.values if word)}."
    else:
        problem = f"cannot be read: {message}. Correct it."
    return FieldError(path, f"{spell(path) or 'it'} {problem}")


def locate(error: msgspec.ValidationError, value: Any) -> tuple[str, Path, bool]:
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
            path += (next(key for key, item in follow(value, path).items() if not isinstance(item, str)),)
    return message, path, where.startswith("key")


def follow(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def without_nulls(value: Any) -> Any:
    """The API server drops a null field as if it were not written."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def _mismatch(wanted: str, got: str) -> str:
    for_text = "Write a single value." if got in ("array", "object", "null") else "Put it in quotes."
    remedy = _REMEDIES.get(wanted, for_text)
    return f"is {_SHAPES.get(got, f'a {got}')}, not {_SHAPES.get(wanted, f'a {wanted}')}. {remedy}"


@cache
def _outline(kind: type) -> inspect.Type:
    return inspect.type_info(kind)


def _unless_optional(outline: inspect.Type) -> inspect.Type:
    return outline.types[0] if isinstance(outline, inspect.UnionType) else outline


def _type_at(kind: type, path: Path) -> inspect.Type | None:
    outline: inspect.Type | None = _outline(kind)
    for key in path:
        if isinstance(outline, inspect.ListType):
            outline = outline.item_type
        elif isinstance(outline, inspect.StructType):
            outline = _fields(outline.cls).get(str(key))
    return outline


@cache
def _fields(kind: type) -> dict[str, inspect.Type]:
    """By their names in a manifest."""
    outline = _outline(kind)
    assert isinstance(outline, inspect.StructType)
    return {field.encode_name: _unless_optional(field.type) for field in outline.fields}


def _known_part(value: Any, outline: inspect.Type, path: Path) -> Any:
    """The value without its nulls, and without the fields that its type does not list, which can be most of it.

    Types list only the fields that are read, so another field is wrong only if it is nearly one of those.
    """
    if isinstance(outline, inspect.ListType) and isinstance(value, list):
        return [_known_part(item, outline.item_type, (*path, i)) for i, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    given = {key: item for key, item in value.items() if item is not None}
    if not isinstance(outline, inspect.StructType):
        return given
    fields = _fields(outline.cls)
    for key in value:
        if key not in fields and (field := meant(key, tuple(fields), 0.9)):
            raise FieldError((*path, key), f"there is no field {dotted((*path, key))}. Write {field}.")
    return {key: _known_part(item, fields[key], (*path, key)) for key, item in given.items() if key in fields}
