"""An overlay is rendered or refused. Its base is never planned in its place."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from moorage.model.schema.limits import Allowance
from moorage.offline.files.walk import sources_in
from tests.offline.assembly.support import compile_task, core, memories, only_task, planned, remote, run_of, write

pytestmark = pytest.mark.usefixtures("kubectl")

MEMORY = "/spec/steps/0/computeResources/requests/memory"


def overlay(folder, memory, base="../base"):
    write(f"{folder}/patch.yaml", json.dumps([{"op": "replace", "path": MEMORY, "value": memory}]))
    patches = [{"path": "patch.yaml", "target": {"kind": "Task"}}]
    write(f"{folder}/kustomization.yaml", {"resources": [base], "patches": patches})


@pytest.fixture
def base():
    write("ci/base/all.yaml", compile_task("1Gi"), run_of({"name": "compile"}))
    write("ci/base/kustomization.yaml", {"resources": ["all.yaml"]})
    overlay("ci/prod", "24Gi")


@pytest.mark.parametrize("path", ["ci", "ci/prod", "ci/prod/kustomization.yaml"])
def test_the_overlay_is_planned_however_it_is_reached(base, path):
    assert only_task(path) == ("24Gi", "")


@pytest.mark.parametrize("path", ["ci/base", "ci/base/all.yaml"])
def test_a_base_that_is_asked_for_is_planned(base, path):
    assert only_task(path) == ("1Gi", "")


def test_each_overlay_is_planned_with_its_own_objects(base):
    overlay("ci/dev", "2Gi")

    assert memories(planned("ci", "--strict")) == ["24Gi", "2Gi"]


def test_a_run_beside_a_kustomization_uses_what_that_renders():
    write("ci/base/task.yaml", compile_task("1Gi"))
    write("ci/base/kustomization.yaml", {"resources": ["task.yaml"]})
    write("ci/base/run.yaml", run_of({"name": "compile"}))
    overlay("ci/prod", "24Gi")

    assert only_task("ci") == ("24Gi", "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("resources: [../base, absent.yaml]", "kubectl kustomize ci/prod | moorage plan -"),
        ("resources: [../base, 'http://127.0.0.1:9/x.yaml']", "would download http://127.0.0.1:9/x.yaml"),
        ("resources: [../base", "not valid YAML"),
    ],
)
def test_an_overlay_that_cannot_be_rendered_leaves_no_plan(base, text, words):
    write("ci/prod/kustomization.yaml", text)

    report = planned("ci", exit_code=2)

    assert report["runs"] == []
    assert words in report["errors"][0]["message"]


def test_with_no_program_the_command_to_pipe_in_is_given(base, monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))

    report = planned("ci", exit_code=2)

    assert report["runs"] == []
    assert "`kubectl kustomize ci/prod | moorage plan -`" in report["errors"][0]["message"]


def test_a_broken_kustomization_of_other_things_costs_a_note(base):
    write("ci/web/service.yaml", core("Service", "web"), "a: [")
    write("ci/web/kustomization.yaml", {"resources": ["service.yaml"]})

    assert "ci/web/kustomization.yaml" in planned("ci")["notes"][0]


def test_a_library_may_build_one_version_on_another():
    write("lib/compile/0.1/compile.yaml", compile_task("1Gi", "0.1"))
    write("lib/compile/0.1/kustomization.yaml", {"resources": ["compile.yaml"]})
    overlay("lib/compile/0.2", "24Gi", "../0.1")
    runs = (run_of(remote("hub", name="compile", version=version), f"r{version}") for version in ("0.1", "0.2"))

    report = planned(write("runs.yaml", *runs), "--tasks", "lib", "--strict")

    assert [run["tasks"][0]["requests"]["memory"] for run in report["runs"]] == ["1Gi", "24Gi"]


def test_a_librarys_overlay_comes_before_its_base(base):
    assert only_task(write("run.yaml", run_of({"name": "compile"})), "--tasks", "ci") == ("24Gi", "")


def test_every_way_to_name_a_file_renders_as_it_does_in_kubectl(base):
    def builtin(kind, name, **fields):
        local = {"config.kubernetes.io/local-config": "true"}
        return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": name, "annotations": local}, **fields}

    def label(name):
        return {"apiVersion": "tekton.dev/v1", "kind": "Task", "metadata": {"name": "compile", "labels": {name: "y"}}}

    names = [{"path": "metadata/name"}]
    copied = {"source": {"kind": "ConfigMap", "fieldPath": "data.A"}, "targets": [{"select": {"kind": "Task"}}]}
    write("ci/all/plugins/z.yaml", builtin("PrefixTransformer", "z", prefix="first-", fieldSpecs=names))
    write("ci/all/plugins/a.yaml", builtin("PrefixTransformer", "a", prefix="second-", fieldSpecs=names))
    write("ci/all/plugins/kustomization.yaml", {"resources": ["z.yaml", "a.yaml"]})
    write("ci/part/kustomization.yaml", {"kind": "Component", "commonAnnotations": {"note": "\N{ROCKET} \\ud83d\n"}})
    copied["targets"][0] |= {"fieldPaths": ["metadata.labels.copied"], "options": {"create": True}}
    files = {"a.env": "A=b", "sub/b.txt": "text", "copy.yaml": copied, **{f"{n}.yaml": label(n) for n in "pqr"}}
    for name, content in files.items():
        write(f"ci/all/{name}", content)
    Path("ci/all/link.txt").symlink_to("sub/b.txt")
    fields = {
        "Resources": ["../prod/"],
        "components": ["../part"],
        "configMapGenerator": [{"name": "c", "envs": ["a.env"], "files": ["sub/b.txt", "key=./link.txt", "link.txt"]}],
        "patches": [{"path": "p.yaml"}],
        "patchesStrategicMerge": ["q.yaml", yaml.dump(label("s"))],
        "replacements": [{"path": "copy.yaml"}],
        "transformers": [yaml.dump(builtin("PatchTransformer", "p", path="r.yaml")), "plugins"],
    }
    write("ci/all/kustomization.yaml", fields)

    (rendered,) = sources_in(["ci/all/kustomization.yaml"], Allowance(), with_bases=False, download=None)

    assert b"second-first-compile" in rendered.text
    assert rendered.text == subprocess.run(["kubectl", "kustomize", "ci/all"], capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"ci/base/all.yaml": "kind: Task\n"}, "ci/base/all.yaml"),
        ({"ci/base/kustomization.yaml": "resources: [all.yaml, ../prod]"}, "builds on itself"),
        ({"ci/base/kustomization.yml": "resources: []"}, "has both kustomization.yaml and kustomization.yml"),
        ({"ci/base/kustomization.yaml": "resources: [all.yaml"}, "ci/base/kustomization.yaml:"),
        ({"ci/prod/kustomization.yaml": "resources: [../base/all.yaml]", ".git": ""}, "no file outside the folder"),
        ({"ci/prod/kustomization.yaml": "resources: [../base, [a]]"}, "an entry of resources is not text"),
        ({"ci/prod/kustomization.yaml": "resources: [../base]\nresorces: []"}, "resorces is no field"),
        ({"ci/prod/kustomization.yaml": "- ../base"}, "this is not a map"),
    ],
)
def test_a_fault_is_told_with_the_users_own_names(base, files, words):
    for name, text in files.items():
        write(name, text)

    message = planned("ci/prod", exit_code=2)["errors"][0]["message"]

    assert words in message
    assert "moorage-" not in message


def test_a_wrapper_that_needs_the_users_environment_is_passed_over(base, monkeypatch):
    Path(write("shims/kustomize", '#!/bin/sh\nexec version-manager kustomize "$@"\n')).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('shims').absolute()}{os.pathsep}{os.environ['PATH']}")
    assert only_task("ci") == ("24Gi", "")

    monkeypatch.setenv("PATH", str(Path("shims").absolute()))
    assert "and not a wrapper" in planned("ci", exit_code=2)["errors"][0]["message"]
