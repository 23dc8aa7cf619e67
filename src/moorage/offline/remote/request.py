"""What is asked of a resolver, and how much an answer may cost."""

import re
from typing import NamedTuple

RESOLVERS = ("bundles", "git", "http", "hub")
DEFAULT_KIND = "task"
"""Of the bundles and hub resolvers, as Tekton is released."""

MAX_BYTES = 4 * 2**20
"""Of one answer, unpacked. Tekton passes a definition on in an object, and etcd stores none this large."""
MAX_REPOSITORY_BYTES = 256 * 2**20
"""Of one commit of a Git repository, packed."""
MAX_SECONDS = 60
"""For one definition, as in Tekton."""
MAX_REQUESTS = 1000
"""Of one command."""


class FetchError(OSError):
    """The message is the cause, as a phrase."""


class Request(NamedTuple):
    kind: str
    resolver: str
    params: tuple[tuple[str, str], ...]

    def get(self, name: str, default: str = "") -> str:
        return dict(self.params).get(name) or default

    def need(self, name: str) -> str:
        if value := self.get(name):
            return value
        raise FetchError(f"the reference has no parameter {name}")

    def checked_kind(self, kind: str) -> str:
        """A resolver is not told what refers to it. It fetches what its parameter `kind` says, which must then fit."""
        if kind != self.kind.lower():
            raise FetchError(f"Tekton would look for a {kind!r}, unless the parameter kind is {self.kind.lower()}")
        return kind

    @property
    def label(self) -> str:
        """Stands where a file's name would."""
        names = ("bundle", "url", "org", "repo", "revision", "pathInRepo", "name", "version")
        return without_credentials(" ".join([self.resolver, *filter(None, map(self.get, names))]))


def without_credentials(text: str) -> str:
    """A URL can hold a password before its host, and a token in its query."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


def too_large(limit: int) -> FetchError:
    return FetchError(f"it is larger than {limit // 2**20} MiB")


def too_slow() -> FetchError:
    return FetchError(f"it took more than {MAX_SECONDS} seconds")
