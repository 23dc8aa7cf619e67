"""Plays the controller of every custom task.

A CustomRun succeeds after its `duration` parameter, or else after a second. One whose kind has `Approval` in its
name stays open until someone else writes its status, or until it is cancelled or times out.
"""

import math
import time

from moorage.model.errors import Manifest
from moorage.sandbox.chores import timestamp
from moorage.sandbox.standin.conditions import Condition, mark, seconds_of, time_left
from moorage.sandbox.standin.store import Store

SECONDS = 1.0
_BEGAN = "began"


async def reconcile(run: Manifest, store: Store) -> float:
    spec, status = run.get("spec") or {}, dict(run.get("status") or {})
    name, kind = run["metadata"]["name"], (spec.get("customRef") or spec.get("customSpec") or {}).get("kind", "")
    timeout, is_open = time_left(status.get("startTime"), seconds_of(spec.get("timeout"))), "Approval" in kind
    # A start time has whole seconds only, which is too coarse for a wait of one.
    began = status.get("extraFields", {}).get(_BEGAN) or round(time.time(), 3)
    left = math.inf if is_open else began + _duration(spec) - time.time()
    if spec.get("status") == "RunCancelled":
        mark(status, Condition(False, "CustomRunCancelled", f'CustomRun "{name}" was cancelled'))
    elif timeout <= 0:
        mark(status, Condition(False, "CustomRunTimedOut", f'CustomRun "{name}" timed out'))
    elif left <= 0:
        mark(status, Condition(True, "Succeeded", "The wait is over"))
    elif "conditions" not in status:
        status |= {"startTime": timestamp(), "extraFields": {_BEGAN: began}}
        mark(status, Condition(None, "Running", "Waiting for an approval" if is_open else "Waiting"))
    # Someone else may write this status too, so theirs must not be overwritten unseen.
    await store.set_status(run, status, unchanged=True)
    return min(timeout, left)


def _duration(spec: Manifest) -> float:
    given = next((str(param.get("value")) for param in spec.get("params") or () if param["name"] == "duration"), "")
    return next((seconds for seconds in map(seconds_of, (given, f"{given}s")) if seconds is not None), SECONDS)
