"""The remote definitions of one command. A prediction only notes what it lacks, so that many are fetched at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from moorage.offline.files.documents import Document
from moorage.offline.files.errors import FileError
from moorage.offline.files.reader import Reader
from moorage.offline.files.repository import Download
from moorage.offline.remote.request import MAX_REQUESTS, FetchError, Request

Fetch = Callable[[Sequence[Request]], Iterable[tuple[Request, bytes | FetchError]]]


class Network(NamedTuple):
    """All that can reach another machine. Without `--resolve` there is none."""

    fetch: Fetch
    download: Download


class Fetched:
    def __init__(self, reader: Reader, fetch: Fetch) -> None:
        self._reader = reader
        self._fetch = fetch
        self._answers: dict[Request, Document | FetchError] = {}
        self._wanted: dict[Request, None] = {}

    def get(self, request: Request) -> Document | FetchError | None:
        """None until `catch_up` has been called."""
        if request not in self._answers:
            if len(self._answers) + len(self._wanted) >= MAX_REQUESTS and request not in self._wanted:
                return FetchError(f"the files refer to more than {MAX_REQUESTS:,} remote definitions")
            self._wanted[request] = None
        return self._answers.get(request)

    def catch_up(self) -> bool:
        """Whether there was anything to fetch."""
        wanted, self._wanted = list(self._wanted), {}
        for request, outcome in self._fetch(wanted) if wanted else ():
            self._answers[request] = self._read(request, outcome) if isinstance(outcome, bytes) else outcome
        return bool(wanted)

    def _read(self, request: Request, text: bytes) -> Document | FetchError:
        try:
            found = self._reader.definitions_in(request.label, text)
        except FileError as error:
            return FetchError(f"what was sent cannot be read: {error.problem.rstrip('.')}")
        return found[0] if found and found[0].kind == request.kind else FetchError(f"it is not a {request.kind}")
