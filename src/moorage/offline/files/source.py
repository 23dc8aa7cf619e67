"""Reads a file as UTF-8, within the limits."""

import codecs
import json
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from moorage.model.schema.limits import MAX_BYTES, MAX_ENTRIES, MIB, Allowance
from moorage.offline.files.errors import FileError

STANDARD_INPUT = "-"


@dataclass(frozen=True)
class Source:
    name: str
    text: bytes
    """UTF-8 with LF for every line end. Bytes take a quarter of the memory of a `str` that holds one emoji."""
    named: bool = True
    """False for a file that was found in a folder, which need not be meant for Kubernetes."""
    base: bool = False
    """Whether it is what a kustomization renders that another one builds on."""
    root: Path | None = None
    """Of the repository that it was given in. The paths in a text that has none lead nowhere."""

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """Of its absolute path."""
        return Path(os.path.normpath(Path(self.name).absolute())).parts

    def line_at(self, offset: int) -> int:
        return self.text.count(b"\n", 0, offset) + 1


def read_file(name: str, allowance: Allowance, *, named: bool = True) -> Source:
    try:
        if name == STANDARD_INPUT:
            return read_stream("<stdin>", sys.stdin.buffer, allowance)
        with Path(name).open("rb") as file:
            return read_stream(name, file, allowance, os.fstat(file.fileno()).st_size, named=named)
    except FileNotFoundError:
        raise FileError(name, 0, "no such file or folder. Check the path, or give - for standard input.") from None
    except OSError as error:
        raise FileError(name, 0, f"{error.strerror}. Give a file that you can read.") from None


def read_stream(name: str, file: IO[bytes], allowance: Allowance, known_size: int = 0, *, named: bool = True) -> Source:
    data = _within_limit(name, file, known_size, allowance)
    # Looking for one byte is many times as fast as counting or replacing, which matters at the size limit.
    line_feeds, returns, commas = (data.count(byte) if byte in data else 0 for byte in (b"\n", b"\r", b","))
    allowance.entries -= max(line_feeds, returns) + commas
    if allowance.entries < 0:
        raise FileError(name, 0, f"the input has more than {MAX_ENTRIES:,} lines and commas. Give less at a time.")
    return Source(name, _with_plain_line_ends(_as_utf8(name, data)), named)


def _within_limit(name: str, file: IO[bytes], known_size: int, allowance: Allowance) -> bytes:
    data = file.read(allowance.size + 1) if known_size <= allowance.size else b""
    allowance.size -= max(len(data), known_size)
    if allowance.size < 0:
        raise FileError(name, 0, f"the input is larger than {MAX_BYTES // MIB} MiB. Give less at a time.")
    return data


def _as_utf8(name: str, data: bytes) -> bytes:
    """The parser could read UTF-16 itself, but placeholders are filled in the text before it gets that."""
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        # The parser checks these bytes, and can name the line of a bad one.
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding).encode()
    except UnicodeError:
        raise FileError(name, 0, "the file is neither text in UTF-8 nor in UTF-16. Save it as UTF-8.") from None


def _with_plain_line_ends(text: bytes) -> bytes:
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if codecs.BOM_UTF8[:1] in text:
        # Files that were joined with `cat` keep their marks.
        text = text.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    return text
