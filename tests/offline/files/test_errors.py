"""Bad input gets one message, with the file, the line, the object and a remedy."""

import json
import random
from pathlib import Path

import pytest
import yaml

from moorage.cli.inputs import read_inputs
from moorage.cli.plan.report import make_report
from moorage.model.errors import InputError, ObjectError
from moorage.model.schema import limits

SAMPLES = Path(__file__).parent / "samples"
TEXT = (SAMPLES / "build.yaml").read_text(encoding="utf-8")


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refuse(text):
        Path("f.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        with pytest.raises(InputError) as raised:
            read_inputs(["f.yaml"])
        return str(raised.value)

    return refuse


def marked_line(text):
    return text[: text.index("#!")].count("\n") + 1


@pytest.mark.parametrize(
    ("old", "new", "subject", "words"),
    [
        ("memory: 20Gi", "memory: 20GB #!", "PipelineRun build", "Write 20Gi."),
        ("memory: 1Gi", "memory: 1gb #!", "Task work", "Write 1Gi."),
        ("memory: 32Gi", "memory: 32GB #!", "Node large", "Write 32Gi."),
        ("memory: 32Gi", "memory: -1 #!", "Node large", "negative"),
        ("- clone\n", "- clnoe #!\n", "PipelineRun build", "clone"),
        ("          name: work", "          name: absent #!", "PipelineRun build", "--tasks DIR"),
        ("    memory: 32Gi", "\tmemory: 32Gi #!", "Node large", "Use spaces."),
        ("---\napiVersion: v1\nkind: Node\nmetadata:", "metadata: #!", "Node small", "add a line `---`"),
        ("name: large", "name: small #!", "Node small", "also at f.yaml:4"),
        ("name: large", "name: Large #!", "Node Large", "lower-case"),
        ("arch: amd64", "arch: 64 #!", "Node small", "Put it in quotes."),
        ("  allocatable:", "  alocatable: #!", "Node small", "Write allocatable."),
        ("status:", "spec: {taints: {key: a}} #!\nstatus:", "Node small", "is a map, not a list"),
        ("status:", "spec: {taints: [{key: a, effect: Never}]} #!\nstatus:", "Node small", "NoSchedule"),
        ("kind: Node", "kind: Node. #!", "Node. small", "Write Node."),
        ("kind: Node", "kind: \uff2e\uff4f\uff44\uff45 #!", "\uff2e\uff4f\uff44\uff45 small", "Write Node."),
        ("kind: Task", "Kind: Task #!", "object work", "Write `kind`"),
        ("tekton.dev/v1\n", "tekton.dev/v1alpha1 #!\n", "Task work", "Write tekton.dev/v1 or"),
        ("tekton.dev/v1\n", "tektn.dev/v1 #!\n", "Task work", "Write tekton.dev/v1 or"),
        ("image: busybox", 'image: "busybox #!', "Task work", "quotes"),
        ("image: busybox", "image: {{ .Values.image }} #!", "Task work", "helm template"),
        ("image: busybox", "image: {{ $image | quote }} #!", "Task work", "helm template"),
        ("image: busybox", 'image: "busybox:{{ .Chart.AppVersion }}" #!', "Task work", "helm template"),
        ("  steps:", "  {{- if .Values.enabled }} #!\n  steps:", "Task work", "helm template"),
        ("  name: work\nspec", '  name: {{ include "ci.name" . }}-work #!\nspec', "Task", "helm template"),
        ("  steps:", "<<<<<<< HEAD #!\n  steps:", "Task work", "merge conflict"),
    ],
)
def test_a_fault_is_named_with_its_line_object_and_remedy(refusal, old, new, subject, words):
    text = TEXT.replace(old, new, 1)

    message = refusal(text)

    assert message.startswith(f"f.yaml:{marked_line(text)}: {subject}: ")
    assert words in message


@pytest.mark.parametrize(
    ("old", "new", "subject", "words"),
    [
        ("{limits: {cpu: 2}}", "{limits: {cpu: two}} #!", "Pod db", "not a quantity"),
        ("operator: In, values: [n1]}]}]", "operator: Is, values: [n1]}]}] #!", "Pod db", "In, NotIn"),
        ("{claimName: cache}}]", "{claimName: ''}}] #!", "Pod db", "claimName is empty"),
        ("volumeBindingMode: WaitForFirstConsumer", "volumeBindingMode: Wait #!", "StorageClass disk", "Immediate"),
        ("  claimRef: {", "  claimref: { #!\n    ", "PersistentVolume pv", "Write claimRef."),
    ],
)
def test_a_fault_in_a_clusters_objects_is_named_in_the_same_way(refusal, old, new, subject, words):
    text = (SAMPLES / "dump.yaml").read_text().replace(old, new, 1)

    message = refusal(text)

    assert message.startswith(f"f.yaml:{marked_line(text)}: {subject}: ")
    assert words in message


@pytest.mark.parametrize("kind", ["TektonConfig", "TriggerTemplate", "StorageClass", "LimitRange"])
def test_a_misspelled_kind_is_not_skipped(refusal, kind):
    text = (SAMPLES / "cluster.yaml").read_text().replace(f"kind: {kind}", f"kind: {kind.lower()}s")

    assert f"Write {kind}." in refusal(text)


def test_a_cycle_is_named(refusal):
    message = refusal(TEXT.replace("- name: clone\n", "- name: clone\n        runAfter: [link]\n"))

    assert all(word in message for word in ("f.yaml:", "PipelineRun build", "cycle", "clone", "link"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"```yaml\n{TEXT}```\n", "1: the line is a Markdown code fence"),
        (TEXT.replace("apiVersion: ", "apiVersion:\xa0", 1), "1: the line has a no-break space"),
        ('// nodes\n{\n "kind": "List"}', "the line is a comment"),
        (f"{{{{- if .Values.enabled }}}}\n{TEXT}{{{{- end }}}}", "1: {{- if .Values.enabled }} is a template"),
        ("error: You must be logged in\nto the server", "not valid YAML"),
        ("apiVersion:\xa0v1\nkind:\xa0Node", "no-break space"),
        ("No resources found", "1: this is plain text"),
        (TEXT.replace("☕", "").encode("latin-1"), "Save the file as UTF-8"),
        (b"\x7fELF\x02\x01\x01\x00", "control character"),
        (TEXT.encode("utf-16")[:-1], "Save it as UTF-8"),
    ],
    ids=range(10),
)
def test_what_is_not_a_manifest_is_named(refusal, text, words):
    assert words in refusal(text)


def test_templates_in_a_script_are_the_scripts_own(tmp_path):
    script = "helm install --set 'x={{ .Values.y }}' && docker inspect -f '{{ .Id }} {{ name }}'"
    (tmp_path / "f.yaml").write_text(TEXT.replace('echo "working"', script), encoding="utf-8")

    task = read_inputs([str(tmp_path / "f.yaml")]).objects[2]

    assert task["spec"]["steps"][0]["script"] == script + "\n"


@pytest.mark.parametrize("use", ["*size", "{<<: *size}", "{<<: [*size]}"])
def test_a_fault_behind_an_alias_in_a_list_is_shown_at_its_anchor(refusal, use):
    text = f"""
    apiVersion: v1
    kind: List
    sizes: &size
      cpu: 1
      memory: 8GB #!
    items:
    - {{apiVersion: v1, kind: Node, metadata: {{name: a}}, status: {{capacity: {{cpu: 1}}}}}}
    - {{apiVersion: v1, kind: Node, metadata: {{generateName: b-}}, status: {{capacity: {use}}}}}
    """

    assert refusal(text).startswith(f"f.yaml:{marked_line(text)}: Node b-: ")


def test_a_later_error_about_an_object_is_located_as_the_user_spelled_it(tmp_path):
    text = TEXT.replace("tekton.dev/v1\n", "tekton.dev/v1beta1\n", 1).replace("computeResources:", "resources: #!", 1)
    (tmp_path / "f.yaml").write_text(text, encoding="utf-8")
    inputs = read_inputs([str(tmp_path / "f.yaml")])

    error = inputs.locate(ObjectError(inputs.objects[2], ("spec", "steps", 0, "computeResources"), "No. Fix it."))

    assert str(error).endswith(f"f.yaml:{marked_line(text)}: Task work: No. Fix it.")


@pytest.mark.parametrize(("path", "words"), [("absent.yaml", "no such file"), (".", "no .yaml, .yml or .json file")])
def test_a_path_with_nothing_to_read_is_named(tmp_path, path, words):
    with pytest.raises(InputError, match=words):
        read_inputs([str(tmp_path / path)])


def chain(link, length):
    return "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} {link.replace('*', f'*a{i}')}\n" for i in range(length))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda: "a: " + "[" * 1_000_000, "nested more than 100 deep"),
        (lambda: "- " * 200_000, "nested more than 100 deep"),
        (lambda: chain("[*]", 200), "nested more than 100 deep"),
        (lambda: chain("[*, *, *, *]", 40), "more than 400,000 values"),
        (lambda: chain("{<<: {x: *}, z: *}", 90), "more than 400,000 values"),
        (lambda: f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "more than 8 MiB"),
        (lambda: "[" + "{}," * 100_001 + "]", "more than 100,000 objects"),
        (lambda: "a: " + "x" * (17 * limits.MIB), "larger than 16 MiB"),
        (lambda: "a: " + "{{ event }}" * 100_001, "more than 100,000 placeholders"),
        (lambda: "\n" * 4_000_001, "more than 4,000,000 lines"),
    ],
)
def test_input_beyond_a_limit_is_refused(refusal, text, words):
    assert words in refusal(text())


def test_a_file_beyond_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "f.yaml").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)

    with pytest.raises(InputError, match="larger than 128 MiB"):
        read_inputs([str(tmp_path / "f.yaml")])


def test_the_limit_on_values_is_for_each_item_of_a_list(tmp_path, monkeypatch):
    monkeypatch.setattr("moorage.model.schema.values.MAX_VALUES", 50)
    nodes = [yaml.safe_load(TEXT.split("---")[0].replace("small", f"node-{i}")) for i in range(20)]
    (tmp_path / "f.yaml").write_text(yaml.dump({"apiVersion": "v1", "kind": "List", "items": nodes}))

    assert len(read_inputs([str(tmp_path / "f.yaml")]).objects) == 20


def fields_of(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from fields_of(value[key])


@pytest.mark.parametrize("sample", sorted(path.name for path in SAMPLES.glob("*.yaml")))
def test_a_field_of_any_wrong_shape_is_planned_or_refused_with_a_line(tmp_path, sample):
    objects = list(yaml.safe_load_all((SAMPLES / sample).read_text(encoding="utf-8")))
    rng, path, refused = random.Random(0), tmp_path / "f.json", 0
    for holder, key in list(fields_of(objects)):
        original = holder[key]
        for holder[key] in rng.sample([None, 7, "x", "", True, [], [None], ["x"], [{}], {}, {"x": [1]}], 2):
            path.write_text(json.dumps(objects))
            try:
                errors = make_report([str(path)], [], None).errors
            except InputError as error:
                errors = [error]
            refused += len(errors)
            assert all(str(error).startswith((f"{path}:1: ", f"{path}: there is no PipelineRun")) for error in errors)
        holder[key] = original
    assert refused
