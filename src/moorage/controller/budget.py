"""What one run may cost the controller: to predict on its event loop, to predict at all, and to plan.

The planner goes over a run's whole prediction each time that run changes, while all other runs wait. So the controller
takes less than `moorage plan`, which does that once.
"""

import time

from moorage.controller.catalog import Find, JsonCatalog, manifest
from moorage.model.runs import PIPELINE_RUN, RunRecord
from moorage.model.tasks import Mode, Run
from moorage.placement.state.groups import Layout
from moorage.placement.state.runs import Prediction
from moorage.tekton import cost
from moorage.tekton.predict import predict

QUICK = cost.Budget(share=1 / 20, seconds=0.05)
"""200 tasks. The counts stop work that the clock cannot, such as one CEL expression."""
QUICK_BYTES = 256 << 10
"""A run is decoded in one step, before anything is counted."""
QUICK_AMOUNTS = 600
"""Tasks times kinds of resources, since each resource has a peak of its own."""
PLANNED_TASKS = 1000
PLANNING_SECONDS = 0.2
"""For the graph and the peaks. A thousand tangled tasks take a quarter of this."""


def predict_quickly(source: bytes, find: Find) -> Prediction | None:
    """None for a run that is too much work for the event loop."""
    if len(source) > QUICK_BYTES:
        return None
    try:
        prediction = _predict(source, find, QUICK)
    except cost.TooCostly:
        return None
    tasks = prediction.run.tasks
    resources = {resource for task in tasks for resource in task.requests}
    return prediction if len(tasks) * len(resources) <= QUICK_AMOUNTS else None


def predict_fully(run: RunRecord, source: bytes, find: Find) -> Prediction:
    try:
        prediction = _predict(source, find, cost.WHOLE)
    except cost.TooCostly as error:
        return refused(run, error.problem)
    if len(prediction.run.tasks) > PLANNED_TASKS:
        return refused(run, f"it has more than {PLANNED_TASKS:,} tasks. {cost.TASKS.remedy}")
    if not _is_quick_to_plan(prediction.run):
        return refused(run, f"working out its peak takes more than {PLANNING_SECONDS} seconds. {cost.TASKS.remedy}")
    return prediction


def refused(run: RunRecord, problem: str) -> Prediction:
    return Prediction.empty(run)._replace(refusal=problem)


def _predict(source: bytes, find: Find, budget: cost.Budget) -> Prediction:
    catalog = JsonCatalog(find)
    return Prediction(predict(manifest(PIPELINE_RUN, source), catalog, strict=False, budget=budget), catalog.missed)


def _is_quick_to_plan(run: Run) -> bool:
    """Tries it as one group, so that the answer holds for every mode."""
    began = time.thread_time()
    Layout(run.tasks, Mode.PIPELINERUNS).peak({task.name: task.pods for task in run.tasks})
    return time.thread_time() - began <= PLANNING_SECONDS
