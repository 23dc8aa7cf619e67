"""`moorage sizes --suggest` and `--report`."""

import pytest
import yaml

from moorage.cli.inspection.suggestions import Suggestions, suggestion_for
from moorage.cli.operate.sizes import suggestions
from moorage.cli.operate.sizes_page import as_html
from moorage.kube.histories import record_manifest
from moorage.model.resources import Resources
from moorage.model.samples import Lesson, Sample, Seen, TaskHistory
from moorage.model.sizes import MI, Steps, Subject
from moorage.placement.learning.records import learn
from moorage.tekton.limits import Limits
from tests.cli.browser import HOSTILE, contrast, in_browser
from tests.cli.inspection.commands import run
from tests.sandbox.manifests import node, pipeline_run, storage_class, task

NOW, THREE = 2_000_000_000, Steps(3)


def record(*peaks, subject=Subject("app"), name="build", steps=THREE, seen=Seen.PEAK, **asked):  # noqa: B008
    found = None
    for index, peak in enumerate(peaks):
        history = TaskHistory((Sample(str(index), NOW, 60, peak, seen, cpu=1000),), steps=steps, **asked)
        found = learn(found, Lesson("default", subject, {name: history}), NOW)
    return {"name": subject.record_name, "namespace": "default"}, found


def suggested(*peaks, limits=(), **options):
    return suggestion_for(*record(*peaks, **options), list(limits))


def container_range(**fields):
    amounts = {name: {} for name in ("min", "max", "default", "default_request", "ratio")}
    return Limits("range", False, **amounts | {name: {"memory": amount} for name, amount in fields.items()})


def test_request_covers_the_size_and_divides_evenly_among_the_steps():
    [spec] = suggested(6000).spec["taskRunSpecs"]

    assert spec == {"pipelineTaskName": "build", "computeResources": {"requests": {"cpu": "1020m", "memory": "6624Mi"}}}


def test_what_the_steps_had_is_kept_since_tekton_would_drop_it():
    steps = Steps(2, {"ephemeral-storage": "2Gi"}, {"memory": "16Gi", "cpu": "2"})

    resources = suggested(6000, steps=steps).spec["taskRunSpecs"][0]["computeResources"]

    assert resources["limits"] == {"cpu": "2", "memory": "16Gi"} and resources["requests"]["ephemeral-storage"] == "2Gi"


def test_each_steps_share_keeps_to_the_limit_ranges_minimum_and_ratio():
    for limits, least in (
        (container_range(min=1024 * MI), "3Gi"),
        (container_range(default=8192 * MI, ratio=2000), "12Gi"),
    ):
        resources = suggested(500, limits=[limits]).spec["taskRunSpecs"][0]["computeResources"]

        assert resources["requests"]["memory"] == least


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"steps": Steps(2, {"nvidia.com/gpu": "1"})}, "nvidia.com/gpu"),
        ({"name": "child/build"}, "child pipeline"),
        ({"limits": [container_range(max=4096 * MI, default=4096 * MI)]}, "more than a LimitRange allows"),
    ],
)
def test_nothing_is_suggested_that_would_break_the_task(options, why):
    found = suggested(6000, **options)

    assert found.spec == {} and why in found.remarks[0].message


def test_task_that_was_killed_at_its_limit_is_flagged_and_gets_a_higher_one():
    found = suggested(2048, seen=Seen.RAN_OUT, steps=Steps(1, {}, {"memory": "2Gi"}), memory_limit=2048)

    assert [remark.flag for remark in found.remarks] == ["NearLimit"]
    assert Resources.parse(found.spec["taskRunSpecs"][0]["computeResources"]["limits"])["memory"] > 3072 * MI


def test_request_far_above_the_use_is_flagged():
    assert [remark.flag for remark in suggested(1000, memory_request=8192).remarks] == ["OverRequested"]
    assert suggested(1000, memory_request=2048).remarks == []


def test_task_run_by_itself_gets_resources_of_its_own():
    assert list(suggested(900, subject=Subject("build", is_task=True)).spec) == ["computeResources"]


def test_names_cannot_break_out_of_the_yamls_comments():
    name = "x\nspec: {timeouts: 0}\u2028#\x1b"
    printed = "\n".join(
        suggestions(Suggestions([suggested(900, subject=Subject(name, name), name=name, memory_request=9000)]))
    )

    assert yaml.safe_load(printed)["spec"].keys() == {"taskRunSpecs"} and "\x1b" not in printed


async def test_suggestion_is_admitted_under_a_limit_range_that_the_bare_size_would_break(sandbox):
    item = {"type": "Container", "min": {"memory": "256Mi", "cpu": "500m"}, "default": {"memory": "512Mi", "cpu": "1"}}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [item]}}
    meta, learned = record(6000)
    await sandbox.apply(node("only"), storage_class(), limit_range, record_manifest(learned, meta))
    build = task("build", None, "src")
    build["taskSpec"]["steps"] = [build["taskSpec"]["steps"][0] | {"name": name} for name in "abc"]

    patch = yaml.safe_load(await run(sandbox.plane.kubeconfig, "sizes", "app", False, True))
    await sandbox.apply(pipeline_run("app", build, **patch["spec"]))

    assert (await sandbox.ended("app"))[0].succeeded
    assert sandbox.pods(task="build")[0].requests == Resources.parse({"cpu": "1500m", "memory": "6624Mi"})


@pytest.mark.parametrize(("dark", "width"), [(False, 1200), (True, 420)])
def test_page_draws_each_run_to_scale_beside_the_request_and_the_limit(tmp_path, dark, width):
    hostile = f"{HOSTILE}\nnext"
    meta, learned = record(
        1024, 3900, subject=Subject(hostile, hostile), name=hostile, memory_request=2048, memory_limit=4096
    )

    seen = in_browser(as_html([record_manifest(learned, meta)], "default"), tmp_path, dark, width)

    assert seen["plots"][0] == {"use": [25, 95], "request": [50], "limit": [100]}
    assert (seen["active"], seen["overflow"]) == (0, 0)
    assert (
        "<script>alert(1)</script>" in seen["text"] and "\\nnext" in seen["text"] and "is killed at 4Gi" in seen["text"]
    )
    assert min(map(contrast, seen["colours"])) >= 4.5
