"""Which runs share what was learned."""

import json
import re

import pytest

from moorage.model.sizes import Sizing, Subject
from moorage.tekton.live import read_run

PAC = "pipelinesascode.tekton.dev/"


def record(name="run-x7k2p", kind="PipelineRun", params=None, ref=None, **meta):
    spec = {
        "params": _params(params or {}),
        **({"taskRef" if kind == "TaskRun" else "pipelineRef": ref} if ref else {}),
    }
    meta = {"uid": name, "name": name, "namespace": "ci", "resourceVersion": "1", **meta}
    return read_run(kind, json.dumps({"metadata": meta, "spec": spec}).encode()).record


def subject(*args, **named):
    return record(*args, **named).subject


def _params(values):
    return [{"name": name, "value": value} for name, value in values.items()]


def resolved(resolver, **params):
    return {"resolver": resolver, "params": _params(params)}


def from_git(revision="main", url="https://example.test/org/catalog.git", path="pipelines/build.yaml"):
    return resolved("git", url=url, revision=revision, pathInRepo=path)


def from_bundle(bundle):
    return resolved("bundles", bundle=bundle, name="build", kind="pipeline")


def of_konflux(component, scenario=""):
    labels = {"appstudio.openshift.io/application": "shop", "appstudio.openshift.io/component": component}
    return labels | ({"test.appstudio.openshift.io/scenario": scenario} if scenario else {})


SAME = {
    "reference": ({"name": "a", "ref": {"name": "build"}}, {"name": "b", "ref": {"name": "build"}}),
    "generateName": ({"name": "app-abcde", "generateName": "app-"}, {"name": "app-fghij", "generateName": "app-"}),
    "commit in generateName": ({"generateName": "app-3f2a9c1-"}, {"generateName": "app-b7e04d2-"}),
    "numbered names": ({"name": "nightly-41"}, {"name": "nightly-42"}),
    "git revisions": ({"name": "a", "ref": from_git("main")}, {"name": "b", "ref": from_git("3f2a9c1")}),
    "bundle tags": ({"ref": from_bundle("r.test:5000/p:1.0")}, {"ref": from_bundle("r.test:5000/p@sha256:abc")}),
    "branches over http": (
        {"ref": resolved("http", url="https://raw.test/org/app/main/ci/build.yaml")},
        {"ref": resolved("http", url="https://raw.test/org/app/fix/ci/build.yaml")},
    ),
    "ssh and https": (
        {"params": {"git-url": "git@example.test:org/app.git", "git-revision": "main"}},
        {"params": {"git-url": "https://example.test/org/app", "git-revision": "fix"}},
    ),
    "pull requests": (
        {"params": {"repo-url": "https://example.test/org/app", "git-pr-url": "https://example.test/org/app/pull/1"}},
        {"params": {"repo-url": "https://example.test/org/app", "git-pr-url": "https://example.test/org/app/pull/2"}},
    ),
    "Pipelines-as-Code": (
        {"name": "a", "labels": {PAC + "repository": "app", PAC + "original-prname": "on-push", PAC + "sha": "1"}},
        {"name": "b", "labels": {PAC + "repository": "app", PAC + "original-prname": "on-push", PAC + "sha": "2"}},
    ),
    "annotation": (
        {"ref": {"name": "a"}, "annotations": {"moorage.dev/sizes-key": "app"}},
        {"ref": {"name": "b"}, "annotations": {"moorage.dev/sizes-key": "app"}},
    ),
    "TaskRuns": ({"name": "a", "kind": "TaskRun", "ref": {"name": "t"}}, {"kind": "TaskRun", "ref": {"name": "t"}}),
}
APART = {
    "references": ({"ref": {"name": "build"}}, {"ref": {"name": "release"}}),
    "numbered pipelines": ({"generateName": "java-8-"}, {"generateName": "java-17-"}),
    "repositories in a parameter": (
        {"ref": {"name": "build"}, "params": {"url": "https://example.test/org/app"}},
        {"ref": {"name": "build"}, "params": {"url": "https://example.test/org/site"}},
    ),
    "repositories of Pipelines-as-Code": (
        {"labels": {PAC + "repository": "app", PAC + "original-prname": "on-push"}},
        {"labels": {PAC + "repository": "site", PAC + "original-prname": "on-push"}},
    ),
    "repositories of a resolver": ({"ref": from_git()}, {"ref": from_git(url="https://example.test/org/other")}),
    "folders of a resolver": ({"ref": from_git(path="go/ci.yaml")}, {"ref": from_git(path="java/ci.yaml")}),
    "Konflux components": ({"labels": of_konflux("api")}, {"labels": of_konflux("web")}),
    "Konflux scenarios": ({"labels": of_konflux("api", "e2e")}, {"labels": of_konflux("api", "scan")}),
    "a Task and a Pipeline": ({"ref": {"name": "build"}}, {"kind": "TaskRun", "ref": {"name": "build"}}),
}


@pytest.mark.parametrize("pair", SAME.values(), ids=SAME)
def test_runs_of_one_pipeline_share_a_record(pair):
    assert subject(**pair[0]).record_name == subject(**pair[1]).record_name


@pytest.mark.parametrize("pair", APART.values(), ids=APART)
def test_runs_of_different_things_do_not(pair):
    assert subject(**pair[0]).record_name != subject(**pair[1]).record_name


def test_no_credential_in_an_address_is_kept():
    found = subject(ref={"name": "build"}, params={"repo-url": "https://bot:s3cret@example.test/org/app?token=s3cret"})

    assert found == Subject("build", "example.test/org/app")


@pytest.mark.parametrize("key", ["Ünïcode / and\nlines", "-", "x" * 5000, "../../etc"])
def test_any_key_gives_a_name_that_kubernetes_takes(key):
    name = subject(annotations={"moorage.dev/sizes-key": key}).record_name

    assert re.fullmatch(r"[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name)


def test_parameters_of_other_types_are_passed_over():
    assert subject(ref={"name": "build"}, params={"git-urls": ["a"], "repo": {"url": "b"}}) == Subject("build")


@pytest.mark.parametrize(("asked", "sizing"), [("off", "off"), ("False", "off"), ("observe", "observe"), ("", "use")])
def test_run_can_opt_out(asked, sizing):
    assert record(annotations={"moorage.dev/sizes": asked}).sizing is Sizing(sizing)
