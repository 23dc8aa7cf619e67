"""The documents of a user's file, with a line and a remedy for each fault."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from moorage.model.schema.limits import MAX_ERRORS, Allowance
from moorage.model.schema.scalars import ScalarError
from moorage.model.schema.values import TOO_DEEP, Builder, Final, Refused
from moorage.offline.files import helm
from moorage.offline.files.errors import FileError
from moorage.offline.files.source import Source
from moorage.offline.files.syntax import explain

_SEPARATOR = re.compile(rb"^---(?:\s|$)", re.MULTILINE)


class Value(NamedTuple):
    """One YAML document. What an alias repeats is shared, so it must not be changed."""

    line: int
    value: Any
    warnings: tuple[str, ...]


class Parsed(NamedTuple):
    documents: list[Value]
    errors: list[FileError]


def parse(source: Source, allowance: Allowance) -> Parsed:
    """After an error it goes on at the next document, unless the error is one of the whole file."""
    parsed, rest = Parsed([], []), source
    while rest.text and len(parsed.errors) < MAX_ERRORS:
        builder = _FileBuilder(rest, allowance)
        try:
            with _no_collection():
                for value in builder.documents():
                    parsed.documents.append(Value(builder.start, value, tuple(builder.warnings)))
                    builder.warnings.clear()
            break
        except yaml.YAMLError as error:
            line, problem = explain(rest, error, builder.event)
            final = isinstance(error, yaml.reader.ReaderError) or problem == TOO_DEEP
        except (ScalarError, Refused) as error:
            line, problem = builder.event.start_mark.line + 1 if builder.event else 1, str(error)
            final = isinstance(error, Final)
        template = helm.blame(rest, line)
        parsed.errors.append(FileError(source.name, *(template or (line, problem)), builder.subject()))
        if final or template:
            break
        rest = _from_next_document(source, max(line, builder.start + 1))
    return parsed


def _from_next_document(source: Source, line: int) -> Source:
    """From the first `---` on or after that line. Blank lines go before it, so that lines keep their numbers."""
    offset = len(source.text) - len(source.text.split(b"\n", line - 1)[-1])
    found = _SEPARATOR.search(source.text, offset) if source.line_at(offset) == line else None
    text = b"\n" * (source.line_at(found.start()) - 1) + source.text[found.start() :] if found else b""
    return replace(source, text=text)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Nothing built here has a cycle, and looking for one takes a third of the time on a large file."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _FileBuilder(Builder):
    """Also looks for the slips that people make in files."""

    def __init__(self, source: Source, allowance: Allowance) -> None:
        super().__init__(source.text, allowance)
        self._name = source.name
        self.warnings: list[str] = []

    def on_braces(self, text: str, key: Any) -> None:
        if problem := helm.in_value(text, key):
            raise Final(problem)

    def on_repeat(self, key: str, event: Any, *, at_top: bool) -> None:
        if at_top and key in ("kind", "metadata", "spec"):
            # Two objects have run together, and the first would be lost whole.
            self.event = event
            raise Refused(f"the key {key!r} is given twice. Remove one or, between two objects, add a line `---`.")
        if len(self.warnings) < MAX_ERRORS:
            where = f"{self._name}:{event.start_mark.line + 1}"
            self.warnings.append(f"{where}: the key {key!r} is given twice. As in kubectl, the later counts.")
