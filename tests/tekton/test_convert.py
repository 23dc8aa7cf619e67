from moorage.tekton.convert import to_v1


def test_run_is_moved_to_its_v1_fields_without_changing_the_original():
    resources = {"requests": {"cpu": 1}}
    step = {"name": "s", "resources": resources, "tty": True}
    old = {
        "apiVersion": "tekton.dev/v1beta1",
        "kind": "PipelineRun",
        "spec": {
            "timeout": "5m",
            "serviceAccountName": "ci",
            "pipelineSpec": {"tasks": [{"taskSpec": {"steps": [step]}}, {"taskRef": {"name": "t", "bundle": "r/b"}}]},
            "taskRunSpecs": [{"taskPodTemplate": {}, "stepOverrides": [{"name": "s", "resources": resources}]}],
        },
    }

    new = to_v1(old)

    converted = {"name": "s", "computeResources": resources}
    bundle = [{"name": "bundle", "value": "r/b"}, {"name": "name", "value": "t"}, {"name": "kind", "value": "task"}]
    assert new["apiVersion"] == "tekton.dev/v1"
    assert new["spec"] == {
        "timeouts": {"pipeline": "5m"},
        "taskRunTemplate": {"serviceAccountName": "ci"},
        "pipelineSpec": {
            "tasks": [{"taskSpec": {"steps": [converted]}}, {"taskRef": {"resolver": "bundles", "params": bundle}}]
        },
        "taskRunSpecs": [{"podTemplate": {}, "stepSpecs": [converted]}],
    }
    assert step == {"name": "s", "resources": resources, "tty": True}


def test_step_action_stays_v1beta1():
    action = {"apiVersion": "tekton.dev/v1beta1", "kind": "StepAction", "spec": {"image": "busybox"}}

    assert to_v1(action) == action
