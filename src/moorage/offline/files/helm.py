"""Tells a template that was not rendered from a script that merely has braces in it."""

import re

from moorage.offline.files.source import Source

_HELM = re.compile(r"\{\{-?[^{}\n]{0,200}?(?:\.(?:Values|Release|Chart|Capabilities)\b|\b(?:include|template) \")")
_UNQUOTED_ACTION = re.compile(rb"(?:[^#'\"\n]*[ :,\[])?(\{\{.*)")
_MAY_HOLD_TEMPLATES = ("script", "args", "command", "description")
_NEARBY_LINES = 2
UNRENDERED = "is a template that has not been rendered."


def in_value(text: str, key: object) -> str | None:
    """The problem, if this one-line value of `key` is Helm's to fill in."""
    found = None if key in _MAY_HOLD_TEMPLATES else _HELM.search(text)
    return _unrendered(text[found.start() :]) if found else None


def blame(source: Source, line: int) -> tuple[int, str] | None:
    """The line and problem of a template action that explains an error: parsers notice one a little late."""
    if b"{{" not in source.text:
        return None
    lines = source.text.split(b"\n", line)[:line]
    for number in range(max(1, len(lines) - _NEARBY_LINES), len(lines) + 1):
        text = lines[number - 1][:500]
        found = _UNQUOTED_ACTION.match(text)
        if found and b"}}" in text and (number == line or text.lstrip().startswith(b"{{")):
            return number, _unrendered(found[1].decode(errors="replace"))
        if number == line and (problem := in_value(text.decode(errors="replace"), None)):
            return number, problem
    return None


def _unrendered(text: str) -> str:
    action = "".join(text.partition("}}")[:2])[:80]
    return (
        f"{action} {UNRENDERED} Render it first and pipe the result in, as with `helm template CHART | moorage plan -`."
    )
