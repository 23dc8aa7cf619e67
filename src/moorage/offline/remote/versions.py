"""Versions of definitions, compared as the hub resolver compares them."""

import re
from operator import eq, ge, gt, le, lt, ne

Version = tuple[int, ...]

NUMBER = r"v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,5})"
_CLAUSE = re.compile(rf"\s*(~>|[<>!]=|[<>=]?)\s*{NUMBER}\s*")
_COMPARE = {"": eq, "=": eq, "!=": ne, ">": gt, ">=": ge, "<": lt, "<=": le, "~>": ge}


def version_of(text: str) -> Version:
    """Empty for what is not one."""
    found = re.fullmatch(NUMBER, text.strip())
    return tuple(map(int, found[1].split("."))) if found else ()


def is_constraint(text: str) -> bool:
    """Such as `0.9`, or `>= 0.7, < 1`."""
    return all(_CLAUSE.fullmatch(clause) for clause in text.split(","))


def is_prerelease(text: str) -> bool:
    """Such as `1.0.0-rc1`. Tekton takes one only where the hub lists it without marking it as such."""
    return re.fullmatch(rf"{NUMBER}-[\w.~-]+", text) is not None


def allows(constraint: str, version: Version) -> bool:
    for operator, number in _CLAUSE.findall(constraint):
        bound = version_of(number)
        if not (version and _COMPARE[operator](padded(version), padded(bound))):
            return False
        # `~> 1.2` lets only the last of its numbers grow.
        if operator == "~>" and padded(version)[: len(bound) - 1] != bound[:-1]:
            return False
    return True


def padded(version: Version) -> Version:
    """So that 0.9 equals 0.9.0."""
    return version + (0,) * (6 - len(version))


def spelled(version: Version) -> str:
    return ".".join(map(str, version))
