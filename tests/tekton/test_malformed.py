"""Whatever shape an object has, a prediction ends in a run or in one error that points into that object."""

import copy
import datetime
import os
import random

import pytest

from moorage.model.errors import ObjectError
from moorage.placement.pipeline.graph import Graph
from moorage.tekton.catalog import Objects
from moorage.tekton.predict import predict
from tests.tekton.cases import CASES, load

ROUNDS = int(os.environ.get("MOORAGE_FUZZ_ROUNDS", "60"))
ODD = [
    None, True, 0, -1, 1.5, 10**30, float("inf"), float("nan"), "", " ", "x", "a/b[0]", "20GB", "\0", "\ud800", '"\\',
    "$(", "$()", "$(params.x)", "$(params.x[*])", "$(params[])", "$(tasks.build.results.r)", "$(tasks.status)",
    "$(workspaces.src.path)", "{a: [", "- 1", "a: &a [*a]", "default: 3", "nodeSelector: [1]", [], [None], [[]], [1],
    ["x"], [{}], [{"name": "x"}], {}, {"name": None}, {"name": "x"}, {1: 2}, {None: "x"}, {True: {}}, {"a": {"b": []}},
    datetime.date(2025, 1, 1), b"bytes",
]  # fmt: skip
FIELDS = [
    "name", "runAfter", "matrix", "when", "params", "workspaces", "taskRef", "taskSpec", "pipelineRef", "pipelineSpec",
    "status", "value", "default", "ref", "resolver", "podTemplate", "volumes", "cel", "finally", "affinity", "results",
]  # fmt: skip


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damage(objects, rng):
    for _ in range(rng.randint(1, 3)):
        spots = [spot for obj in objects for spot in places(obj)]
        (holder, key), (other, its_key) = rng.choices(spots, k=2)
        value = copy.deepcopy(rng.choice(ODD) if rng.random() < 0.7 else other[its_key])
        action = rng.random()
        if action < 0.15:
            del holder[key]
        else:
            holder[rng.choice(FIELDS) if action < 0.35 and isinstance(holder, dict) else key] = value


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_damaged_objects_give_a_run_or_an_error_that_points_at_a_field(case):
    whole, refused = load(case), 0
    for seed in range(ROUNDS):
        run, objects = copy.deepcopy(whole)
        damage(objects, random.Random(f"{case.stem}/{seed}"))

        tasks = predict(run, Objects(objects), strict=False).tasks
        assert len(Graph(tasks).order) == len({task.name for task in tasks}) == len(tasks), seed
        try:
            predict(run, Objects(objects), strict=True)
        except ObjectError as error:
            refused += 1
            assert any(error.obj is obj for obj in objects), seed
            field = error.obj
            for key in error.path:
                field = field[key]
    assert refused
