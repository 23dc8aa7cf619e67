"""What a kustomization names by an address: a file on the web, or a folder of a Git repository."""

import re
import time
from typing import NamedTuple
from urllib.parse import parse_qs

from moorage.offline.remote import request as limits
from moorage.offline.remote.git import Commit, Commits
from moorage.offline.remote.request import MAX_REQUESTS, FetchError, without_credentials
from moorage.offline.remote.threads import within_time
from moorage.offline.remote.web import get_as_user

_ADDRESS = re.compile(
    r"(?:git::)?(?:(?P<server>(?:https?|ssh)://[^/]+/|[a-z][a-z0-9-]*@[^/:]+[/:])|github\.com[/:])(?P<path>.+)",
    re.IGNORECASE,
)
_ENDS_OF_REPOSITORY = (r"(.*?_git/[^/]+)(.*)", r"(.+?)//(.*)", r"(.+?\.git)(/.*|)", r"([^/]+/[^/]+)(.*)")
"""In kustomize's order: Azure's form, two slashes, `.git`, and else an owner and a name."""
_HAS_OBJECTS = re.compile(rb"""\bkind["']?\s*:""")


class Location(NamedTuple):
    url: str
    revision: str
    folder: str


class Bases:
    """Those of one command. Each is fetched once."""

    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._fetched: dict[tuple[str, bool], bytes | tuple[Commit, str] | FetchError] = {}

    def download(self, address: str, may_be_folder: bool) -> bytes | tuple[Commit, str]:
        key = address, may_be_folder
        if key not in self._fetched:
            if len(self._fetched) >= MAX_REQUESTS:
                raise FetchError(f"the kustomizations name more than {MAX_REQUESTS:,} addresses")
            try:
                self._fetched[key] = self._fetch(address, may_be_folder)
            except FetchError as error:
                self._fetched[key] = FetchError(without_credentials(f"{address} cannot be fetched: {error}"))
        if isinstance(found := self._fetched[key], FetchError):
            raise found
        return found

    def _fetch(self, address: str, may_be_folder: bool) -> bytes | tuple[Commit, str]:
        """As in kustomize, a URL is first taken for a file. Only what it answers tells that it is not."""
        location = location_of(address) if may_be_folder else None
        as_file = ""
        if address.lower().startswith(("http://", "https://")):
            try:
                answer = within_time(lambda deadline: get_as_user(address, deadline))
                content, is_page = answer.content(), "html" in answer.headers.get("Content-Type", "")
                if location is None or (_HAS_OBJECTS.search(content) and not is_page):
                    return content
            except FetchError as error:
                if location is None:
                    raise
                as_file = f"{error}, and "
        if location is None:
            raise FetchError("only files over HTTP, and folders of Git repositories over HTTP or SSH, are fetched")
        try:
            commit = self._commits.at(location.url, location.revision, time.monotonic() + limits.MAX_SECONDS)
        except FetchError as error:
            raise FetchError(f"{as_file}{error}") from None
        found = commit.find(commit.root, location.folder)
        if not (found and found[1]):
            raise FetchError(f"the repository has no folder {location.folder} at {location.revision}")
        return commit, found[0]


def location_of(address: str) -> Location | None:
    """Reads the forms that kustomize does, but for `file://`."""
    rest, _, query = address.partition("?")
    if not (parts := _ADDRESS.fullmatch(rest)):
        return None
    if not (split := next(filter(None, (re.fullmatch(form, parts["path"]) for form in _ENDS_OF_REPOSITORY)), None)):
        return None
    server = parts["server"] or "https://github.com/"
    if "://" not in server:
        server = f"{server[:-1]}:"
    options = parse_qs(query)
    return Location(
        server + split[1], (options.get("ref") or options.get("version") or ["HEAD"])[0], split[2].strip("/")
    )
