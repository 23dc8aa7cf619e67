"""The `Succeeded` condition that every kind of run has, and the times beside it."""

import math
import re
import time
from datetime import datetime
from typing import NamedTuple

from moorage.kube.client import ApiError
from moorage.model.errors import Manifest
from moorage.sandbox.chores import timestamp

_PART = re.compile(r"([0-9]*\.?[0-9]+)(ns|us|µs|ms|s|m|h)")
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


class Condition(NamedTuple):
    succeeded: bool | None = None
    """None until the run has ended."""
    reason: str = ""
    message: str = ""


class Failure(Exception):
    """Ends the run that is being reconciled."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.condition = Condition(False, reason, message)


class Delay(Exception):
    """The run cannot go on yet. It is looked at again after `seconds`, or when it changes."""

    def __init__(self, reason: str, message: str, seconds: float) -> None:
        super().__init__(message)
        self.condition = Condition(None, reason, message)
        self.seconds = seconds


def condition_of(run: Manifest) -> Condition:
    for found in (run.get("status") or {}).get("conditions") or ():
        if found.get("type") == "Succeeded":
            succeeded = {"True": True, "False": False}.get(found.get("status"))
            return Condition(succeeded, found.get("reason", ""), found.get("message", ""))
    return Condition()


def is_done(run: Manifest) -> bool:
    return condition_of(run).succeeded is not None


def mark(status: Manifest, condition: Condition) -> None:
    if condition == condition_of({"status": status}):
        return
    succeeded, reason, message = condition
    word = "Unknown" if succeeded is None else str(succeeded)
    now = timestamp()
    status["conditions"] = [
        {"type": "Succeeded", "status": word, "reason": reason, "message": message, "lastTransitionTime": now}
    ]
    if succeeded is not None:
        status["completionTime"] = now


def seconds_of(duration: object) -> float | None:
    """Of a duration as Go writes it, such as `1h30m`. None for anything else."""
    text = str(duration)
    if text != "0" and (not text or _PART.sub("", text)):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def time_left(since: str | None, timeout: float | None) -> float:
    """No timeout, or one of 0, never runs out."""
    return datetime.fromisoformat(since).timestamp() + timeout - time.time() if since and timeout else math.inf


def passes(error: ApiError) -> bool:
    """Whether a refusal comes from an API server that is busy or starting. Tekton gives up on a broken webhook."""
    if error.status == 403:
        return "not yet ready" in error.message or 'serviceaccount "default" not found' in error.message
    return error.status in (404, 409, 429) or (error.status >= 500 and "webhook" not in error.message)
