"""How Moorage is installed, for any family of cases. Most often as in the README: beside the assistant."""

from msgspec.structs import replace

from moorage.model.selectors import Selector
from moorage.model.tasks import Mode
from tests.simulation.cases import Helper, size
from tests.simulation.lengths import DEFAULT_TIMEOUT, moment

ENABLED = {"moorage.dev/enabled": "true"}
NAMESPACES = ("a", "b", "others", "builders")
"""Rivals are in `a`. A run with a helper may start pods in `builders`, and nowhere else."""
AFTERWARDS = ("label_namespaces", "prune_task_runs", "change_tektons_flag", "change_default_mode")


def install(case, rng):
    if rng.random() < 0.6:
        _beside_the_assistant(case, rng)
    if rng.random() < (0.7 if case.settings.take_over else 0.2):
        _for_some_namespaces(case, rng)
    for run in case.runs:
        run.auto_cleanup = rng.random() < 0.2
        if rng.random() < 0.1:
            _with_a_helper(run, rng)
    # The promise allows Moorage a minute, which is more than the tight timeouts have to spare.
    is_tight = any(run.timeouts or 0 < run.timeout < DEFAULT_TIMEOUT for run in case.runs)
    if not is_tight and rng.random() < (0.22 if case.settings.take_over else 0.08):
        case.mishaps.append((moment(rng, case.runs), rng.choice(["go_for_good"] * 4 + ["long_outage"])))
    case.afterwards = tuple(change for change in AFTERWARDS if rng.random() < 0.4)
    return case


def _beside_the_assistant(case, rng):
    case.settings = replace(case.settings, take_over=True)
    case.assistant = rng.choice([Mode.WORKSPACES] * 6 + [Mode.PIPELINERUNS, Mode.ISOLATE])
    for run in case.runs if case.assistant is Mode.WORKSPACES else ():
        # Tekton refuses a task with two claims in this mode, so no pipeline of such a cluster has one.
        run.tasks, run.predicted = (
            tuple(replace(task, claims=task.claims[:1]) for task in tasks) for tasks in (run.tasks, run.predicted)
        )


def _for_some_namespaces(case, rng):
    case.settings = replace(case.settings, namespaces=Selector.from_labels(ENABLED))
    case.opted_in = frozenset(rng.choice(["a", "ab"]))
    for run in case.runs[1:]:
        has_own_claims = all(claim.name in run.templates for task in run.tasks for claim in task.claims)
        if has_own_claims and rng.random() < 0.4:
            run.namespace = "others"


def _with_a_helper(run, rng):
    if tasks := [task for task in run.tasks if task.pods == 1]:
        starter = rng.choice(tasks)
        waiter = rng.choice([starter, *(task for task in tasks if starter.name in task.after)])
        run.helper = Helper(starter.name, waiter.name, size(rng.choice([2, 6, 8])))
