"""Unquoted YAML scalars as kubectl reads them, which is neither YAML 1.1 nor 1.2.

kubectl parses with go-yaml v2 and then goes through JSON. So `y` and `off` are booleans, `010` is 8, `1e3` and `1.0`
are integers, and dates and `1:30` stay text.
"""

import math
import re

Scalar = str | int | float | bool | None

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]{1,64}|0[bB][01]{1,64}|0[oO][0-7]{1,64}|(0[0-7]{0,64})|[1-9][0-9]{0,19})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}


class ScalarError(ValueError):
    """A scalar that kubectl refuses. The message has the remedy."""


def resolve(text: str) -> Scalar:
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "0123456789+-.":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ScalarError(f"{text} is not a number that Kubernetes can store. Put it in quotes.")
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if integer[1] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def resolve_tagged(tag: str, text: str) -> Scalar:
    name = tag.removeprefix(_TAG)
    if name == "binary":
        import base64

        try:
            return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
        except ValueError:
            raise ScalarError("a !!binary value is not base64. Encode it, or remove the tag.") from None
    if name not in _TYPES:
        return text
    value = resolve(text)
    if type(value) not in _TYPES[name]:
        raise ScalarError(f"{text[:40]!r} is not a !!{name}. Correct the value, or remove the tag.")
    return value


def as_key(value: object) -> str:
    """JSON has only text for keys."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | float):
        return str(value)
    raise ScalarError("a key is empty, or is itself a map or a list. Write it as text, in quotes.")
