"""`--resolve`, with its progress bar."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from moorage.offline.assembly.fetched import Network
from moorage.offline.files.cache_folder import cache_folder
from moorage.offline.remote.bases import Bases
from moorage.offline.remote.cache import Cache
from moorage.offline.remote.fetcher import Outcome, fetch_all
from moorage.offline.remote.git import Commits
from moorage.offline.remote.request import Request


@contextmanager
def network() -> Iterator[Network]:
    with tempfile.TemporaryDirectory(prefix="moorage-git-", ignore_cleanup_errors=True) as folder:
        commits = Commits(Path(folder).resolve())
        yield Network(partial(_fetch, commits), Bases(commits).download)


def _fetch(commits: Commits, requests: Sequence[Request]) -> Iterator[Outcome]:
    console = Console(stderr=True)
    columns = "Fetching remote definitions", BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield from progress.track(fetch_all(requests, Cache(cache_folder() / "remote"), commits), total=len(requests))
