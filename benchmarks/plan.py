"""How long `moorage plan` takes to plan and to refuse, and in how much memory.

Run it with `uv run python -m benchmarks.plan`. It exits with 1 if a figure is over its limit.
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml

from moorage.model.errors import Manifest
from moorage.model.schema import limits
from moorage.model.tasks import Mode
from moorage.offline.forecast.given_cluster import GivenCluster
from moorage.offline.forecast.run import forecast_run
from moorage.tekton import cost
from moorage.tekton.catalog import Objects
from moorage.tekton.predict import predict

COMMAND_REPEATS = 5
IN_PROCESS_REPEATS = 101

Shape = Callable[[random.Random, int], list[int]]
"""The earlier tasks that a task runs after."""

SHAPES: dict[str, Shape] = {
    "tangled": lambda rng, i: rng.sample(range(max(0, i - 20), i), min(i, 2)),
    "wide": lambda rng, i: [],
    "deep": lambda rng, i: [i - 1] if i else [],
    "layered": lambda rng, i: list(range(max(0, i // 50 - 1) * 50, i // 50 * 50)),
    "finally": lambda rng, i: [i // 2] if 0 < i < 500 else [],
}

REFUSED: dict[str, Callable[[], str]] = {
    "size": lambda: "#" * (limits.MAX_BYTES + 1),
    "lines": lambda: "- a\n" * (limits.MAX_ENTRIES + 1),
    "objects": lambda: "---\na: b\n" * (limits.MAX_OBJECTS + 1),
    "values": lambda: "a: [" + "[]," * (limits.MAX_VALUES * 5) + "]",
    "object_size": lambda: "a: " + "x" * (limits.MAX_BYTES - limits.MIB),
    "nesting": lambda: "a: " + "[" * 1_000_000,
    "aliases": lambda: "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30)),
    "matrix": lambda: json.dumps(_matrix_run()),
}

COSTLY: dict[str, tuple[Callable[[], Manifest], int]] = {
    "nested": (lambda: _run(_nested(40, 3)), 2),
    "cel": (lambda: _run({"tasks": [_small("a") | {"when": [{"cel": f"['x']{'.map(s, s + s)' * 30} == []"}]}]}), 2),
    "claims": (lambda: _run({"tasks": [_over_claims(f"t{i}") for i in range(50)]}), 0),
    "most_tasks": (lambda: pipeline_run(cost.TASKS.most, "tangled"), 0),
}
"""Runs that ask for much work, each with the exit code of its answer."""

LIMITS = {
    **{f"costly_{what}_{unit}": limit for what in COSTLY for unit, limit in (("cpu_s", 5), ("mb", 600))},
    "50_tasks_in_process_ms": 5,
    "50_tasks_command_s": 0.5,
    **{f"1000_tasks_{shape}_{unit}": limit for shape in SHAPES for unit, limit in (("s", 2), ("mb", 200))},
    **{f"refuse_{what}_{unit}": limit for what in REFUSED for unit, limit in (("s", 2), ("mb", 300))},
}


def pipeline_run(size: int, shape: str) -> Manifest:
    """Each task has its own spec, two steps and a size of its own in three resources, so nothing can be reused."""
    rng = random.Random(size)

    def step(name: str) -> Manifest:
        requests = {
            "cpu": f"{rng.randrange(100, 2000)}m",
            "memory": f"{rng.randrange(64, 4096)}Mi",
            "ephemeral-storage": f"{rng.randrange(1, 10)}Gi",
        }
        return {"name": name, "image": "busybox", "script": f"make {name}", "computeResources": {"requests": requests}}

    def task(i: int) -> Manifest:
        spec = {"workspaces": [{"name": "src"}], "steps": [step("build"), step("test")]}
        after = [f"task-{j}" for j in SHAPES[shape](rng, i)]
        return {"name": f"task-{i}", "workspaces": [{"name": "src"}], "taskSpec": spec} | (
            {"runAfter": after} if after else {}
        )

    tasks, first_final = [task(i) for i in range(size)], size // 2 if shape == "finally" else size
    return _run({"workspaces": [{"name": "src"}], "tasks": tasks[:first_final], "finally": tasks[first_final:]})


def _run(pipeline: Manifest) -> Manifest:
    claim = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    spec = {"pipelineSpec": pipeline, "workspaces": [{"name": "src", "volumeClaimTemplate": claim}]}
    return {"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": {"name": "build"}, "spec": spec}


def _matrix_run() -> Manifest:
    matrix = {"params": [{"name": f"p{i}", "value": list("abcdefghij")} for i in range(12)]}
    return _run({"tasks": [{"name": "wide", "matrix": matrix, "taskSpec": {"steps": [{"image": "busybox"}]}}]})


def _small(name: str) -> Manifest:
    return {"name": name, "taskSpec": {"steps": [{"image": "busybox"}]}}


def _nested(width: int, depth: int) -> Manifest:
    """Each level is written once, and repeated by YAML's aliases."""
    target = {"pipelineSpec": _nested(width, depth - 1)} if depth > 1 else {"taskRef": {"resolver": "hub"}}
    return {"tasks": [{"name": f"t{i}", **target} for i in range(width if depth > 1 else width // 4)]}


def _over_claims(name: str) -> Manifest:
    task = _small(name) | {
        "matrix": {"params": [{"name": axis, "value": [f"v{i}" for i in range(16)]} for axis in "ab"]}
    }
    task["taskSpec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "c-$(params.a)"}}]
    return task


def _nodes(count: int) -> str:
    """As `kubectl get nodes -o yaml` prints them, most of which is the kubelet's list of 50 images."""
    images = [
        {"names": [f"registry.example/team/app-{i}@sha256:{i:064}", f"registry.example/team/app-{i}:1"], "sizeBytes": i}
        for i in range(50)
    ]
    size = {"cpu": "64", "memory": "263921372Ki", "ephemeral-storage": "980Gi", "pods": "110"}
    conditions = [{"type": f"Pressure{i}", "status": "False", "reason": "Fine", "message": "fine"} for i in range(5)]
    labels = {"kubernetes.io/hostname": "NAME"} | {f"cloud.example/label-{i}": "value" for i in range(20)}
    status = {"allocatable": size, "capacity": dict(size), "conditions": conditions, "images": images}
    item = yaml.dump(
        [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "NAME", "labels": labels}, "status": status}]
    )
    return (
        "apiVersion: v1\nitems:\n" + "".join(item.replace("NAME", f"node-{i}") for i in range(count)) + "kind: List\n"
    )


def _in_process(run: Manifest) -> float:
    """Milliseconds from the manifest to its groups and peaks."""

    def once() -> float:
        start = time.perf_counter()
        forecast_run(predict(run, Objects([run]), strict=True), Mode.WORKSPACES, GivenCluster([run]), {})
        return (time.perf_counter() - start) * 1000

    return statistics.median(once() for _ in range(IN_PROCESS_REPEATS))


# A child's peak memory starts from its parent's, so a small process stands between the benchmark and the command.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
size = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(code, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, size / 1e6)
"""


def _command(name: str, text: str, exit_code: int, repeats: int = COMMAND_REPEATS) -> dict[str, float]:
    """After one run that is not counted, so that Python has its bytecode, as it has for an installed command."""
    samples = []
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        path = Path(folder, "input.yaml")
        path.write_text(text)
        for _ in range(1 + repeats):
            command = [sys.executable, "-c", _TIMER, sys.executable, "-m", "moorage", "plan", os.fspath(path)]
            done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120, env=env)
            code, *figures = map(float, done.stdout.split())
            if code != exit_code or (exit_code and not re.search("more than|larger than|limit", done.stderr)):
                raise RuntimeError(f"{name} exited with {code:.0f}: {done.stderr}")
            samples.append(figures)
    medians = map(statistics.median, zip(*samples[1:], strict=True))
    return {f"{name}_{unit}": median for unit, median in zip(("s", "cpu_s", "mb"), medians, strict=True)}


def measure() -> dict[str, float]:
    """Medians, each named with its unit. `cpu_s` is processor time, which a busy machine changes least."""
    small = pipeline_run(50, "tangled")
    figures = {"50_tasks_in_process_ms": _in_process(small)} | _command("50_tasks_command", yaml.dump(small), 0)
    for shape in SHAPES:
        figures |= _command(f"1000_tasks_{shape}", yaml.dump(pipeline_run(1000, shape)), 0)
    for what, text in REFUSED.items():
        figures |= _command(f"refuse_{what}", text(), 2)
    for what, (run, exit_code) in COSTLY.items():
        figures |= _command(f"costly_{what}", yaml.dump(run()), exit_code)
    return figures | _command("5000_nodes", f"{yaml.dump(small)}---\n{_nodes(5000)}", 0, repeats=3)


def main() -> int:
    figures = measure()
    over = [name for name, limit in LIMITS.items() if figures[name] >= limit]
    for name, figure in figures.items():
        limit = f"limit {LIMITS[name]}" if name in LIMITS else ""
        print(f"{name:28}{figure:9.2f}  {limit}{'  OVER' if name in over else ''}".rstrip())
    return 1 if over else 0


if __name__ == "__main__":
    sys.exit(main())
