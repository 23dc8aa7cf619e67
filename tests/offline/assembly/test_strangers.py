"""No file makes `plan` or `try` run a program of its choice, read outside its repository, or reach the network.

Kustomize is the real one. Each program, file and server that must not be reached is made by the test.
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.model.errors import InputError
from moorage.offline.files.kustomize.fields import Unrenderable
from moorage.offline.files.kustomize.program import Program
from tests.offline.assembly.support import compile_task, invoke, only_task, planned, run_of, write

pytestmark = pytest.mark.usefixtures("kubectl")

RUN = run_of({"name": "compile"})
SECRET = "77Gi"


@pytest.fixture(autouse=True)
def beside_a_secret(in_a_folder_of_its_own, monkeypatch):
    """The repository is `repo`, and the present folder holds both it and `outside`."""
    write("outside/task.yaml", compile_task(SECRET))
    write("outside/kustomization.yaml", {"resources": ["task.yaml"]})
    write("repo/.git/task.yaml", compile_task(SECRET))
    write("repo/ci/run.yaml", RUN)
    monkeypatch.setattr("moorage.offline.files.kustomize.program.RENDER_SECONDS", 5)


class Listener:
    """Answers nothing. The system keeps each connection that is made, so none is missed."""

    def __init__(self, listening):
        self._socket = listening
        self.host = f"127.0.0.1:{listening.getsockname()[1]}"
        listening.setblocking(False)

    def was_reached(self):
        try:
            self._socket.accept()[0].close()
        except BlockingIOError:
            return False
        return True


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield Listener(listening)


def script(name, then=""):
    """A program that leaves the file `ran` in the present folder."""
    Path(write(name, f"#!/bin/sh\necho >> {Path.cwd()}/ran\n{then}\n")).chmod(0o755)
    return Path(name).absolute()


def refused(*paths):
    """What `plan` says. `try` says the same, before it starts anything."""
    result = invoke(*paths, "-o", "json", exit_code=2)
    assert SECRET not in result.output
    message = json.loads(result.stdout)["errors"][0]["message"]
    tried = CliRunner().invoke(app, ["try", *paths, "--binaries", "absent"])
    assert isinstance(tried.exception, InputError)
    assert message in str(tried.exception)
    return message


def plugin(kind, version="builtin", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "it"}, **fields}


def naming(url):
    """Kustomizations, by the way in which each has kustomize load the URL."""
    patcher = plugin("PatchTransformer", path=url)
    return {
        "capital": {"Resources": [url]},
        "long s": {"re\u017fources": [url]},
        "equals sign": {"resources": [f"{url}=run.yaml"]},
        "patch": {"patches": [{"PATH": url}]},
        "merge patch": {"PatchesStrategicMerge": [url]},
        "schema": {"openapi": {"path": f"{url}=run.yaml"}},
        "crds": {"CRDs": [url]},
        "configurations": {"Configurations": [url]},
        "replacements": {"Replacements": [{"Path": url}]},
        "generator's file": {"configMapGenerator": [{"name": "c", "files": [f"key={url}"], "Envs": [url]}]},
        "inline plugin": {"transformers": [json.dumps(patcher)]},
        "plugin's file": {"transformers": ["patcher.txt"]},
        "patched plugin": {"transformers": ["plugins"]},
    }


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("way", naming(""))
def test_no_field_of_a_kustomization_reaches_a_server(listener, way, scheme):
    url = f"{scheme}://{listener.host}/x"
    write("repo/ci/patcher.txt", plugin("PatchTransformer", Path=url))
    write("repo/ci/plugins/patcher.txt", plugin("PatchTransformer", path="harmless"))
    patch = {"target": {"name": "it"}, "patch": json.dumps([{"op": "replace", "path": "/path", "value": url}])}
    write("repo/ci/plugins/kustomization.yaml", {"resources": ["patcher.txt"], "patches": [patch]})
    fields = naming(url)[way]
    own = {} if any(key.casefold() == "resources" for key in fields) else {"resources": ["run.yaml"]}
    write("repo/ci/kustomization.yaml", own | fields)

    message = refused("repo/ci/kustomization.yaml")

    assert not listener.was_reached()
    assert f"would download {url}" in message


@pytest.mark.parametrize("field", ["Resources", "Bases", "Components", "Generators"])
def test_git_is_not_run_for_a_base(monkeypatch, listener, field):
    monkeypatch.setenv("PATH", f"{script('bin/git').parent}{os.pathsep}{os.environ['PATH']}")
    write("repo/ci/kustomization.yaml", {field: [f"ssh://git@{listener.host}/ci/tasks?ref=main"]})

    refused("repo/ci")

    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"generators": ["function.txt"]},
        {"generators": [json.dumps(plugin("HelmChartInflationGenerator", name="chart"))]},
        {"helmCharts": [{"name": "chart"}]},
    ],
)
def test_no_plugin_runs_a_program_even_where_the_users_kustomize_allows_it(monkeypatch, fields):
    flags = f"--enable-alpha-plugins --enable-helm --helm-command {script('helm')}"
    write("bin/kustomize", f'#!/bin/sh\nshift\nexec {shutil.which("kubectl")} kustomize {flags} "$@"\n')
    Path("bin/kustomize").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KUSTOMIZE_PLUGIN_HOME", str(script("plugins/example.com/v1/mine/Mine").parents[3]))
    write("repo/ci/function.txt", plugin("Mine", "example.com/v1"))
    write("repo/ci/kustomization.yaml", {"resources": ["run.yaml"], **fields})

    message = refused("repo/ci")

    assert not Path("ran").exists()
    assert "which Moorage does not" in message


def test_a_program_among_the_files_is_not_taken_for_kustomize(monkeypatch):
    script("repo/kustomize")
    write("repo/ci/task.yaml", compile_task("1Gi"))
    write("repo/ci/kustomization.yaml", {"resources": ["run.yaml", "task.yaml"]})
    monkeypatch.setenv("PATH", f"repo{os.pathsep}{os.environ['PATH']}")

    assert only_task("repo/ci") == ("1Gi", "")
    assert not Path("ran").exists()


def test_the_renderer_gets_nothing_of_the_users_environment(monkeypatch):
    kubectl, env = shutil.which("kubectl"), shutil.which("env")
    script("bin/kustomize", f'{env} > {Path.cwd()}/seen\nshift\nexec {kubectl} kustomize "$@"')
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CI_TOKEN", "secret")
    write("repo/ci/kustomization.yaml", {"resources": ["run.yaml"]})
    write("repo/ci/task.yaml", compile_task("1Gi"))

    assert only_task("repo/ci") == ("1Gi", "")
    seen = dict(line.split("=", 1) for line in Path("seen").read_text().splitlines())
    assert "CI_TOKEN" not in seen
    assert seen["HOME"] == seen["PATH"] != os.environ["HOME"]


@pytest.mark.parametrize(
    ("entry", "words"),
    [("http://HOST/x.yaml", "refusing to use HTTP_PROXY"), ("ssh://git@HOST/a/b", "no 'git' program")],
)
def test_an_address_that_did_get_to_the_renderer_would_lead_nowhere(listener, entry, words):
    write("raw/kustomization.yaml", {"resources": [entry.replace("HOST", listener.host)]})
    Path("empty").mkdir()

    with pytest.raises(Unrenderable, match=words):
        Program(Path("empty").absolute()).build(Path("raw").absolute(), subprocess.DEVNULL)

    assert not listener.was_reached()


@pytest.mark.parametrize("given", ["repo", "repo/ci", "repo/ci/kustomization.yaml"])
@pytest.mark.parametrize("entry", ["../../outside", "link", "inner", "../.git", "ABSOLUTE"])
def test_a_base_outside_the_repository_is_not_read(given, entry):
    Path("repo/ci/link").symlink_to("../../outside")
    write("repo/ci/inner/kustomization.yaml", {"Bases": ["../../../outside"]})
    write("repo/.git/kustomization.yaml", {"resources": ["task.yaml"]})
    entry = entry.replace("ABSOLUTE", str(Path("outside").absolute()))
    write("repo/ci/kustomization.yaml", {"resources": ["run.yaml", entry]})

    assert "outside the repository" in refused(given)


def test_a_kustomization_that_is_a_link_to_the_outside_is_not_read():
    write("outside/secret.txt", f"{SECRET}: 1")
    write("repo/ci/kustomization.yaml", {"resources": ["run.yaml", "../base"]})
    Path("repo/base").mkdir()
    Path("repo/base/kustomization.yaml").symlink_to("../../outside/secret.txt")

    assert "outside the repository" in refused("repo/ci")


def test_a_generator_does_not_read_gits_own_folder():
    generator = {"name": "c", "files": [".git/task.yaml"]}
    write("repo/task.yaml", compile_task("1Gi"))
    write("repo/kustomization.yaml", {"resources": ["ci/run.yaml"], "configMapGenerator": [generator]})

    assert "outside the repository" in refused("repo")


@pytest.mark.parametrize("checkout", [True, False])
@pytest.mark.parametrize("target", ["../../outside/task.yaml", "../.git/task.yaml", "../../outside/absent.yaml"])
def test_a_link_in_a_folder_is_not_followed_out_of_the_repository(checkout, target):
    if not checkout:
        shutil.rmtree("repo/.git")
    Path("repo/ci/task.yaml").symlink_to(target)

    assert "the link is not followed" in refused("repo")


def test_nor_is_a_link_in_a_library():
    Path("repo/lib").mkdir()
    Path("repo/lib/compile.yaml").symlink_to("../../outside/task.yaml")

    assert "the link is not followed" in refused("repo/ci", "--tasks", "repo/lib")


def test_links_inside_the_repository_and_paths_that_the_user_names_are_read():
    Path("repo/ci/task.yaml").symlink_to(Path(write("repo/tasks/task.yaml", compile_task("1Gi"))).absolute())
    assert only_task("repo/ci") == ("1Gi", "")

    Path("repo/ci/task.yaml").unlink()
    Path("repo/ci/task.yaml").symlink_to("../../outside/task.yaml")
    assert only_task("repo/ci", "repo/ci/task.yaml") == (SECRET, "")
    assert only_task("repo/ci/run.yaml", "repo/../outside") == (SECRET, "")


@pytest.mark.parametrize(
    ("location", "checkout"),
    [(".git/task.yaml", True), ("x/loop/../link/task.yaml", True), ("outside/task.yaml", False)],
)
def test_an_annotation_does_not_lead_out_of_the_repository(location, checkout):
    if not checkout:
        shutil.rmtree("repo/.git")
    Path("repo/x").mkdir()
    Path("repo/x/loop").symlink_to("loop")
    Path("repo/x/link").symlink_to("../../outside")
    write("repo/ci/run.yaml", run_of({"name": "compile"}, annotations={"task": location}))

    printed = invoke("repo", exit_code=2 if checkout else 0).output

    assert SECRET not in printed
    assert ("outside the repository" if checkout else "not in this checkout") in printed


@pytest.mark.parametrize(
    ("folder", "given", "base", "renders"),
    [
        ("outside", "../repo/prod", "../base", True),
        ("repo", "envs/prod", "../../base", True),
        ("outside", "../repo/envs/prod", "../../base", False),
        ("repo", "prod", "../../outside", False),
        ("repo", ".", "../outside", False),
        (".", "repo/prod", "../link", False),
    ],
)
def test_with_no_checkout_a_base_may_be_in_the_present_folder_or_beside_the_overlay(
    monkeypatch, folder, given, base, renders
):
    shutil.rmtree("repo/.git")
    write("repo/base/all.yaml", RUN, compile_task("1Gi"))
    write("repo/base/kustomization.yaml", {"resources": ["all.yaml"]})
    Path("repo/link").symlink_to("../outside")
    monkeypatch.chdir(folder)
    write(f"{given}/kustomization.yaml", {"resources": [base]})

    if renders:
        assert only_task(given) == ("1Gi", "")
    else:
        assert "outside the repository" in planned(given, exit_code=2)["errors"][0]["message"]
