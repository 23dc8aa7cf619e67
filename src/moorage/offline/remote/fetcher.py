"""Fetches many definitions side by side."""

from collections.abc import Iterator, Sequence

from moorage.offline.remote.bundles import fetch_bundle
from moorage.offline.remote.cache import Cache
from moorage.offline.remote.git import Commits
from moorage.offline.remote.hub import fetch_from_hub
from moorage.offline.remote.request import FetchError, Request
from moorage.offline.remote.threads import side_by_side
from moorage.offline.remote.web import fetch_url

Outcome = tuple[Request, bytes | FetchError]


def fetch_all(requests: Sequence[Request], cache: Cache, commits: Commits) -> Iterator[Outcome]:
    """In the order in which they end."""
    missing = []
    for request in requests:
        if (content := cache.get(request)) is None:
            missing.append(request)
        else:
            yield request, content
    resolvers = {"bundles": fetch_bundle, "git": commits.read, "http": fetch_url, "hub": fetch_from_hub}
    for request, outcome in side_by_side(missing, lambda request, end: resolvers[request.resolver](request, end)):
        if isinstance(outcome, bytes):
            cache.put(request, outcome)
        yield request, outcome
