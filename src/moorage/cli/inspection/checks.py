"""The outcome of one of `doctor`'s checks."""

from enum import StrEnum

from msgspec import Struct

APPLY_AGAIN = "Apply this version's manifests or chart again, with the command under Flags."
"""Any other command could drop a flag."""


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
