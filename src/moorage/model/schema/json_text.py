"""JSON is read as YAML, so that both have the same limits, line numbers and messages."""

import re

from moorage.model.schema.limits import MAX_OBJECTS, MAX_REWRITES

_START = re.compile(rb'\s*+(?:\[\s*+)?\{\s*+"')
_NEXT_DOCUMENT = re.compile(rb"(\}[ \t]*+\n++)(?=\{)")
_PAIR = re.compile(rb"\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")


def json_as_yaml(text: bytes) -> bytes:
    """Rewrites, on the same lines, the two things in JSON that are not YAML: streams, and surrogate pairs."""
    if not _START.match(text):
        return text
    text = _NEXT_DOCUMENT.sub(rb"\1--- ", text, MAX_OBJECTS)
    return _PAIR.sub(_one_escape, text, MAX_REWRITES)


def _one_escape(pair: re.Match[bytes]) -> bytes:
    # A backslash before it cannot make this plain text: the second half would then be alone, which JSON forbids.
    return b"\\U%08x" % ord(bytes.fromhex((pair[1] + pair[2]).decode()).decode("utf-16-be"))
