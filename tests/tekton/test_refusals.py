"""What Tekton or the API server would refuse: an error for files, a remark in a cluster."""

import pytest

from moorage.model.errors import ObjectError
from moorage.tekton.catalog import Objects
from moorage.tekton.predict import predict
from tests.tekton.builders import limit_range, params, run, settings, spec, step, task, tasks_of, tekton

TASKS = "spec.pipelineSpec.tasks"
EXCLUSIVE = {"spec": {"accessModes": ["ReadWriteOncePod", "ReadWriteOnce"]}}


def sized(**resources):
    return task("a", taskSpec={"steps": [step(computeResources=resources), step()]})


def for_a(**fields):
    return run(task("a"), taskRunSpecs=[{"pipelineTaskName": "a", **fields}])


REFUSED = {
    "cycle": (run(task("a", "b"), task("b", "a")), f"{TASKS}.1.runAfter.0", "b after a after b"),
    "self": (run(task("a", "a")), f"{TASKS}.0.runAfter.0", "a after a"),
    "runAfter": (run(task("build"), task("a", "biuld")), f"{TASKS}.1.runAfter.0", "Did you mean build?"),
    "twice": (run(task("a"), task("a")), f"{TASKS}.1.name", "Rename one"),
    "name": (run(task("a"), task("B/c")), f"{TASKS}.1.name", "lower-case"),
    "no Task": (run(task("a", taskRef={"name": "gone"})), f"{TASKS}.0.taskRef.name", "no Task gone"),
    "no result": (run(task("b"), task("a", params=params(p="$(tasks.b.results.r)"))), f"{TASKS}.1", "no such result"),
    "no param": (run(task("a", taskSpec=spec(params=[{"name": "p"}]))), f"{TASKS}.0", "needs parameter p"),
    "unbound": (run(task("a", workspaces=[{"name": "src"}])), f"{TASKS}.0.workspaces.0", "does not bind"),
    "quantity": (
        run(sized(requests={"memory": "20GB"})),
        f"{TASKS}.0.taskSpec.steps.0.computeResources.requests.memory",
        "Write 20Gi",
    ),
    "over limit": (
        run(sized(requests={"cpu": 2}, limits={"cpu": 1})),
        f"{TASKS}.0.taskSpec.steps.0.computeResources",
        "above its limit",
    ),
    "gpu": (run(sized(requests={"example.com/gpu": 1})), f"{TASKS}.0.taskSpec.steps.0.computeResources", "Set a limit"),
    "shape": (run(task("a", runAfter="b"), task("b")), f"{TASKS}.0.runAfter", "is a string, not a list"),
    "unquoted": (
        for_a(podTemplate={"nodeSelector": {"ssd": True}}),
        "spec.taskRunSpecs.0.podTemplate.nodeSelector.ssd",
        "Put it in quotes",
    ),
    "selector": (for_a(podTemplate={"nodeSelector": {"a": "$(params.x)"}}), f"{TASKS}.0", "Give the task that"),
    "stepSpecs": (for_a(stepSpecs=[{"name": "gone"}]), "spec.taskRunSpecs.0.stepSpecs.0.name", "no step named"),
    "modes": (
        run(task("a"), workspaces=[{"name": "src", "volumeClaimTemplate": EXCLUSIVE}]),
        "spec.workspaces.0.volumeClaimTemplate.spec.accessModes",
        "cannot be combined",
    ),
    "matrix": (
        run(task("a", matrix={"params": [{"name": f"p{n}", "value": list("abcdefghij")} for n in range(40)]})),
        f"{TASKS}.0.matrix",
        "the limit is 256",
    ),
    "CEL": (run(task("a", when=[{"cel": "1 +"}])), f"{TASKS}.0.when", "cannot be evaluated"),
}
each_fault = pytest.mark.parametrize(("manifest", "path", "words"), REFUSED.values(), ids=list(REFUSED))


def refusal(manifest, *objects):
    with pytest.raises(ObjectError) as caught:
        predict(manifest, Objects(objects), strict=True)
    return caught.value


@each_fault
def test_fault_in_a_file_is_an_error_at_its_field(manifest, path, words):
    error = refusal(manifest)

    assert error.obj is manifest
    assert ".".join(map(str, error.path)) == path
    assert words in error.problem


@each_fault
def test_fault_in_a_cluster_is_reported_and_the_tasks_are_kept(manifest, path, words):
    predicted = predict(manifest, Objects([]), strict=False)

    assert "a" in [task.name for task in predicted.tasks]
    assert words in " ".join([*predicted.unknown, *(remark for task in predicted.tasks for remark in task.unknown)])


def test_error_points_into_a_v1beta1_object_as_it_is_spelled():
    old = tekton("Task", "old", {"steps": [{"image": "busybox", "resources": {"limits": {"cpu": "two"}}}]})
    old["apiVersion"] = "tekton.dev/v1beta1"

    error = refusal(run(task("a", taskRef={"name": "old"})), old)

    assert error.obj is old
    assert error.path == ("spec", "steps", 0, "resources", "limits", "cpu")


@pytest.mark.parametrize(
    ("field", "remedy"),
    [("resources", "In tekton.dev/v1 it is computeResources."), ("computeResource", "Did you mean computeResources?")],
)
def test_misspelt_field_is_refused_in_a_file_and_passed_over_in_a_cluster(field, remedy):
    manifest = run(task("a", taskSpec={"steps": [{"image": "busybox", field: {"requests": {"cpu": 1}}}]}))

    error = refusal(manifest)

    assert (error.path[-1], error.problem.endswith(remedy)) == (field, True)
    assert tasks_of(manifest, strict=False)["a"].unknown == ()


def test_null_fields_count_as_absent():
    assert tasks_of(run(task("a", runAfter=None, when=None, matrix=None), params=None))["a"].pods == 1


def test_matrix_is_as_wide_as_tekton_is_set_to_allow():
    wide = run(task("a", matrix={"params": params(n=[str(n) for n in range(300)])}))

    assert tasks_of(wide, settings("config-defaults", default_max_matrix_combinations_count="300"))["a"].pods == 300
    assert "is 299" in refusal(wide, settings("config-defaults", default_max_matrix_combinations_count="299")).problem


def test_pod_beyond_a_limit_range_is_refused():
    assert "LimitRange small" in refusal(run(sized(limits={"cpu": 4})), limit_range("small", max={"cpu": 2})).problem


def test_feature_is_refused_only_where_its_flag_is_known_to_be_off():
    manifest = run(task("a", pipelineSpec={"tasks": [task("inner")]}))

    assert "a/inner" in tasks_of(manifest, settings("feature-flags", coschedule="disabled"))
    assert "alpha" in refusal(manifest, settings("feature-flags", enable_api_fields="beta")).problem


def test_pipeline_inside_itself_is_refused():
    again = task("again", pipelineRef={"name": "loop"})

    assert "inside itself" in refusal(run(again), tekton("Pipeline", "loop", {"tasks": [again]})).problem


def test_undeclared_parameter_of_a_pipeline_is_refused():
    pipeline = tekton("Pipeline", "p", {"params": [{"name": "tag", "default": ""}], "tasks": [task("a")]})
    pipeline["spec"]["tasks"][0]["params"] = params(p="$(params.tags)")

    assert "Did you mean tag?" in refusal(tekton("PipelineRun", "r", {"pipelineRef": {"name": "p"}}), pipeline).problem


def test_parameters_that_double_each_other_are_refused():
    manifest = run(task("a"))
    doubling = [{"name": f"p{n}", "default": f"$(params.p{n + 1})" * 20} for n in range(10)]
    manifest["spec"]["pipelineSpec"]["params"] = [*doubling, {"name": "p10", "default": "x" * 100}]

    assert "expand to more than" in refusal(manifest).problem
