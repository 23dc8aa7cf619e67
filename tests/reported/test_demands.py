"""The cases can be read, and each demand tells a right outcome from a wrong one."""

import pytest

from moorage.model.timeline import PodSpan, RunOutcome, Timeline
from tests.reported import cases
from tests.reported.demands import CHECKS, MUST
from tests.sandbox.trials import scenario_from


def span(name, node="a", bound=0, ended=5, *, created=0, run="r", namespace="default", cpu="1", phase="Succeeded"):
    role = "other" if name in ("helper", "rival", "database") else "hold" if name == "hold" else "task"
    task, times = name * (role == "task"), (created, None, bound, bound, ended, None)
    return PodSpan(name, namespace, role, run, task, node, {"cpu": cpu}, [], phase, *times, "")


def timeline(pods):
    ends = {pod.run: pod.ended for pod in pods}
    runs = [RunOutcome("PipelineRun", run, "default", "Succeeded", "", 0, end, [], [], []) for run, end in ends.items()]
    return Timeline(True, "1.34.3", 60, [], runs, [], pods, [], [])


HOLD = span("hold", namespace="moorage-system")
LOST = span("build", phase="Failed")
# By demand: the pods that both outcomes have, then those of the right one, then those of the wrong one.
OUTCOMES = {
    "together": ([span("t")], [span("t", bound=4, ended=9)], [span("t", bound=6, ended=9)]),
    "apart": ([span("t"), span("t", "b")], [span("t", "c")], [span("t", "b")]),
    "unhindered": ([span("t", "", None, None)], [span("t", bound=3)], [span("t", created=20, bound=21)]),
    "few_holds": ([HOLD] * 19, [], [HOLD]),
    "helped": ([span("t")], [span("helper", ended=3)], [span("helper", bound=6, ended=8)]),
    "approval-gate": ([span("scan", run="checks")], [span("build", created=6)], [span("build", created=4)]),
    "attach-limit": ([span("clone", "node-13")], [span("build", "node-13")], [span("build", "node-12")]),
    "blocked-isolated": ([span("database")], [span("alter", bound=6)], [span("alter", bound=4)]),
    "injected-sidecar": ([span("clone", cpu="250m")], [span("build", cpu="2250m")], [span("build", cpu="2")]),
    "locked-down-projects": (
        [span("t", "general")],
        [span("t", "ci-large", namespace="pooled")],
        [span("t", "general", namespace="pooled")],
    ),
    "node-shutdown": ([LOST, span("build", "b")], [span("push", "b")], [span("push", "a")]),
    "second-scheduler": (
        [span("clone"), span("test", ended=9)],
        [span("rival", bound=10)],
        [span("rival", bound=1)],
    ),
    "static-local-volumes": ([span("t", "node-3")], [span("t", "node-4", run="s")], [span("t", "node-3", run="s")]),
    "token-requests": ([span("t")], [span("t", "b", run="s")], [span("t", run="s")]),
}


@pytest.mark.parametrize("name", [*CHECKS, *MUST])
def test_demand_takes_the_right_outcome_and_not_the_wrong_one(name):
    both, right, wrong = OUTCOMES[name]
    demand = MUST.get(name) or (lambda outcome: CHECKS[name](outcome, "t"))

    demand(timeline(both + right))
    with pytest.raises(AssertionError):
        demand(timeline(both + wrong))


@pytest.mark.parametrize("file", cases.FILES, ids=lambda file: file.stem)
def test_case_loses_no_object_and_no_line(tmp_path, file):
    text = file.read_text()
    case = cases.read(text)

    scenario = scenario_from(tmp_path, *case.objects)

    given = {(obj["kind"], obj["metadata"]["name"]) for obj in case.objects}
    later = [part.source for part in (*scenario.events, *scenario.injectors)]
    assert given <= {(obj["kind"], obj["metadata"]["name"]) for obj in (*scenario.setting, *scenario.runs, *later)}
    assert sum(name in CHECKS for name, _ in case.checks) == text.count("# Check")
    assert len(scenario.events) >= text.count("# Event")


def test_every_further_demand_belongs_to_a_case():
    assert set(MUST) <= {file.stem for file in cases.FILES}


def test_patience_and_flags_are_read_from_the_comments():
    case = cases.read("# Patience: 70\n# Flags: --namespace-selector 'a in (b)'\nmetadata: {name: x}")

    assert (case.patience, case.flags) == (70, ["--namespace-selector", "a in (b)"])
