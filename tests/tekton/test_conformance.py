import copy

import pytest

from moorage.tekton.catalog import Objects
from moorage.tekton.convert import to_v1
from moorage.tekton.predict import predict
from tests.tekton.cases import CASES, load, recorded, summary

each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)


@each_case
@pytest.mark.parametrize("strict", [True, False], ids=["files", "cluster"])
def test_prediction_is_what_real_tekton_made(case, strict):
    run, objects = load(case)
    before = copy.deepcopy(objects)

    assert summary(predict(run, Objects(objects), strict=strict)) == recorded(case)
    assert objects == before


@each_case
def test_conversion_to_v1_changes_no_prediction(case):
    run, objects = load(case)

    assert summary(predict(to_v1(run), Objects(map(to_v1, objects)), strict=True)) == recorded(case)
