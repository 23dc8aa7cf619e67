"""The one reader of YAML and JSON text: builds the values that Kubernetes and Tekton would, within the limits.

libyaml only scans: its events are put together here with no recursion, so depth and aliases are checked as they come.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from moorage.model.schema.limits import (
    MAX_ALIASED_BYTES,
    MAX_DEPTH,
    MAX_OBJECT_BYTES,
    MAX_OBJECTS,
    MAX_VALUES,
    MIB,
    Allowance,
)
from moorage.model.schema.scalars import as_key, resolve, resolve_tagged

MERGE = "<<"
TOO_DEEP = f"maps and lists are nested more than {MAX_DEPTH} deep. Flatten them."
_NO_KEY: Any = object()
_MERGE_KEY: Any = object()


def events(text: "bytes | _Feed") -> Callable[[], Any]:
    """Gives the next event at each call, and then None."""
    loader: Any = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    return loader(text).get_event  # type: ignore[no-any-return]


class Refused(ValueError):
    """The message has the cause and the remedy."""


class Final(Refused):
    """The rest of the text is not to be read either, as when it is beyond a limit."""


class _Feed:
    """Gives the parser its text in pieces, and can so stop it in the middle of a value."""

    def __init__(self, text: bytes, pace: Callable[[], None]) -> None:
        self._text = text
        self._pace = pace
        self.position = self.object_start = 0

    def read(self, size: int) -> bytes:
        self._pace()
        if self.position - self.object_start > MAX_OBJECT_BYTES:
            raise Final(f"the object is larger than {MAX_OBJECT_BYTES // MIB} MiB. Split it up.")
        self.position += size
        return self._text[self.position - size : self.position]


@dataclass(slots=True)
class _Anchor:
    value: Any
    values: int
    size: int
    depth: int


class Builder:
    def __init__(self, text: bytes, allowance: Allowance, pace: Callable[[], None] = lambda: None) -> None:
        """`pace` is called before each piece of the text, and may raise."""
        self._text = text
        self.start = 1
        """The line where the present document starts."""
        self._allowance = allowance
        self._anchors: dict[str, _Anchor] = {}
        self._anchored: dict[int, _Anchor] = {}
        self._feed = _Feed(text, pace)
        self._open: list[tuple[Any, Any, Any, int, int]] = []
        """Each unfinished map or list, its key in its parent, its first event, and two counters as they were then."""
        self._merged: dict[int, set[str]] = {}
        """By depth, the keys of an unfinished map that only a merge has set."""
        self._repeats: dict[int, Any] = {}
        """By depth, the event of the last key that its map already had."""
        self.event: Any = None
        """After an error, the event that it is about, or else the last one before it."""

    def subject(self) -> dict[str, Any] | None:
        """The object that was being read, as far as it got."""
        started = [value for value, *_ in self._open[:3] if type(value) is dict and type(value.get("kind")) is str]
        return started[-1] if started else None

    def on_braces(self, text: str, key: Any) -> None:
        """Is shown each value with `{{` in it that is not a block of text, and may refuse it."""

    def on_repeat(self, key: str, event: Any, *, at_top: bool) -> None:
        """Is shown each key that a map gives again with another value, and may refuse it. Else the later counts."""

    def documents(self) -> Iterator[Any]:
        """Raises YAMLError or ValueError. What an alias repeats is shared, so it must not be changed.

        One loop with its state in locals, because a large cluster's nodes are millions of events.
        """
        next_event, open_ = events(self._feed), self._open
        scalar_event, has_template = yaml.ScalarEvent, b"{{" in self._text
        known: dict[str, Any] = {MERGE: MERGE}
        parent: Any = None
        key = _NO_KEY
        count = ceiling = 0
        event: Any = None
        try:
            while (event := next_event()) is not None:
                kind = type(event)
                if kind is scalar_event:
                    count += 1
                    value = text = event.value
                    if event.tag:
                        value = resolve_tagged(event.tag, text)
                    elif not event.style:
                        value = known[text] if text in known else known.setdefault(text, resolve(text))
                        if value is MERGE and key is _NO_KEY and type(parent) is dict:
                            key = _MERGE_KEY
                            continue
                    if has_template and "{{" in text and event.style not in ("|", ">"):
                        self.on_braces(text, open_[-1][1] if key is _NO_KEY and open_ else key)
                    if event.anchor:
                        self._anchors[event.anchor] = _Anchor(value, 1, len(text), 0)
                elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                    parent = {} if kind is yaml.MappingStartEvent else []
                    open_.append((parent, key, event, count, self._allowance.aliased))
                    key = _NO_KEY
                    count += 1
                    if len(open_) > MAX_DEPTH:
                        raise Final(TOO_DEEP)
                    continue
                elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                    value, key, event = self._close(event, count)
                    parent = open_[-1][0] if open_ else None
                    if type(parent) is list and (len(open_) == 1 or (len(open_) == 2 and open_[1][1] == "items")):
                        ceiling = self._next_object(count)
                elif kind is yaml.AliasEvent:
                    anchor = self._expand(event.anchor)
                    value, count = anchor.value, count + anchor.values
                else:
                    if kind is yaml.DocumentStartEvent:
                        self._anchors.clear()
                        ceiling, self.start = self._next_object(count), event.start_mark.line + 1
                    continue

                if count > ceiling:
                    raise Final(f"the object has more than {MAX_VALUES:,} values, aliases expanded. Split it up.")
                if parent is None:
                    yield value
                elif type(parent) is list:
                    parent.append(value)
                elif key is _NO_KEY:
                    key = value if type(value) is str else as_key(value)
                    if key in parent:
                        self._repeats[len(open_)] = event
                else:
                    if key in parent or key is _MERGE_KEY:
                        self._set_again(parent, key, value)
                    else:
                        parent[key] = value
                    key = _NO_KEY
        finally:
            self.event = self.event or event

    def _close(self, end: Any, count: int) -> tuple[Any, Any, Any]:
        if self._merged:
            self._merged.pop(len(self._open), None)
        value, key, start, count_before, aliased_before = self._open.pop()
        if start.anchor:
            size = end.end_mark.index - start.start_mark.index + aliased_before - self._allowance.aliased
            anchor = _Anchor(value, count - count_before, size, self._depth_of(value))
            self._anchors[start.anchor] = self._anchored[id(value)] = anchor
        return value, key, start

    def _depth_of(self, value: Any) -> int:
        """What is under an anchor is walked once, however many anchors are around it."""
        if anchor := self._anchored.get(id(value)):
            return anchor.depth
        inner = value.values() if type(value) is dict else value
        return 1 + max((self._depth_of(child) for child in inner if type(child) in (dict, list)), default=0)

    def _expand(self, name: str) -> _Anchor:
        anchor = self._anchors.get(name)
        if anchor is None:
            raise Refused(
                f"*{name} refers to no anchor that ends before it in this document. "
                f"Define &{name} first or, if this is text, put it in quotes."
            )
        self._allowance.aliased -= anchor.size
        if self._allowance.aliased < 0:
            raise Final(f"aliases stand for more than {MAX_ALIASED_BYTES // MIB} MiB of text. Use fewer of them.")
        if len(self._open) + anchor.depth > MAX_DEPTH:
            raise Final(TOO_DEEP)
        return anchor

    def _next_object(self, count: int) -> int:
        """The count of values at which the next object is too large."""
        self._feed.object_start = self._feed.position
        self._allowance.objects -= 1
        if self._allowance.objects < 0:
            raise Final(f"the input has more than {MAX_OBJECTS:,} objects. Give less at a time.")
        return count + MAX_VALUES

    def _set_again(self, parent: dict[str, Any], key: Any, value: Any) -> None:
        """As in kubectl, and unlike in the YAML standard, a merge overrides the keys that stand before it."""
        merged = self._merged.setdefault(len(self._open), set())
        if key is _MERGE_KEY:
            for other in reversed(value) if type(value) is list else [value]:
                if type(other) is not dict:
                    raise Refused("<< merges something that is not a map. Give it a map, or a list of maps.")
                merged.update(other)
                parent.update(other)
        elif key in merged or parent[key] == value:
            merged.discard(key)
            parent[key] = value
        else:
            self.on_repeat(key, self._repeats[len(self._open)], at_top=len(self._open) == 1)
            parent[key] = value
