"""`plan --resolve`, against servers that answer in the formats that Tekton's resolvers read."""

import base64
import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml

from moorage.offline.remote.bases import location_of
from moorage.offline.remote.request import MAX_BYTES
from tests.offline.assembly.support import compile_task, invoke, memories, only_task, planned, remote, run_of, write
from tests.tekton.builders import task, tekton

TASK = yaml.dump(compile_task("24Gi")).encode()
LOGIN = base64.b64encode(b"me:secret").decode()


def resolved(ref, *options, **fields):
    return only_task(write("run.yaml", run_of(ref, **fields)), "--resolve", *options)


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def test_nothing_is_fetched_unless_it_is_asked_for(server):
    server.routes["/t.yaml"] = TASK
    ref = remote("http", url=f"{server.url}/t.yaml")

    assert only_task(write("run.yaml", run_of(ref)))[0] is None
    assert server.seen == []
    assert resolved(ref) == ("24Gi", "")


def test_a_fetched_pipeline_has_its_own_tasks_fetched_with_the_runs_parameters(server):
    tasks = [task(name, taskRef=remote("http", url="$(params.base)/t.yaml")) for name in "ab"]
    pipeline = tekton("Pipeline", "p", {"params": [{"name": "base"}], "tasks": tasks})
    server.routes |= {"/t.yaml": TASK, "/p.yaml": yaml.dump(pipeline).encode()}
    body = {
        "pipelineRef": remote("http", url=f"{server.url}/p.yaml"),
        "params": [{"name": "base", "value": server.url}],
    }

    assert memories(planned(write("r.yaml", tekton("PipelineRun", "r", body)), "--resolve")) == ["24Gi", "24Gi"]
    assert [path for path, _ in server.seen] == ["/p.yaml", "/t.yaml"]


def test_the_tasks_of_a_pipeline_that_an_annotation_fetches_are_beside_it(server):
    notes = {"pipelinesascode.tekton.dev/task": "./tasks/t.yaml"}
    pipeline = tekton("Pipeline", "p", {"tasks": [task("a", taskRef={"name": "compile"})]}, annotations=notes)
    server.routes |= {"/ci/tasks/t.yaml": TASK, "/ci/x.yaml": yaml.dump(pipeline).encode()}
    notes = {"pipelinesascode.tekton.dev/pipeline": f"{server.url}/ci/x.yaml"}

    path = write("r.yaml", tekton("PipelineRun", "r", {"pipelineRef": {"name": "p"}}, annotations=notes))

    assert only_task(path, "--resolve") == ("24Gi", "")


def test_a_file_that_a_kustomization_names_is_then_fetched(server, with_kubectl):
    server.routes["/t.yaml"] = TASK
    write("ci/run.yaml", run_of({"name": "compile"}))
    write("ci/kustomization.yaml", {"resources": ["run.yaml", f"{server.url}/t.yaml"]})

    assert (planned("ci", exit_code=2)["runs"], server.seen) == ([], [])
    assert only_task("ci", "--resolve") == ("24Gi", "")


def test_what_is_fetched_comes_before_the_library_which_is_doubted_if_that_fails(server):
    write("lib/t.yaml", compile_task("1Gi"))
    server.routes["/new/compile.yaml"] = TASK

    memory, unknown = resolved(remote("http", url=f"{server.url}/gone/compile.yaml"), "--tasks", "lib")

    assert (memory, "status 404" in unknown) == ("1Gi", True)
    assert resolved(remote("http", url=f"{server.url}/new/compile.yaml"), "--tasks", "lib") == ("24Gi", "")


@pytest.mark.parametrize(("pinned", "fetches"), [(False, 2), (True, 1)])
def test_the_cache_keeps_what_can_change_only_for_a_while(server, pinned, fetches):
    server.routes["/t.yaml"] = TASK
    ref = remote("http", url=f"{server.url}/t.yaml", digest=digest_of(TASK) if pinned else "")

    assert resolved(ref) == resolved(ref) == ("24Gi", "")
    assert len(server.seen) == 1
    os.utime(next(Path("remote").iterdir()), (0, 0))
    assert resolved(ref) == ("24Gi", "")
    assert len(server.seen) == fetches


@pytest.mark.parametrize(
    ("route", "more", "words"),
    [
        (b"#" * (MAX_BYTES + 1), {}, "larger than 4 MiB"),
        (lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(b"#" * 2**24)), {}, "larger than 4 MiB"),
        (lambda handler: (302, {"Location": handler.path}, b""), {}, "redirected more than"),
        (b"<html>Sign in</html>", {}, "cannot be read"),
        (yaml.dump(tekton("Pipeline", "p", {})).encode(), {}, "it is not a Task"),
        (TASK, {"digest": digest_of(b"")}, "does not have the digest"),
    ],
    ids=range(6),
)
def test_a_wrong_answer_leaves_the_task_unknown_with_the_cause(server, route, more, words):
    server.routes["/t.yaml"] = route

    memory, unknown = resolved(remote("http", url=f"{server.url}/t.yaml", **more))

    assert (memory, words in unknown) == (None, True)


@pytest.mark.parametrize("resolver", ["http", "git"])
def test_a_server_that_never_ends_its_answer_is_given_up(server, monkeypatch, resolver):
    def trickle(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nX: ")
        while not server.closing.wait(0.05):
            handler.wfile.write(b"x")

    server.otherwise = trickle
    monkeypatch.setattr("moorage.offline.remote.request.MAX_SECONDS", 0.3)

    assert "it took more than 0.3 seconds" in resolved(remote(resolver, url=server.url, pathInRepo="t.yaml"))[1]


def test_a_login_goes_to_its_own_host_and_not_after_a_redirect(server, other):
    write("netrc", "machine 127.0.0.1 login me password secret\ndefault login all password secret\n")
    server.routes["/t.yaml"] = lambda _: (302, {"Location": f"{other.url}/t.yaml"}, b"")
    other.routes["/t.yaml"] = TASK

    assert resolved(remote("http", url=f"{server.url}/t.yaml")) == ("24Gi", "")
    assert resolved(remote("http", url=f"http://localhost:{other.server_port}/t.yaml")) == ("24Gi", "")
    assert (server.authorizations(), other.authorizations()) == ({f"Basic {LOGIN}"}, {None})


def test_a_secret_in_a_url_is_not_printed(server):
    path = write("r.yaml", run_of(remote("http", url=f"http://me:secret@{server.host}/t.yaml?token=secret")))

    printed = invoke(path, "--resolve").output

    assert ("status 404" in printed, "secret" in printed) == (True, False)


@pytest.mark.parametrize(("version", "memory"), [("0.9", "9Gi"), (">= 0.1", "10Gi"), ("< 0.10", "9Gi")])
@pytest.mark.parametrize("hub", ["artifact", "tekton"])
def test_a_hub_gives_the_newest_version_that_is_allowed(server, hub, version, memory):
    texts = {f"0.{n}": yaml.dump(compile_task(f"{n}Gi")) for n in (1, 10, 9)}
    if hub == "artifact":
        package = "/api/v1/packages/tekton-task/tekton-catalog-tasks/compile"
        listing = [*({"version": f"{each}.0"} for each in texts), {"version": "0.11.0", "prerelease": True}]
        answers = {f"{package}/{each}.0": {"data": {"manifestRaw": text}} for each, text in texts.items()}
        answers[package] = {"available_versions": listing}
    else:
        package = "/v1/resource/Tekton/task/compile"
        answers = {f"{package}/{each}/yaml": {"data": {"yaml": text}} for each, text in texts.items()}
        answers[package] = {"data": {"versions": [{"version": each} for each in texts]}}
    server.routes |= {path: json.dumps(answer).encode() for path, answer in answers.items()}

    assert resolved(remote("hub", type=hub, name="compile", version=version)) == (memory, "")
    assert "has no version 0.5" in resolved(remote("hub", type=hub, name="compile", version="0.5"))[1]


def packed(content):
    buffer, entry = io.BytesIO(), tarfile.TarInfo("compile")
    entry.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def bundle(layer):
    """The paths of a registry that has it as ci/tasks:1, and the digest of its manifest."""

    def described(kind, content):
        notes = {"kind": kind, "name": "compile", "apiVersion": "v1"}
        return {"digest": digest_of(content), "annotations": {f"dev.tekton.image.{k}": v for k, v in notes.items()}}

    manifest = json.dumps({"layers": [described("pipeline", b""), described("task", layer)]}).encode()
    index = {"manifests": [{"digest": digest_of(manifest), "platform": {"os": "linux", "architecture": "amd64"}}]}
    paths = {
        "manifests/1": manifest,
        "manifests/index": json.dumps(index).encode(),
        f"manifests/{digest_of(manifest)}": manifest,
        f"blobs/{digest_of(layer)}": layer,
    }
    return {f"/v2/ci/tasks/{path}": content for path, content in paths.items()}, digest_of(manifest)


@pytest.mark.parametrize("reference", [":1", ":index", "@DIGEST", ":moved@DIGEST"])
@pytest.mark.parametrize("layer", [packed(TASK), TASK], ids=["archive", "plain"])
def test_a_bundle_gives_the_layer_of_that_kind_and_name(server, reference, layer):
    server.routes, digest = bundle(layer)
    image = f"{server.host}/ci/tasks{reference.replace('DIGEST', digest)}"

    assert resolved(remote("bundles", bundle=image, name="compile", kind="task")) == ("24Gi", "")
    assert "has no Task named link" in resolved(remote("bundles", bundle=image, name="link"))[1]


def test_a_layer_that_unpacks_beyond_the_limit_is_refused(server):
    server.routes, _ = bundle(packed(b"#" * 2**24))

    assert "larger than 4 MiB" in resolved(remote("bundles", bundle=f"{server.host}/ci/tasks:1", name="compile"))[1]


@pytest.mark.parametrize("scheme", ["Basic", "Bearer"])
def test_a_registry_gets_dockers_login_for_it_and_its_storage_gets_none(server, other, scheme):
    other.routes, _ = bundle(packed(TASK))
    challenge = {
        "WWW-Authenticate": f'{scheme} realm="{server.url}/token",service="r",scope="repository:ci/tasks:pull"'
    }

    def token(handler):
        known = handler.headers["Authorization"] == f"Basic {LOGIN}" and "scope=repository" in handler.path
        return (200, {}, b'{"token": "t"}') if known else (401, {}, b"")

    def registry(handler):
        if handler.headers["Authorization"] != (f"Basic {LOGIN}" if scheme == "Basic" else "Bearer t"):
            return 401, challenge, b""
        return 307, {"Location": other.url + handler.path}, b""

    server.routes["/token"], server.otherwise = token, registry
    ref = remote("bundles", bundle=f"{server.host}/ci/tasks:1", name="compile")

    write("config.json", json.dumps({"auths": {"elsewhere.example": {"auth": LOGIN}}}))
    assert f"`docker login {server.host}`" in resolved(ref)[1]
    assert f"Basic {LOGIN}" not in server.authorizations()
    write("config.json", json.dumps({"auths": {server.host: {"auth": LOGIN}}}))
    assert resolved(ref) == ("24Gi", "")
    assert other.authorizations() == {None}


def git(*arguments):
    command = ["git", "-C", "ci/tasks.git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def first_commit(server):
    """Serves ci/tasks.git, whose Task has 1Gi in its first commit and 24Gi on main."""

    def backend(handler):
        path, _, query = handler.path.partition("?")
        env = {
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(Path.cwd()), "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": handler.command,
            "CONTENT_TYPE": handler.headers["Content-Type"] or "",
            "GIT_PROTOCOL": handler.headers["Git-Protocol"] or "",
        }  # fmt: skip
        sent = handler.rfile.read(int(handler.headers["Content-Length"] or 0))
        output = subprocess.run(["git", "http-backend"], input=sent, env=env, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body

    server.otherwise = backend
    write("ci/tasks.git/task/t.yaml", compile_task("1Gi"))
    Path("ci/tasks.git/link.yaml").symlink_to("task/t.yaml")
    for command in ("init -b main", "add .", "commit -m one", "tag v1"):
        git(*command.split())
    write("ci/tasks.git/task/t.yaml", compile_task("24Gi"))
    git("commit", "-am", "two")
    return git("rev-parse", "v1")


def test_git_gives_the_file_at_a_branch_a_tag_or_a_commit(server, first_commit):
    def at(path="task/t.yaml", **more):
        return resolved(remote("git", url=f"{server.url}/ci/tasks.git", pathInRepo=path, **more))

    assert at() == at("/link.yaml") == ("24Gi", "")
    assert at(revision="v1") == at(revision=first_commit) == ("1Gi", "")
    assert "has no file gone.yaml at main" in at("gone.yaml")[1]
    assert "git says: " in at(revision="gone")[1]
    assert resolved(remote("git", serverURL=server.url, org="ci", repo="tasks", pathInRepo="link.yaml"))[0] == "24Gi"


@pytest.mark.parametrize(("section", "sent"), [("http", None), ('http "URL"', "Bearer t")])
def test_git_sends_a_header_only_if_it_is_set_for_that_server(server, first_commit, section, sent):
    write(".gitconfig", f"[{section.replace('URL', server.url)}]\nextraHeader = Authorization: Bearer t\n")

    assert resolved(remote("git", url=f"{server.url}/ci/tasks.git", pathInRepo="task/t.yaml"))[0] == "24Gi"
    assert server.authorizations() == {sent}


def test_git_reads_no_repository_of_this_machine_and_none_that_is_too_large(server, first_commit, monkeypatch):
    monkeypatch.setattr("moorage.offline.remote.git.MAX_REPOSITORY_BYTES", 100)

    assert "not allowed" in resolved(remote("git", url=f"{Path.cwd()}/ci/tasks.git", pathInRepo="task/t.yaml"))[1]
    assert "larger than" in resolved(remote("git", url=f"{server.url}/ci/tasks.git", pathInRepo="task/t.yaml"))[1]


def test_a_terminal_gets_a_progress_bar_and_a_log_gets_none(server, monkeypatch):
    server.routes["/t.yaml"] = TASK
    path = write("r.yaml", run_of(remote("http", url=f"{server.url}/t.yaml")))

    assert invoke(path, "--resolve").stderr == ""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Fetching remote definitions" in invoke(path, "--resolve").stderr


@pytest.fixture
def with_kubectl(monkeypatch, kubectl):
    monkeypatch.setenv("PATH", f"{kubectl.parent}{os.pathsep}{os.environ['PATH']}")


def overlay_of(address):
    write("mine/run.yaml", run_of({"name": "compile"}))
    write("mine/kustomization.yaml", {"resources": ["run.yaml", address]})
    return "mine"


def commit(**files):
    for name, content in files.items():
        write(f"ci/tasks.git/{name}/kustomization.yaml", content)
    git("add", ".")
    git("commit", "-m", "more")


def script(name):
    Path(write(name, f"#!/bin/sh\necho >> {Path.cwd()}/ran\n")).chmod(0o755)
    return Path(name).absolute()


@pytest.mark.parametrize("form", ["tasks.git//prod?ref=main", "tasks.git/prod", "tasks.git/alias?version=main"])
def test_a_remote_base_is_fetched_with_what_it_builds_on(server, first_commit, with_kubectl, form):
    Path("ci/tasks.git/alias").symlink_to("prod")
    commit(task={"resources": ["t.yaml"]}, prod={"resources": ["../task"]})

    assert only_task(overlay_of(f"{server.url}/ci/{form}"), "--resolve") == ("24Gi", "")


@pytest.mark.parametrize("entry", ["UP", "link", "absolute", "file://HERE/ci/tasks.git//task"])
def test_a_remote_base_reads_nothing_of_this_machine(server, first_commit, with_kubectl, entry):
    write("mine/secret/t.yaml", compile_task("77Gi"))
    secret = Path(write("mine/secret/kustomization.yaml", {"resources": ["t.yaml"]})).absolute().parent
    up = "../" * 20 + str(secret).lstrip("/")
    entry = entry.replace("UP", up).replace("HERE", str(Path.cwd()))
    commit(task={"resources": ["t.yaml"]}, prod={"resources": [entry]})
    Path("ci/tasks.git/prod/link").symlink_to(up)
    Path("ci/tasks.git/prod/absolute").symlink_to(secret)
    commit()

    path = overlay_of(f"{server.url}/ci/tasks.git//prod") + "/kustomization.yaml"
    (error,) = planned(path, "--resolve", exit_code=2)["errors"]

    assert ("over HTTP or SSH" if "://" in entry else "leads outside the repository") in error["message"]


@pytest.mark.parametrize("address", ["file://HERE/ci/tasks.git", "URL/ci/tasks.git"])
def test_a_ref_is_never_an_option_of_git(server, first_commit, with_kubectl, address):
    address = address.replace("HERE", str(Path.cwd())).replace("URL", server.url)

    report = planned(overlay_of(f"{address}?ref=--upload-pack={script('program')}"), "--resolve", exit_code=2)

    assert not Path("ran").exists()
    assert "cannot be fetched" in report["errors"][0]["message"]
    assert not any("git-upload-pack" in path or "info/refs" in path for path, _ in server.seen)


def test_a_remote_base_sets_off_no_filter_or_hook_of_the_users(server, first_commit, with_kubectl):
    write("ci/tasks.git/.gitattributes", "* filter=mine\n")
    commit(task={"resources": ["t.yaml"]})
    hooks = script("hooks/post-checkout").parent
    write(".gitconfig", f'[filter "mine"]\nsmudge = {script("program")}\n[core]\nhooksPath = {hooks}\n')

    assert only_task(overlay_of(f"{server.url}/ci/tasks.git//task"), "--resolve") == ("24Gi", "")
    assert not Path("ran").exists()


def test_git_takes_no_program_from_the_files(server, monkeypatch):
    script("bin/git")
    monkeypatch.setenv("PATH", f"bin{os.pathsep}{os.environ['PATH']}")

    assert "git says" in resolved(remote("git", url=server.url, pathInRepo="t.yaml"))[1]
    assert "not allowed" in resolved(remote("git", url=f"ext::{script('program')}", pathInRepo="t.yaml"))[1]
    assert not Path("ran").exists()


@pytest.mark.parametrize("path", ["../run.yaml", "out/run.yaml"])
def test_the_git_resolver_stays_in_its_repository(server, first_commit, path):
    Path("ci/tasks.git/out").symlink_to(Path.cwd())
    commit()

    assert "leads outside" in resolved(remote("git", url=f"{server.url}/ci/tasks.git", pathInRepo=path))[1]


@pytest.mark.parametrize(
    ("address", "location"),
    [
        ("github.com/ci/tasks/base?ref=v1", ("https://github.com/ci/tasks", "v1", "base")),
        ("git@example.com:ci/tasks.git/a/b", ("git@example.com:ci/tasks.git", "HEAD", "a/b")),
        ("git::https://example.com/a/b/c//d?version=1&timeout=9", ("https://example.com/a/b/c", "1", "d")),
        ("ssh://git@example.com:22/ci/tasks", ("ssh://git@example.com:22/ci/tasks", "HEAD", "")),
        ("https://example.com/org/project/_git/tasks/a", ("https://example.com/org/project/_git/tasks", "HEAD", "a")),
        ("file:///ci/tasks", None),
    ],
)
def test_the_address_of_a_base_is_read_as_kustomize_reads_it(address, location):
    assert location_of(address) == location


def guarded_registry(server, admits):
    """Its token service gives a token to a request that `admits` takes."""
    routes, _ = bundle(packed(TASK))
    challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token",service="r",scope="repository:ci/tasks:pull"'}
    server.routes["/token"] = lambda handler: (200, {}, b'{"access_token": "t"}') if admits(handler) else (401, {}, b"")
    server.otherwise = lambda handler: (
        (200, {}, routes[handler.path]) if handler.headers["Authorization"] == "Bearer t" else (401, challenge, b"")
    )
    return remote("bundles", bundle=f"{server.host}/ci/tasks:1", name="compile")


def test_an_identity_token_is_exchanged_for_the_registrys(server):
    def admits(handler):
        form = dict(parse_qsl(handler.rfile.read(int(handler.headers["Content-Length"] or 0)).decode()))
        wanted = {"grant_type": "refresh_token", "refresh_token": "mine", "scope": "repository:ci/tasks:pull"}
        return handler.command == "POST" and wanted.items() <= form.items()

    write("config.json", json.dumps({"auths": {server.host: {"auth": "MDAwMDo=", "identitytoken": "mine"}}}))

    assert resolved(guarded_registry(server, admits)) == ("24Gi", "")


def test_an_identity_token_follows_no_redirect(server, other):
    write("config.json", json.dumps({"auths": {server.host: {"identitytoken": "mine"}}}))
    ref = guarded_registry(server, bool)
    server.routes["/token"] = lambda _: (307, {"Location": f"{other.url}/token"}, b"")

    assert "status 307" in resolved(ref)[1]
    assert other.seen == []


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("REGISTRY_AUTH_FILE", "logins.json", "logins.json"),
        ("XDG_RUNTIME_DIR", "run", "run/containers/auth.json"),
        ("HOME", ".", ".config/containers/auth.json"),
    ],
)
@pytest.mark.parametrize("part", ["", "/ci"])
def test_podmans_login_is_used_where_docker_has_none(server, monkeypatch, variable, value, file, part):
    monkeypatch.setenv(variable, str(Path(value).absolute()))
    write("config.json", json.dumps({"auths": {"elsewhere.example": {"auth": "YTpi"}}}))
    write(file, json.dumps({"auths": {f"{server.host}/other": {"auth": "YTpi"}, server.host + part: {"auth": LOGIN}}}))

    ref = guarded_registry(server, lambda handler: handler.headers["Authorization"] == f"Basic {LOGIN}")

    assert resolved(ref) == ("24Gi", "")


@pytest.mark.parametrize(
    ("resolver", "values", "words"),
    [
        ("bundles", {"kind": "pipeline"}, "unless the parameter kind is task"),
        ("hub", {"kind": "Task", "version": "0.1"}, "unless the parameter kind is task"),
        ("hub", {}, "no parameter version"),
        ("hub", {"version": "0.2.0-rc1"}, "has no version 0.2.0-rc1"),
        ("hub", {"version": "0.1", "type": "Tekton"}, "not artifact or tekton"),
    ],
)
def test_what_tektons_resolver_would_refuse_is_unknown(server, resolver, values, words):
    server.routes, _ = bundle(packed(TASK))
    listing = [{"version": "0.1.0"}, {"version": "0.2.0-rc1", "prerelease": True}]
    answer = json.dumps({"available_versions": listing, "data": {"manifestRaw": TASK.decode()}}).encode()
    server.otherwise = answer

    memory, unknown = resolved(remote(resolver, bundle=f"{server.host}/ci/tasks:1", name="compile", **values))

    assert (memory, words in unknown) == (None, True)


def test_a_pipeline_from_a_hub_needs_its_kind_unless_an_annotation_names_it(server):
    pipeline = yaml.dump(tekton("Pipeline", "p", {"tasks": [task("a", taskSpec=compile_task("24Gi")["spec"])]}))
    answer = json.dumps({"available_versions": [{"version": "0.1.0"}], "data": {"manifestRaw": pipeline}}).encode()
    package = "/api/v1/packages/tekton-pipeline/tekton-catalog-pipelines/p"
    server.routes |= {package: answer, f"{package}/0.1.0": answer}

    def memories_with(ref, **meta):
        return memories(planned(write("r.yaml", tekton("PipelineRun", "r", {"pipelineRef": ref}, **meta)), "--resolve"))

    assert memories_with(remote("hub", name="p", version="0.1")) == []
    assert memories_with(remote("hub", name="p", version="0.1", kind="pipeline")) == ["24Gi"]
    assert memories_with({"name": "p"}, annotations={"pipelinesascode.tekton.dev/pipeline": "p"}) == ["24Gi"]
