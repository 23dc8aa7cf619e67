"""Puts the parser's errors into words that say what to change."""

import re
from typing import Any

import yaml

from moorage.model.schema.values import TOO_DEEP
from moorage.offline.files.source import Source

_REMEDIES = {
    "mapping values are not allowed": "Check the indentation, and put a value that has `: ` in it in quotes.",
    "could not find expected ':'": "Write `key: value` with a space after the colon, or indent the line further.",
    "unexpected end of stream": "Close the quotes.",
    "unexpected document indicator": "Close the quotes.",
    "escape": "Write \\\\ for a backslash, or use single quotes.",
    "cannot start any token": "Put the value in quotes.",
    "expected ',' or": "Close the bracket, or add the missing comma or quotes.",
    "document start": "Put a line `---` between objects.",
}
_TAB = "the line is indented with a tab, which YAML does not allow. Use spaces."
_STRAYS = {
    r"[ -]*\t": _TAB,
    r"[ -]*([\w./-]+:)?\xa0": "the line has a no-break space, as text from a web page can. Use plain spaces.",
    r"<{7}|={7}|>{7}": "the line is the marker of a merge conflict. Resolve the conflict.",
    r"```": "the line is a Markdown code fence. Remove it, and the one that closes it.",
    r"\s*(//|/\*)": "the line is a comment that neither JSON nor YAML allows. Remove it.",
}
_NOTICED_LATE = ("while scanning a quoted scalar", "while scanning a simple key")


def explain(source: Source, error: yaml.YAMLError, last_event: Any) -> tuple[int, str]:
    """The line at fault, and the cause with its remedy."""
    if isinstance(error, yaml.reader.ReaderError):
        line = source.line_at(error.position)
        if "not allowed" in str(error.reason):
            return line, "the line has a control character. Remove it, or give a text file."
        return line, "the line is not UTF-8. Save the file as UTF-8."
    assert isinstance(error, yaml.MarkedYAMLError)
    cause = error.problem or "cannot be read"
    mark = error.context_mark if error.context in _NOTICED_LATE and "escape" not in cause else error.problem_mark
    line = mark.line + 1 if mark else 1
    if "nesting depth" in cause:  # Newer builds of libyaml have a limit too, which their look-ahead can meet first.
        return line, TOO_DEEP
    if "tab character" in cause:
        return line, _TAB
    if (
        getattr(last_event, "style", "") in ("'", '"')
        and last_event.start_mark.line < last_event.end_mark.line == line - 1
    ):
        return last_event.start_mark.line + 1, f"the quotes that open here run on to line {line}. Close them."
    # A stray line is often taken for the start of a value, and only a later one fails.
    lines = source.text.split(b"\n", line)[:line]
    for number in range(len(lines), max(0, len(lines) - 3), -1):
        text = lines[number - 1][:1000].decode(errors="replace")
        for sign, problem in _STRAYS.items():
            if re.match(sign, text) and (number == line or problem != _TAB):
                return number, problem
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in cause), "Check the indentation and quotes.")
    return line, f"this is not valid YAML or JSON: {cause}. {remedy}"
