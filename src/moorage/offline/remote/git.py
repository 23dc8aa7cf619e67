"""Reads commits of remote repositories, with the user's `git`, which knows their keys and credential helpers.

Nothing is checked out. So a repository's attributes run no filter, and its links never meet this machine's files.
"""

import io
import os
import posixpath
import re
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from moorage.offline.remote import request as limits
from moorage.offline.remote.request import (
    MAX_BYTES,
    MAX_REPOSITORY_BYTES,
    FetchError,
    Request,
    too_large,
    too_slow,
    without_credentials,
)

DEFAULT_URL = "https://github.com/tektoncd/catalog.git"
DEFAULT_REVISION = "main"

_SERVERS = {"github": "https://github.com", "gitlab": "https://gitlab.com", "bitbucketcloud": "https://bitbucket.org"}
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git"}
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
"""Git sets these for a hook, which may run `plan`."""
_SETTINGS = (
    # A header that is set for no URL in particular often holds a token, and would go to any host.
    "http.extraHeader=",
    # What arrives stays one pack, whose size can be watched.
    "fetch.unpackLimit=1",
    # Nothing is started but the transport.
    f"core.hooksPath={os.devnull}", "core.fsmonitor=", "fetch.recurseSubmodules=no",
    "maintenance.auto=false", "gc.auto=0",
)  # fmt: skip
_REVISION = re.compile(r"[^-+^\0\s:*][^\0\s:*]*")
"""One name, and so neither an option nor a refspec."""
_FOLDER, _LINK, _SUBMODULE = "040000", "120000", "160000"
_MAX_LINKS = 40
_POLL_SECONDS = 0.1


class Commit:
    """Its paths start with `root`, which is no other commit's. No file is to be found there."""

    def __init__(self, repository: Path, label: str) -> None:
        self.root = str(repository)
        self._label = label
        self._objects = {self.root: (_FOLDER, "FETCH_HEAD^{tree}")}
        """By path, the mode and the name of each object of the folders in `_listed`."""
        self._listed: set[str] = set()

    def find(self, folder: str, entry: str) -> tuple[str, bool] | None:
        """Where `entry` leads from a folder, through the commit's links, and whether that is a folder."""
        path, steps, links = folder, _steps(posixpath.normpath(entry)), 0
        while steps:
            if (step := steps.pop()) == ".." and path == self.root:
                raise _outside()
            inner = posixpath.dirname(path) if step == ".." else f"{path}/{step}"
            self._list(path)
            if inner not in self._objects:
                return None
            mode = self._objects[inner][0]
            if mode == _SUBMODULE:
                raise FetchError(f"{self.shown(inner)} is a submodule, and those are not fetched")
            if mode != _LINK:
                path = inner
            elif (links := links + 1) > _MAX_LINKS:
                return None
            else:
                steps += _steps(os.fsdecode(self._object(inner, "cat-file", "blob")))
        return path, self._objects[path][0] == _FOLDER

    def open(self, file: str) -> IO[bytes]:
        return io.BytesIO(self._object(file, "cat-file", "blob"))

    def shown(self, path: str) -> str:
        return self._label + path.removeprefix(self.root)

    def _list(self, path: str) -> None:
        if path not in self._listed and self._objects[path][0] == _FOLDER:
            for line in filter(None, os.fsdecode(self._object(path, "ls-tree", "-z")).split("\0")):
                about, _, name = line.partition("\t")
                mode, _, object_name = about.split()
                # Only a forged tree has a slash in a name.
                if "/" not in name:
                    self._objects[f"{path}/{name}"] = mode, object_name
            self._listed.add(path)

    def _object(self, path: str, *command: str) -> bytes:
        repository, name, deadline = Path(self.root), self._objects[path][1], time.monotonic() + limits.MAX_SECONDS
        if int(_git(repository, deadline, "cat-file", "-s", name)) > MAX_BYTES:
            raise too_large(MAX_BYTES)
        return _git(repository, deadline, *command, name)


def _steps(path: str) -> list[str]:
    """The last comes first."""
    if path.startswith("/"):
        raise _outside()
    return [step for step in reversed(path.split("/")) if step not in ("", ".")]


def _outside() -> FetchError:
    return FetchError("the path leads outside the repository")


class Commits:
    """Fetches each commit once into a folder, however many files are read from it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._fetched: dict[tuple[str, str], Commit | FetchError] = {}

    def read(self, request: Request, deadline: float) -> bytes:
        """As the git resolver does."""
        path, revision = request.need("pathInRepo").lstrip("/"), request.get("revision", DEFAULT_REVISION)
        commit = self.at(_url_of(request), revision, deadline)
        found = commit.find(commit.root, path)
        if found is None or found[1]:
            raise FetchError(f"the repository has no file {path} at {revision}")
        return commit.open(found[0]).read()

    def at(self, url: str, revision: str, deadline: float) -> Commit:
        key = url, revision
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._fetched:
                try:
                    self._fetched[key] = self._fetch(url, revision, deadline)
                except FetchError as error:
                    self._fetched[key] = error
        if isinstance(found := self._fetched[key], FetchError):
            raise found
        return found

    def _fetch(self, url: str, revision: str, deadline: float) -> Commit:
        if not _REVISION.fullmatch(revision):
            raise FetchError(f"{revision!r} is not the name of a branch, a tag or a commit")
        if not url.isprintable():
            raise FetchError("the address has a control character")
        repository = Path(tempfile.mkdtemp(dir=self._folder))
        _git(repository, deadline, "init", "--bare", "--quiet", "--template=")
        _git(repository, deadline, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, revision)
        return Commit(repository, f"{without_credentials(url)}@{revision}")


def _url_of(request: Request) -> str:
    if not request.get("repo"):
        return request.get("url", DEFAULT_URL)
    # Tekton asks the server's API for these. Its Git address gives the same file.
    server = request.get("serverURL", _SERVERS.get(request.get("scmType", "github"), ""))
    if not server:
        raise FetchError("the reference has no parameter serverURL")
    server = re.sub(r"/api/v\d$", "", server.rstrip("/")).replace("://api.github.com", "://github.com")
    return f"{server}/{request.need('org')}/{request.get('repo')}.git"


def _git(repository: Path, deadline: float, *arguments: str) -> bytes:
    environment = {key: value for key, value in os.environ.items() if key not in _OF_ANOTHER_REPOSITORY}
    pipe = subprocess.PIPE
    try:
        # In a session of its own it cannot prompt, and can be ended with the helpers that it starts. In a folder of
        # its own, no relative path in the user's PATH or settings names a program among the files.
        process = subprocess.Popen(
            ["git", f"--git-dir={repository}", *(part for each in _SETTINGS for part in ("-c", each)), *arguments],
            stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment | _ENVIRONMENT, cwd=repository,
            start_new_session=True,
        )  # fmt: skip
    except FileNotFoundError:
        raise FetchError("git is not installed") from None
    with process:
        try:
            output, said = _watched(process, repository, deadline)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise FetchError(f"git says: {' '.join(said.decode(errors='replace').split())[:400].rstrip('.')}")
    return output


def _watched(process: subprocess.Popen[bytes], repository: Path, deadline: float) -> tuple[bytes, bytes]:
    printed = None
    while printed is None:
        with suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=_POLL_SECONDS)
        # Git renames a pack when it is whole.
        with suppress(FileNotFoundError):
            if sum(pack.stat().st_size for pack in repository.glob("objects/pack/*")) > MAX_REPOSITORY_BYTES:
                raise too_large(MAX_REPOSITORY_BYTES)
        # The folder is removed when the command is interrupted.
        if printed is None and (time.monotonic() > deadline or not repository.exists()):
            raise too_slow()
    return printed
