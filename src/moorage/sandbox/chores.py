"""Background work whose failures are not lost, and writes that outlast a restart of the API server."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeVar

from moorage.kube.client import ApiError, Unreachable

T = TypeVar("T")


class Chores:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._errors: list[BaseException] = []

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._errors.append(error)

    def check(self) -> None:
        """Raises, once, what a chore has raised."""
        if self._errors:
            raise self._errors.pop(0)

    async def stop(self) -> None:
        while tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._tasks.difference_update(tasks)


async def persist(write: Callable[[], Awaitable[T]], moot: tuple[int, ...] = (404, 409)) -> T | None:
    """Tries until the API server gives an answer that will last. None if that is one of the `moot` statuses."""
    while True:
        try:
            return await write()
        except ApiError as error:
            if error.status in moot:
                return None
            if error.status != 429 and error.status < 500 and "not yet ready" not in error.message:
                raise
        except Unreachable:
            pass
        await asyncio.sleep(0.2)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
