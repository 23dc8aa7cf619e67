import pytest
from msgspec.structs import replace

from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.model.sizes import Subject
from moorage.placement.learning.observer import Observer
from moorage.placement.settings import Settings
from moorage.placement.state.cluster import Cluster


@pytest.mark.parametrize(("has_run", "tasks"), [(True, {"clone", "build"}), (False, {"clone"})])
def test_run_that_is_seen_to_end_before_its_last_pod_is_bound_makes_one_lesson(has_run, tasks):
    cluster, lessons = Cluster(), []
    observer = Observer(cluster, Settings(), lambda: 1100, lessons.append)
    run = RunRecord("run", PIPELINE_RUN, "ci", "run", subject=Subject("app"))
    parts = [RunRecord(name, TASK_RUN, "ci", name, parent="run", pipeline_task=name) for name in ("clone", "build")]
    clone, build = (Pod(part.name, "ci", part.name, SLOT, Role.TASK, owner=part.uid, created=1000) for part in parts)
    ended = {"node": "n", "phase": Phase.SUCCEEDED}

    for old, new in (
        *((None, item) for item in (run, *parts, replace(clone, **ended), build)),
        (run, replace(run, done=True)),
        (build, replace(build, **ended) if has_run else None),
    ):
        cluster.apply(old, new)
        observer.see(old, new)

    assert [set(lesson.tasks) for lesson in lessons] == [tasks]
