"""However a file is saved or laid out, it means the same."""

import codecs
import io
import json
import sys
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from moorage.cli.inputs import read_inputs
from moorage.model.resources import Resources

SAMPLE = Path(__file__).parent / "samples" / "build.yaml"
TEXT = SAMPLE.read_text(encoding="utf-8")
OBJECTS = list(yaml.safe_load_all(TEXT))


def as_printed_by_a_cluster():
    server = {"uid": "1", "resourceVersion": "2", "creationTimestamp": None, "managedFields": [{"manager": "kubectl"}]}
    *rest, run = (obj | {"metadata": obj["metadata"] | server} for obj in OBJECTS)
    del run["metadata"]["uid"]
    status = {"skippedTasks": [{"name": "link", "reason": "PipelineRun was stopping"}], "conditions": []}
    run |= {"status": status, "spec": run["spec"] | {"status": "Cancelled"}}
    return yaml.dump({"apiVersion": "v1", "kind": "List", "items": [*rest, run]})


FORMS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "boms of joined files": TEXT.replace("---\n", "---\n\ufeff").encode(),
    "utf-16 from powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16 with no mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "comments": ("# {{ .Values.x }}\n" + TEXT.replace("spec:\n", "spec: # why\n\n# not\n")).encode(),
    "empty documents": ("---\n" + TEXT.replace("---\n", "---\n# none\n---\n{}\n...\n--- # next\n") + "---").encode(),
    "numbers": TEXT.replace('cpu: "8"', "cpu: 8.0").encode(),
    "anchors": TEXT.replace("taskRef:\n          name: work", "taskRef: &work {name: work}", 1)
    .replace("taskRef:\n          name: work", "taskRef: *work", 1)
    .replace("taskRef:\n          name: work", "taskRef: {<<: *work}")
    .encode(),
    "json list": json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t").encode(),
    "json array": json.dumps(OBJECTS).encode(),
    "json lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "kubectl get": as_printed_by_a_cluster().encode(),
    "an object given twice": f"{TEXT}---\n{yaml.dump(OBJECTS[0])}".encode(),
}


def meaning(*paths):
    inputs = read_inputs([str(path) for path in paths])
    return inputs.objects, [run for _, run in inputs.runs], inputs.notes


@pytest.mark.parametrize("form", FORMS)
def test_form_means_what_the_clean_file_does(tmp_path, form):
    (tmp_path / "f.yaml").write_bytes(FORMS[form])

    assert FORMS[form] != TEXT.encode()
    assert meaning(tmp_path / "f.yaml") == meaning(SAMPLE)


def test_numbers_stand_for_quantities(tmp_path):
    (tmp_path / "f.yaml").write_text(TEXT.replace("500m", "0.5").replace("y: 1Gi", "y: 1e9"), encoding="utf-8")

    _, (run,), _ = meaning(tmp_path / "f.yaml")

    assert run.tasks[0].requests == Resources.parse({"cpu": "500m", "memory": "1G"})


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["utf-16 from powershell"])))

    assert meaning("-") == meaning(SAMPLE)


def test_the_api_servers_own_list_leaves_the_kind_off_its_items(tmp_path):
    items = [{key: node[key] for key in ("metadata", "status")} for node in OBJECTS[:2]]
    (tmp_path / "f.json").write_text(json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": items}))

    assert meaning(tmp_path / "f.json")[0] == meaning(SAMPLE)[0][:2]


def test_a_folder_is_read_to_any_depth_with_its_tekton_folder_and_no_other_hidden_one(tmp_path):
    files = {
        ".tekton/run.yml": yaml.dump(OBJECTS[3]),
        "ci/tasks/work.json": json.dumps(OBJECTS[2]),
        "ci/route.yaml": "{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: web}}",
        "ci/other.yaml": "{apiVersion: spinnaker.example/v1, kind: Pipeline, metadata: {name: web}}",
        "tsconfig.json": "// not JSON\n{",
        ".github/kind.yaml": "kind: [",
        "README.md": "kind: [",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    objects, runs, notes = meaning(tmp_path, tmp_path / "ci")

    assert [obj["kind"] for obj in objects] == ["Task", "PipelineRun"]
    # Pipelines-as-Code copies a Task into the run, so its pods do not get the Task's name as a label.
    [found], [clean] = (
        [[replace(task, labels=()) for task in run.tasks] for run in each] for each in (runs, meaning(SAMPLE)[1])
    )
    assert found == clean
    assert "1 Pipeline and 1 Route" in notes[0]
    assert "tsconfig.json" in notes[1]
