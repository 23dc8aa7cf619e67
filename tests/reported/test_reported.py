"""Plays each case of this folder in real time, with the real controller. See `cases` for their form.

With MOORAGE_TEST_ASSISTANT=1 they are played under Tekton's Affinity Assistant, which shows those that it gets wrong.
"""

import os

import pytest

from moorage.sandbox.trial import Trial
from tests.reported import cases
from tests.reported.demands import CHECKS, MUST
from tests.sandbox.trials import check_claims, scenario_from


@pytest.mark.parametrize("file", cases.FILES, ids=lambda file: file.stem)
async def test_reported_case(sandbox, tmp_path, file):
    case = cases.read(file.read_text())
    scenario = scenario_from(tmp_path, *case.objects)
    trial, is_assisted = Trial(sandbox, scenario), os.environ.get("MOORAGE_TEST_ASSISTANT")
    await (trial.prepare_assistant(scenario.usual_mode) if is_assisted else trial.prepare(*case.flags))

    timeline = await trial.play(case.patience)

    assert timeline.ok, [f"{run.name}: {run.outcome}: {run.message}" for run in timeline.runs]
    assert len(timeline.runs) == sum(obj["kind"] == "PipelineRun" for obj in case.objects)
    assert not [note for note in timeline.notes if "never came" in note or "did nothing" in note]
    for name, task in case.checks:
        CHECKS[name](timeline, task)
    if file.stem in MUST:
        MUST[file.stem](timeline)
    await check_claims(sandbox, case.objects)
