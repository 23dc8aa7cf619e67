import pytest
from msgspec.structs import replace

from moorage.model.pods import Phase, Pod, Role
from moorage.model.resources import SLOT
from moorage.model.runs import PIPELINE_RUN, TASK_RUN, RunRecord
from moorage.placement.state.budget import budget_end, patience_end
from moorage.placement.state.cluster import Cluster, Expected


def test_the_wait_of_a_pod_still_counts_once_that_pod_is_deleted():
    cluster = Cluster()
    clone = RunRecord("clone", TASK_RUN, "ci", "clone", parent="run", started=1000)
    first = Pod("first", "ci", "first", SLOT, Role.TASK, owner="clone", created=1000, started=1100, node="n")
    first = replace(first, phase=Phase.SUCCEEDED)
    second = Pod("next", "ci", "next", SLOT, Role.TASK, owner="build", created=1600)
    run = RunRecord("run", PIPELINE_RUN, "ci", "run", started=1000, timeout=3600)
    for item in (run, clone, RunRecord("build", TASK_RUN, "ci", "build", parent="run", started=1600), first, second):
        cluster.apply(None, item)
    assert budget_end(cluster, second) == 1600 + 300 - 100

    cluster.apply(first, None)
    assert budget_end(cluster, second) == 1600 + 300 - 100

    cluster.apply(clone, None)
    assert not cluster.deleted_waits


def test_a_run_with_no_timeout_waits_for_learned_sizes_for_half_an_hour_in_all():
    cluster = Cluster()
    first = Pod("first", "ci", "first", SLOT, Role.TASK, owner="clone", created=1000, started=2000, node="n")
    second = Pod("next", "ci", "next", SLOT, Role.TASK, owner="build", created=2100)
    parts = (RunRecord(name, TASK_RUN, "ci", name, parent="run") for name in ("clone", "build"))
    for item in (RunRecord("run", PIPELINE_RUN, "ci", "run", started=1000), *parts, first, second):
        cluster.apply(None, item)
    cluster.expected["run"] = Expected({}, seconds=300)

    assert patience_end(cluster, second) == 2100 + 1800 - 1000


@pytest.mark.parametrize(("clock_started", "end"), [(1200, 1200 + 100), (1000, 1500 + 50)], ids=["seen", "not yet"])
def test_a_retry_counts_from_when_its_clock_was_started_again(clock_started, end):
    cluster = Cluster()
    failed = Pod("first", "ci", "first", SLOT, Role.TASK, owner="build", created=1000, started=1000, node="n")
    retry = Pod("retry", "ci", "retry", SLOT, Role.TASK, owner="build", created=1500)
    build = RunRecord("build", TASK_RUN, "ci", "build", started=clock_started, timeout=1000)
    for item in (build, replace(failed, phase=Phase.FAILED), retry):
        cluster.apply(None, item)

    assert budget_end(cluster, retry) == end
