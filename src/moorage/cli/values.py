"""Reads the values of flags. A bad one gets a message that names the flag and shows a good one."""

import re

from moorage.model.errors import InputError
from moorage.model.quantity import QuantityError, parse_quantity
from moorage.model.selectors import Requirement, Selector
from moorage.model.times import parse_duration

_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?)"
_KEY = rf"((?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?{_VALUE})"


def duration(flag: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError:
        raise InputError(f"{flag} {text!r} is not a duration. Write one such as 30s, 10m or 1h30m.") from None


def namespace(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise InputError(f"{name!r} cannot be the name of a namespace. Use a-z, 0-9 and -.")


def address(flag: str, text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and int(port) < 65536):
        raise InputError(f"{flag} {text!r} is not an address. Write one such as 127.0.0.1:9443 or :9443.")
    return host.strip("[]"), int(port)


def amounts(flag: str, text: str) -> dict[str, int]:
    pairs = [part.strip().partition("=") for part in text.split(",") if part.strip()]
    if not all(name and equals for name, equals, _ in pairs):
        raise InputError(f"{flag} {text!r} is not a list of amounts. Write one such as cpu=64,memory=256Gi.")
    try:
        return {name: parse_quantity(amount) for name, _, amount in pairs}
    except QuantityError as error:
        raise InputError(f"{flag}: {error}") from error


def label_selector(flag: str, text: str) -> Selector:
    """In kubectl's syntax."""
    parts = [part.strip() for part in re.split(r",(?![^()]*\))", text) if part.strip()]
    selector = Selector.of(*(_requirement(flag, part) for part in parts))
    if not selector.satisfiable:
        raise InputError(f"{flag} {text!r} contradicts itself, so it selects nothing. Remove one of its parts.")
    return selector


def _requirement(flag: str, text: str) -> Requirement:
    if found := re.fullmatch(rf"(!?)\s*{_KEY}", text, re.ASCII):
        return Requirement(found[2], "DoesNotExist" if found[1] else "Exists")
    if found := re.fullmatch(rf"{_KEY}\s*(==|=|!=)\s*({_VALUE}?)", text, re.ASCII):
        return Requirement(found[1], "NotIn" if found[2] == "!=" else "In", (found[3],))
    if found := re.fullmatch(rf"{_KEY}\s+(in|notin)\s*\((\s*{_VALUE}\s*(?:,\s*{_VALUE}\s*)*)\)", text, re.ASCII):
        values = tuple(sorted(value.strip() for value in found[3].split(",")))
        return Requirement(found[1], "In" if found[2] == "in" else "NotIn", values)
    raise InputError(f"{flag} {text!r} is not a label selector. Write one such as team=ci or 'team in (a,b)'.")
