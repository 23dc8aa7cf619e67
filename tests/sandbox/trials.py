"""Plays files on the shared cluster as `moorage try` plays them on its own."""

import itertools

import yaml

from moorage.cli.inputs import read_inputs
from moorage.model.errors import ObjectError
from moorage.sandbox import names
from moorage.sandbox.scenario import Scenario
from moorage.sandbox.trial import Trial

_serials = itertools.count()


def own_kind(kind, **spec):
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": f"it-{next(_serials)}"}, "spec": spec}


def event(action, **spec):
    return own_kind("TimedEvent", action=action, **spec)


def write(folder, *objects):
    file = folder / "input.yaml"
    file.write_text(yaml.safe_dump_all(objects, sort_keys=False))
    return file


def scenario_from(folder, *objects):
    inputs = read_inputs([str(write(folder, *objects))])
    try:
        return Scenario.of(inputs.objects, [run for _, run in inputs.runs], inputs.mode)
    except ObjectError as error:
        raise inputs.locate(error) from None


async def play(sandbox, folder, *objects, flags=(), timeout=40):
    trial = Trial(sandbox, scenario_from(folder, *objects))
    await trial.prepare(*flags)
    return await trial.play(timeout)
