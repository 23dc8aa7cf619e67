"""One self-contained HTML page, with no script and nothing to fetch."""

import os
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from pathlib import Path

from moorage.cli.output import printable
from moorage.model.errors import InputError, MoorageError

POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Html(str):
    """Markup. Any other string is text, and is escaped."""


Content = str | Iterable["Content"]


def tag(name: str, *content: Content, **attributes: str) -> Html:
    """`name` may have classes, as in `div.bar.held`."""
    element, *classes = name.split(".")
    pairs = {"class": " ".join(classes), **{key.replace("_", "-"): value for key, value in attributes.items()}}
    opening = element + "".join(f' {key}="{_text(value)}"' for key, value in pairs.items() if value)
    return Html(f"<{opening}>" if element == "meta" else f"<{opening}>{_markup(content)}</{element}>")


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else _text(content)
    return "".join(map(_markup, content))


def _text(text: str) -> str:
    """A line break is spelled out, or a browser would show it as a space."""
    return escape(printable(text.strip("\n")).replace("\n", "\\n"))


def page(title: str, *body: Content) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"Moorage: {title}"),
        tag("style", Html(files("moorage.cli.pages").joinpath("page.css").read_text(encoding="utf-8"))),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", head), tag("body", tag("main", body)), lang="en") + "\n"


def listing(title: str, items: list[str], heading: str = "h2") -> Content:
    return [tag(heading, title), tag(f"ul.card.{title.lower()}", (tag("li", item) for item in items))] if items else ""


def check_target(file: Path, inputs: Iterable[str] = ()) -> None:
    """Before any work is done."""
    if any(Path(name).resolve() == file.resolve() for name in inputs) or file.suffix in (".yaml", ".yml", ".json"):
        raise InputError(f"--report {file}: that would write a page over an input. Name a file such as report.html.")
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise InputError(f"--report {file}: cannot write there. Name a file in a folder that you can write to.")


def write(file: Path, html: str) -> None:
    try:
        file.write_text(html, encoding="utf-8")
    except OSError as error:
        raise MoorageError(f"Cannot write {file}: {error.strerror}. Name another file.") from error
