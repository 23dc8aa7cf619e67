"""Reads a cluster once for an audit. Runs and pods come a page at a time, and feed both the view and the history."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec
from msgspec import Raw, Struct, field

from moorage.cli.audit.history import History
from moorage.cli.inspection.site import Site
from moorage.cli.inspection.snapshot import Snapshot
from moorage.kube.client import PAGE, ApiError, Client
from moorage.kube.decoding import Json
from moorage.kube.paths import path
from moorage.kube.watch import Watch
from moorage.model.errors import MoorageError

Progress = Callable[[str, int, int], None]
"""Takes what is being read, how many have been, and how many there are."""
_PAGE_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=90)
"""A page of runs can have tens of megabytes, so only silence counts."""


class _ListMeta(Struct, rename="camel"):
    token: str = field(name="continue", default="")
    remaining_item_count: int = 0


class _Page(Struct):
    metadata: _ListMeta
    items: list[Raw] | None = None


class Reading:
    def __init__(self, client: Client, namespace: str | None, progress: Progress) -> None:
        """With a `namespace`, only its runs are read. All pods still are, since they take the nodes' room."""
        self.history = history = History()
        self.complete: set[str] = set()
        """The kinds that could be read, if only in one namespace."""
        self.malformed: Counter[str] = Counter()
        self._client, self._namespace, self._progress = client, namespace, progress
        self._kinds: dict[str, tuple[str, Callable[[Json], None]]] = {
            "pipelineruns": ("PipelineRun", history.add_pipeline_run),
            "taskruns": ("TaskRun", history.add_task_run),
            "pods": ("pod", history.add_pod),
        }

    async def snapshot(self, site: Site) -> Snapshot:
        fallback = self._namespace or self._client.connection.namespace
        return await Snapshot.read(self._client, site, fallback, load=self._load)

    async def _load(self, watch: Watch[Any]) -> None:
        plural = watch.path.rpartition("/")[2]
        if plural not in self._kinds:
            await watch.load()
        elif self._namespace and plural != "pods":
            await self._page_through(path("tekton.dev/v1", plural, self._namespace), plural, watch)
        else:
            await self._page_through(watch.path, plural, watch)
        self.complete.add(plural)

    async def _page_through(self, where: str, plural: str, watch: Watch[Any]) -> None:
        kind, keep = self._kinds[plural]
        token, count = "", 0
        while True:
            page = await self._page(where, token, kind)
            for raw in page.items or ():
                try:
                    keep(raw)
                    watch.wrote(bytes(raw))
                except (ValueError, MoorageError):
                    self.malformed[kind] += 1
            count += len(page.items or ())
            self._progress(f"{kind}s", count, count + page.metadata.remaining_item_count)
            if not (token := page.metadata.token):
                return

    async def _page(self, where: str, token: str, kind: str) -> _Page:
        query = {"limit": str(PAGE), "continue": token}
        try:
            async with self._client.request("GET", where, query=query, timeout=_PAGE_TIMEOUT) as answer:
                return msgspec.json.decode(await answer.read(), type=_Page)
        except ApiError as error:
            if error.status != 410:
                raise
            raise MoorageError(
                f"The API server dropped the list of {kind}s before its last page was read. Run this again from a "
                "faster connection, or for one namespace with -n."
            ) from None
