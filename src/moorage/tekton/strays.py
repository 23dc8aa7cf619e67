"""Drops the fields that Tekton does not know, as a program does that decodes an object and sends it on.

Tekton's webhook refuses such a field, but Pipelines-as-Code and the resolvers never let it get there.
"""

from collections.abc import Iterator
from typing import Any

from moorage.model.errors import Manifest
from moorage.model.schema.checker import Path, follow
from moorage.tekton import fields
from moorage.tekton.convert import as_spelled, is_v1beta1, to_v1


def stray_fields(obj: Manifest) -> list[Path]:
    """As the object spells them."""
    if obj["kind"] not in fields.KINDS:
        return []
    current = to_v1(obj) if is_v1beta1(obj) else obj
    paths = ((path, as_spelled(obj, path)) for path in _strays(current.get("spec"), obj["kind"], ("spec",)))
    return [spelled for path, spelled in paths if spelled[-1] == path[-1]]


def without(obj: Manifest, paths: list[Path]) -> Manifest:
    # With no version it is copied and not converted.
    copy = to_v1(obj | {"apiVersion": ""}) | {"apiVersion": obj["apiVersion"]}
    for path in paths:
        del follow(copy, path[:-1])[path[-1]]
    return copy


def _strays(value: Any, part: str, path: Path) -> Iterator[Path]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strays(item, part, (*path, index))
    elif isinstance(value, dict):
        known = fields.parts_of(part)
        for name, inner in value.items():
            if name not in known:
                yield (*path, name)
            elif known[name]:
                yield from _strays(inner, known[name], (*path, name))
