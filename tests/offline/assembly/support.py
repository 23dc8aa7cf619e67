"""Writes a repository into the present folder, and plans it as a user would."""

import json
from pathlib import Path

import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from tests.tekton import builders
from tests.tekton.builders import params, spec, task, tekton


def write(name, *objects):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("---\n".join(obj if isinstance(obj, str) else yaml.dump(obj) for obj in objects))
    return name


def compile_task(memory, version=None, name="compile", **fields):
    labels = {"labels": {"app.kubernetes.io/version": version}} if version else {}
    return tekton("Task", name, spec(memory, **fields), **labels)


def run_of(ref, name="run", annotations=None, **fields):
    meta = (
        {"annotations": {f"pipelinesascode.tekton.dev/{k}": v for k, v in annotations.items()}} if annotations else {}
    )
    return builders.run(task("a", taskRef=ref), **fields) | {"metadata": {"name": name, **meta}}


def remote(resolver, **values):
    return {"resolver": resolver, "params": params(**values)}


def core(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def node(name="n1", memory="16Gi"):
    return core("Node", name, status={"allocatable": {"cpu": 8, "memory": memory}})


def invoke(*arguments, exit_code=0):
    env = {"FORCE_COLOR": None}
    result = CliRunner().invoke(app, ["plan", *map(str, arguments)], env=env, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def planned(*arguments, exit_code=0):
    return json.loads(invoke(*arguments, "-o", "json", exit_code=exit_code).stdout)


def only_task(*arguments, exit_code=0):
    """The memory and the unknowns of the one task of the one run."""
    (run,) = planned(*arguments, exit_code=exit_code)["runs"]
    (found,) = run["tasks"]
    return found["requests"].get("memory"), " ".join(found["unknown"])


def memories(report):
    return sorted(task["requests"].get("memory") for run in report["runs"] for task in run["tasks"])
