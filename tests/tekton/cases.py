"""Conformance cases: `CASE.yaml`, and in `CASE.json` the pods that real Tekton v1.15.0 made for it."""

import json
from pathlib import Path

import yaml

from moorage.model.resources import Resources

CASES = sorted((Path(__file__).parent / "conformance").glob("*.yaml"))


def load(path):
    """The case's run, and all its objects."""
    objects = [obj for obj in yaml.load_all(path.read_text(), yaml.CSafeLoader) if obj]
    [run] = [obj for obj in objects if obj["kind"] == "PipelineRun"]
    return run, objects


def recorded(path):
    tasks = json.loads(path.with_suffix(".json").read_text())["tasks"]
    return {
        name: {**task, "requests": Resources.parse(task["requests"])} if task["pods"] else task
        for name, task in tasks.items()
    }


def summary(run):
    """A prediction in the form of a recording."""
    return {
        task.name: {
            "pods": task.pods,
            "requests": task.requests,
            "claims": sorted(map(str, task.claims)),
            "nodeSelector": dict(task.constraints.node_selector),
        }
        if task.pods
        else {"pods": 0}
        for task in run.tasks
    }
