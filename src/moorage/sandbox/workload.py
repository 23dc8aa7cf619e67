"""What a pod would do if its containers ran, read from its commands and annotations."""

import json
import math
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from moorage.model.errors import Manifest
from moorage.model.quantity import QuantityError, parse_quantity
from moorage.model.resources import Resources
from moorage.sandbox import names
from moorage.sandbox.view import annotations_of

STEP = "step-"
TASK_SECONDS = 1.0
SIDECAR_SECONDS = 0.3
RESULT = "simulated"
# Tekton's numbers for the entries of a termination message.
TASK_RESULT, STEP_RESULT = 1, 4
_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ms|[smhd]|$)")
_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_seconds(value: object) -> float | None:
    """A length as `sleep` or Tekton takes it, such as `2`, `1.5s`, `1m30s` or `infinity`. None for anything else."""
    text = str(value).strip()
    if text.lower() in ("inf", "infinity"):
        return math.inf
    parts = _PART.findall(text)
    if not parts or "".join(number + unit for number, unit in parts) != text:
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def parse_memory(text: str | None) -> int | None:
    try:
        return parse_quantity(text) if text and not text.startswith("-") else None
    except QuantityError:
        return None


@dataclass(frozen=True)
class Workload:
    seconds: float
    """Infinite for a pod that never ends by itself."""
    steps: tuple[str, ...] = ()
    failing: str = ""
    """The container that fails, if one does."""
    linger: float = 0
    """How long the sidecars outlast the steps."""
    memory: int | None = None
    """What it uses throughout, where that is not what it requests."""
    exceeds_its_limit: bool = False

    @classmethod
    def of(cls, pod: Manifest) -> "Workload":
        notes, containers = annotations_of(pod), pod["spec"]["containers"]
        steps = [c for c in containers if c["name"].startswith(STEP)]
        seconds, failing = _play(steps) if steps else (math.inf, "")
        attempts = notes.get(names.FAIL_ATTEMPTS, "")
        if not failing and attempts.isdecimal() and _attempt(pod) < int(attempts):
            failing = (steps or containers)[-1]["name"]
        linger = _or(notes.get(names.SIDECAR_SECONDS), SIDECAR_SECONDS if 0 < len(steps) < len(containers) else 0)
        memory = parse_memory(notes.get(names.MEMORY))
        limit = Resources.parse(((steps or containers)[0].get("resources") or {}).get("limits"))["memory"]
        seconds, step_names = _or(notes.get(names.SECONDS), seconds), tuple(step["name"] for step in steps)
        return cls(seconds, step_names, failing, linger, memory, 0 < limit < (memory or 0))

    def exits(self, failing: str) -> dict[str, int]:
        """The exit codes once the steps are over, if the container `failing` has failed."""
        codes = dict.fromkeys(self.steps, 0)
        if failing in self.steps:
            # Tekton's entrypoint skips the steps after a failed one, and exits with 1 for each.
            return codes | dict.fromkeys(self.steps[self.steps.index(failing) :], 1)
        return codes | ({failing: 1} if failing else {})


def _or(text: str | None, default: float) -> float:
    seconds = parse_seconds(text)
    return default if seconds is None else seconds


def _attempt(pod: Manifest) -> int:
    retry = re.search(r"-retry([0-9]+)$", pod["metadata"]["name"])
    return int(retry[1]) if retry else 0


def _play(steps: list[Manifest]) -> tuple[float, str]:
    """How long the steps take, and which of them fails."""
    sleeps: list[float] = []
    failing = ""
    for step in steps:
        flags, program, arguments = _command(step)
        if program == "sleep":
            sleeps += (seconds for seconds in map(parse_seconds, arguments) if seconds is not None)
        elif program == "false" and flags.get("-on_error") != "continue":
            failing = step["name"]
            break
    return sum(sleeps) if sleeps else TASK_SECONDS, failing


def _command(step: Manifest) -> tuple[dict[str, str], str, list[str]]:
    """Tekton wraps a step's command as `entrypoint FLAGS -entrypoint PROGRAM -- ARGUMENTS`."""
    args = step.get("args") or []
    if "--" not in args:
        words = (step.get("command") or [""]) + args
        return {}, PurePosixPath(words[0]).name, words[1:]
    end = args.index("--")
    flags = dict(pairwise(args[:end]))
    return flags, PurePosixPath(flags.get("-entrypoint", "")).name, args[end + 1 :]


def chosen_results(obj: Manifest) -> Manifest:
    """Those that the user gave in an annotation of the pod or TaskRun."""
    try:
        return dict(json.loads(annotations_of(obj).get(names.RESULTS, "{}")))
    except (ValueError, TypeError):
        return {}


def termination_messages(pod: Manifest, task: Manifest) -> dict[str, str]:
    """By container, the results that Tekton's entrypoint would report. `task` is the spec that declares them."""
    chosen = chosen_results(pod)

    def entries(results: list[Manifest] | None, kind: int) -> list[Manifest]:
        return [
            {"key": result["name"], "value": _text(chosen.get(result["name"], _placeholder(result))), "type": kind}
            for result in results or ()
            if "value" not in result
        ]

    steps = [c["name"] for c in pod["spec"]["containers"] if c["name"].startswith(STEP)]
    found = {
        name: entries(step.get("results"), STEP_RESULT)
        for name, step in zip(steps, task.get("steps") or (), strict=False)
    }
    if steps:
        found.setdefault(steps[-1], []).extend(entries(task.get("results"), TASK_RESULT))
    return {name: json.dumps(results) for name, results in found.items() if results}


def _placeholder(result: Manifest) -> object:
    if result.get("type") == "array":
        return [RESULT]
    return dict.fromkeys(result["properties"], RESULT) if result.get("properties") else RESULT


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
