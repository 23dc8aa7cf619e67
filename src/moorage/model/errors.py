"""Errors that are shown to a person as one message, never as a traceback."""

from typing import Any

Manifest = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON decodes it."""


class MoorageError(Exception):
    """Something outside Moorage is wrong. The message names the cause and the remedy."""

    exit_code = 1


class InputError(MoorageError):
    """What the user gave cannot be used."""

    exit_code = 2


class ObjectError(InputError):
    """A field of an object is wrong. Whoever read the object from a file can turn `path` into a line."""

    def __init__(self, obj: Manifest, path: tuple[str | int, ...], problem: str) -> None:
        super().__init__(f"{describe(obj)}: {problem}")
        self.obj = obj
        self.path = path
        self.problem = problem


def describe(obj: Manifest) -> str:
    """`Kind namespace/name`, as far as the object says."""
    meta = obj.get("metadata")
    meta = meta if isinstance(meta, dict) else {}
    name = meta.get("name") or meta.get("generateName") or "(unnamed)"
    namespace = meta.get("namespace")
    return f"{obj.get('kind', 'object')} {f'{namespace}/' if namespace else ''}{name}"
