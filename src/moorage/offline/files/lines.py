"""Finds the line of a field. Only errors need one, so the text is scanned again rather than every line kept."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from moorage.model.schema.values import MERGE, events
from moorage.offline.files.source import Source

FieldPath = tuple[str | int, ...]


class _Place(NamedTuple):
    line: int
    """Counted from 0 at the document's first line."""
    fields: dict[str, "_Place"]


def line_of(source: Source, document_line: int, path: FieldPath) -> int:
    """The line of the field, or of as much of its path as exists. An alias or a merge leads to its anchor."""
    next_event = events(source.text.split(b"\n", document_line - 1)[-1])
    try:
        while not isinstance(first := next_event(), yaml.NodeEvent):
            pass
        place = _Outline(next_event, path).read(first)
    except yaml.YAMLError:
        return document_line
    for step in map(str, path):
        if step not in place.fields:
            break
        place = place.fields[step]
    return document_line + place.line


class _Outline:
    """Reads a document that has passed the limits, and keeps only the fields that are named as a step of the path."""

    def __init__(self, next_event: Callable[[], Any], path: FieldPath) -> None:
        self._next = next_event
        self._steps = set(map(str, path))
        self._anchors: dict[str, _Place] = {}

    def read(self, event: Any, *, merged: bool = False) -> _Place:
        if isinstance(event, yaml.AliasEvent):
            return self._anchors[str(event.anchor)]
        place = _Place(event.start_mark.line, {})
        if isinstance(event, yaml.MappingStartEvent):
            for key in self._children():
                self.read(key)
                name = getattr(key, "value", "")
                value = self.read(self._next(), merged=name == MERGE)
                if name == MERGE:
                    place.fields.update(value.fields)
                elif name in self._steps:
                    place.fields[name] = _Place(key.start_mark.line, value.fields)
        elif isinstance(event, yaml.SequenceStartEvent):
            for position, item in enumerate(map(self.read, self._children())):
                if merged:
                    place.fields.update(item.fields | place.fields)
                elif str(position) in self._steps:
                    place.fields[str(position)] = item
        if event.anchor:
            self._anchors[event.anchor] = place
        return place

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            yield event
