"""From what people keep in a repository to runs that can be predicted, and objects that can be created."""

from pathlib import Path
from textwrap import dedent

import pytest

from moorage.cli.inputs import read_inputs
from moorage.model.errors import InputError
from moorage.model.resources import Resources
from moorage.model.tasks import Mode
from moorage.tekton.catalog import Objects
from moorage.tekton.predict import predict

CLUSTER = str(Path(__file__).parent / "samples" / "cluster.yaml")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *documents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n---\n".join(map(dedent, documents)))
    return name


def tekton(kind, metadata, spec, rest=""):
    return f"apiVersion: tekton.dev/v1\nkind: {kind}\nmetadata: {{{metadata}}}\nspec: {{{spec}}}\n{rest}"


def task(metadata, memory="1Gi"):
    return tekton("Task", metadata, f"steps: [{{image: a, computeResources: {{requests: {{memory: {memory}}}}}}}]")


def run_of(ref, metadata="name: run"):
    return tekton("PipelineRun", metadata, f"pipelineSpec: {{tasks: [{{name: a, taskRef: {ref}}}]}}")


def memory_of(run):
    return [task.requests.to_manifest().get("memory") for task in run.tasks]


def in_a_cluster(inputs):
    """The first run, as the objects alone would make it."""
    return predict(inputs.runs[0][0], Objects(inputs.objects), strict=True)


def one(inputs, kind):
    (found,) = (obj for obj in inputs.objects if obj["kind"] == kind)
    return found


def test_a_run_is_lifted_out_of_a_trigger_template_with_its_defaults():
    ((manifest, run),) = read_inputs([CLUSTER]).runs

    assert (run.namespace, run.name) == ("ci", "build-uid")
    assert manifest["spec"]["workspaces"][1]["volumeClaimTemplate"]["spec"]["resources"]["requests"]["storage"] == "2Gi"


def test_a_made_up_value_skips_no_task_but_a_default_does():
    ((_, run),) = read_inputs([CLUSTER]).runs

    fates = {task.name: (task.pods, task.conditional) for task in run.tasks}
    assert fates == {"clone": (1, False), "publish": (1, True), "sign": (1, True), "announce": (0, False)}
    assert "not given" in run.tasks[1].unknown[0]


def test_a_fault_in_a_trigger_template_is_located_inside_it():
    text = Path(CLUSTER).read_text().replace("pipelineRef: {name: build}", "pipelineRef: {name: absent}")
    line = text[: text.index("absent")].count("\n") + 1

    with pytest.raises(InputError, match=rf"f\.yaml:{line}: PipelineRun ci/build-uid: "):
        read_inputs([write("f.yaml", text)])


def test_a_template_written_into_an_event_listener_is_lifted_too():
    run = "{apiVersion: tekton.dev/v1, kind: PipelineRun, metadata: {name: lifted}, spec: {pipelineRef: {name: p}}}"
    listener = f"""
    apiVersion: triggers.tekton.dev/v1beta1
    kind: EventListener
    metadata: {{name: hook}}
    spec: {{triggers: [{{template: {{ref: other}}}}, {{template: {{spec: {{resourcetemplates: [{run}]}}}}}}]}}
    """
    pipeline = tekton("Pipeline", "name: p", "tasks: [{name: a, taskRef: {name: t}}]")

    assert [run.name for _, run in read_inputs([write("f.yaml", listener, pipeline, task("name: t"))]).runs] == [
        "lifted"
    ]


def test_a_tekton_config_gives_the_mode_and_tektons_other_settings():
    inputs = read_inputs([CLUSTER])

    assert inputs.mode is Mode.PIPELINERUNS
    assert inputs.runs[0][1].tasks[1].constraints.node_selector == (("pool", "ci"),)


def test_the_feature_flags_win_over_a_tekton_config_and_must_name_a_mode():
    flags = "{apiVersion: v1, kind: ConfigMap, metadata: {name: feature-flags}, data: {coschedule: MODE}}"

    assert read_inputs([CLUSTER, write("f.yaml", flags.replace("MODE", "isolate-pipelinerun"))]).mode is Mode.ISOLATE
    with pytest.raises(InputError, match=r"f\.yaml:1: ConfigMap feature-flags: .*Write one of workspaces"):
        read_inputs([write("f.yaml", flags.replace("MODE", "workspace"))])


def test_objects_are_ready_for_a_cluster():
    inputs = read_inputs([CLUSTER])

    assert one(inputs, "Pipeline")["apiVersion"] == "tekton.dev/v1"
    assert one(inputs, "PersistentVolume")["spec"]["claimRef"] == {"name": "cache", "namespace": "ci"}
    assert one(inputs, "Node")["status"]["allocatable"] == {"cpu": "8", "memory": "16Gi", "pods": "110"}
    assert one(inputs, "Node")["metadata"]["labels"]["kubernetes.io/hostname"] == "ci-1"


def test_generated_names_differ_from_each_other_but_not_between_readings():
    path = write("f.yaml", task("name: t"), *[run_of("{name: t}", "generateName: ci-")] * 2)

    first, again = ([run.name for _, run in read_inputs([path]).runs] for _ in range(2))

    assert first == again
    assert len(set(first)) == 2
    assert all(name.startswith("ci-") for name in first)


def test_a_pipeline_with_no_run_gets_one_unless_it_runs_inside_another():
    child = tekton("Pipeline", "name: child", "tasks: [{name: a, taskSpec: {steps: [{image: a}]}}]")
    parent = tekton(
        "Pipeline",
        "name: parent, namespace: ci",
        """params: [{name: url}, {name: os, type: array}, {name: git, properties: {ref: {}}}],
        workspaces: [{name: src}, {name: keys, optional: true}],
        tasks: [
          {name: inner, pipelineRef: {name: child}},
          {name: b, workspaces: [{name: src}], matrix: {params: [{name: os, value: "$(params.os[*])"}]},
           taskSpec: {params: [{name: os}], workspaces: [{name: src}], steps: [{image: a}]}}]""",
    )

    inputs = read_inputs([write("f.yaml", child, parent)])

    ((manifest, run),) = inputs.runs
    assert (run.namespace, run.name) == ("ci", "parent")
    assert [binding["name"] for binding in manifest["spec"]["workspaces"]] == ["src"]
    assert [str(claim) for claim in run.tasks[-1].claims] == ["template:src"]
    assert "matrix" in run.tasks[-1].unknown[0]
    assert "Made up a run for Pipeline parent" in inputs.notes[0]


def test_the_choice_that_a_made_up_run_takes_from_an_enum_skips_no_task():
    when = "[{input: $(params.level), operator: in, values: [full]}]"
    spec = f"params: [{{name: level, enum: [quick, full]}}], tasks: [{{name: a, when: {when}, taskRef: {{name: t}}}}]"

    ((_, run),) = read_inputs([write("f.yaml", task("name: t"), tekton("Pipeline", "name: p", spec))]).runs

    assert (run.tasks[0].pods, run.tasks[0].conditional) == (1, True)


def test_objects_that_name_no_namespace_join_those_that_do():
    pipeline = tekton("Pipeline", "name: p, namespace: ci", "tasks: [{name: a, taskRef: {name: t}}]")

    inputs = read_inputs(
        [write("f.yaml", task("name: t"), pipeline, tekton("PipelineRun", "name: r", "pipelineRef: {name: p}"))]
    )

    assert [run.namespace for _, run in inputs.runs] == ["ci"]
    assert memory_of(in_a_cluster(inputs)) == ["1Gi"]


@pytest.mark.parametrize(
    "ref",
    [
        "{name: t}",
        "{resolver: hub, params: [{name: name, value: t}]}",
        "{resolver: git, params: [{name: pathInRepo, value: task/t/t.yaml}]}",
    ],
)
def test_the_newest_supplied_task_stands_in_for_a_reference_with_no_version(ref):
    write("catalog/t/0.9/t.yaml", task("name: t", "1Gi"))
    write("catalog/t/0.10/t.yaml", task("name: t", "2Gi"), task("name: unused"))

    inputs = read_inputs([write("f.yaml", run_of(ref, "name: run, namespace: ci"))], ["catalog"])

    assert memory_of(inputs.runs[0][1]) == memory_of(in_a_cluster(inputs)) == ["2Gi"]
    assert one(inputs, "Task")["metadata"] == {"name": "t", "namespace": "ci"}


def test_a_supplied_task_does_not_replace_the_namespaces_own_of_that_name():
    tasks = "[{name: a, taskRef: {name: t}}, {name: b, taskRef: {resolver: hub, params: [{name: name, value: t}]}}]"
    path = write(
        "f.yaml", task("name: t", "1Gi"), tekton("PipelineRun", "name: r", f"pipelineSpec: {{tasks: {tasks}}}")
    )

    inputs = read_inputs([path], [write("catalog/t.yaml", task("name: t", "2Gi"))])

    assert memory_of(inputs.runs[0][1]) == memory_of(in_a_cluster(inputs)) == ["1Gi", "2Gi"]


def test_a_finished_run_is_planned_from_its_own_copy_of_the_pipeline_and_without_its_leavings():
    status = "status: {pipelineSpec: {tasks: [{name: a, taskRef: {name: t}}]}}"
    run = tekton("PipelineRun", "name: r, uid: u", "pipelineRef: {name: gone}", status)
    child = tekton("TaskRun", "name: r-a, ownerReferences: [{kind: PipelineRun, uid: u}]", "taskRef: {name: t}")
    pod = "{apiVersion: v1, kind: Pod, metadata: {name: old}, status: {phase: Succeeded}}"

    inputs = read_inputs([write("f.yaml", task("name: t"), run, child, pod)])

    assert [obj["kind"] for obj in inputs.objects] == ["Task", "PipelineRun"]
    assert memory_of(inputs.runs[0][1]) == memory_of(in_a_cluster(inputs)) == ["1Gi"]


PIPELINES_AS_CODE = """
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata:
  name: {{ repo_name }}-on-push
  namespace: "{{ target_namespace }}"
  annotations:
    pipelinesascode.tekton.dev/task: "[git-clone:0.9, buildah]"
spec:
  params:
    - name: branch
      value: {{ source_branch }}
    - name: author
      value: "{{ body.pull_request.user.login }} of {{team}}"
  pipelineSpec:
    params: [{name: branch}, {name: author}]
    tasks:
      - {name: clone, taskRef: {name: git-clone}}
      - name: publish
        taskRef: {name: publish}
        when: [{input: $(params.branch), operator: in, values: [main]}]
"""


def test_a_pipelines_as_code_folder_is_planned_with_its_remote_tasks_unknown():
    write(".tekton/push.yaml", PIPELINES_AS_CODE)
    write(".tekton/tasks/publish.yaml", task("name: publish", "3Gi"))

    inputs = read_inputs(["."])

    ((manifest, run),) = inputs.runs
    clone, publish = run.tasks
    assert (run.namespace, run.name) == ("default", "placeholder-repo-name-on-push")
    assert "{{" not in str(manifest)
    assert "git-clone" in clone.unknown[0]
    assert (publish.pods, publish.conditional, publish.requests) == (1, True, Resources.parse({"memory": "3Gi"}))
    assert "{{ source_branch }}" in inputs.notes[0]


def test_a_task_that_pipelines_as_code_would_not_fetch_is_missing():
    with pytest.raises(InputError, match=r"push\.yaml:20: .*no Task publish"):
        read_inputs([write(".tekton/push.yaml", PIPELINES_AS_CODE)])


def test_a_placeholder_that_must_be_a_quantity_is_explained():
    write(".tekton/f.yaml", task("name: t", "'{{ memory }}'"), run_of("{name: t}"))

    with pytest.raises(InputError, match=r"not a quantity.*was made up"):
        read_inputs([".tekton"])
