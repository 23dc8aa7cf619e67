"""How every command writes its answer, as text for people or as data for scripts."""

import json
import os
import sys
from enum import StrEnum
from typing import Any

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    YAML = "yaml"


def printable(text: str) -> str:
    """The text with control and formatting characters spelled out, so that it cannot act on a terminal.

    Line breaks stay.
    """
    if text.isprintable():
        return text
    return "".join(c if c == "\n" or c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def print_text(text: str) -> None:
    """A character that the terminal's encoding lacks is spelled out."""
    encoding = sys.stdout.encoding or "utf-8"
    typer.echo(text.encode(encoding, "backslashreplace").decode(encoding), color=_wants_colour())


def print_data(data: object, form: Format) -> None:
    """`data` is made of maps, lists and scalars."""
    print_text(json.dumps(data, indent=2) if form is Format.JSON else as_yaml(data))


def warn(message: str) -> None:
    print(f"moorage: {printable(message)}", file=sys.stderr)


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def as_yaml(data: object) -> str:
    import yaml

    from moorage.model.schema.scalars import ScalarError, resolve

    def quoted_where_needed(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
        """PyYAML would leave `y` and `1e3` bare, which Kubernetes' tools do not read as text."""
        try:
            bare = resolve(text) == text
        except ScalarError:
            bare = False
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style=None if bare else '"')

    dumper: Any = type("Dumper", (yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper,), {})
    dumper.add_representer(str, quoted_where_needed)
    return yaml.dump(data, Dumper=dumper, sort_keys=False, width=120).rstrip("\n")
