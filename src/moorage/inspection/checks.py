"""The outcome of one of `doctor`'s checks."""

from enum import StrEnum

from msgspec import Struct


class Result(StrEnum):
    OK = "ok"
    TODO = "todo"
    """A step of the installation that is yet to be taken."""
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class Check(Struct):
    result: Result
    message: str
    remedy: str = ""
    command: str = ""
    """One that can be pasted into a shell."""
    name: str = ""
