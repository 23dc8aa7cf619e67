"""Puts the parser's errors into words that say what to change."""

import yaml

from moorage.files.source import Source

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
_NOTICED_LATE = ("while scanning a quoted scalar", "while scanning a simple key")


def explain(source: Source, error: yaml.YAMLError) -> tuple[int, str]:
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
    text = b"".join(source.text.split(b"\n", line)[line - 1 : line])[:1000]
    if b"\t" in text[: len(text) - len(text.lstrip(b" \t-"))] or "tab character" in cause:
        return line, "the line is indented with a tab, which YAML does not allow. Use spaces."
    if text.lstrip().startswith("\N{NO-BREAK SPACE}".encode()):
        return line, "the line is indented with no-break spaces, as text from a web page can be. Use plain spaces."
    if text.startswith((b"<<<<<<<", b"=======", b">>>>>>>")):
        return line, "the line is the marker of a merge conflict. Resolve the conflict."
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in cause), "Check the indentation and quotes.")
    return line, f"this is not valid YAML or JSON: {cause}. {remedy}"
