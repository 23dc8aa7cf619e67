"""A trial names the results that it made up, and the tasks that were skipped."""

import json

from moorage.sandbox import names
from tests.sandbox.manifests import node, pipeline_run, task
from tests.sandbox.trials import play


def when(text, value="yes"):
    return [{"input": text, "operator": "in", "values": [value]}]


async def test_only_what_was_made_up_puts_a_task_in_doubt(sandbox, tmp_path):
    source = task("decide")
    source["taskSpec"]["results"] = [{"name": n} for n in ("given", "guessed", "unused")]
    source["taskSpec"]["results"].append({"name": "arches", "type": "array"})
    source["taskSpec"]["metadata"]["annotations"][names.RESULTS] = json.dumps({"given": "no"})
    wide = task("wide", matrix={"params": [{"name": "arch", "value": "$(tasks.decide.results.arches[*])"}]})
    wide["taskSpec"]["params"] = [{"name": "arch"}]
    tasks = [
        source,
        {"name": "ask", "taskRef": {"apiVersion": "example.dev/v1", "kind": "Poll"}},
        task("sure", when=when("$(tasks.decide.results.given)")),
        task("unsure", "2Gi", when=when("$(tasks.decide.results.guessed)")),
        task("asked", when=when("$(tasks.ask.results.answer)")),
        task("branch", when=when("$(params.branch)", "main")),
        wide,
    ]
    run = pipeline_run("r", *tasks, params=[{"name": "branch", "value": "{{ source_branch }}"}])
    run["spec"]["pipelineSpec"]["params"] = [{"name": "branch"}]

    [outcome] = (await play(sandbox, tmp_path, node("n1"), run, assistant="disabled")).runs

    assert {f"{each.task}.{each.result}": each.decides for each in outcome.made_up} == {
        "ask.answer": ["asked"],
        "decide.arches": ["wide"],
        "decide.guessed": ["unsure"],
        "decide.unused": [],
    }
    assert {skip.task: (skip.rests_on, skip.requests) for skip in outcome.skipped} == {
        "sure": ([], {}),
        "unsure": (["tasks.decide.results.guessed"], {"memory": "2Gi"}),
        "asked": (["tasks.ask.results.answer"], {}),
        "branch": (["placeholder-source-branch"], {}),
    }
    assert sorted(outcome.in_doubt) == ["asked", "branch", "unsure", "wide"]
