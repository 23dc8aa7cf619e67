"""Asks the metrics API about each namespace in which a task runs, as often as its window says."""

import asyncio
import logging
import time
from collections.abc import Callable
from statistics import median

from moorage.controller.metrics import Metrics
from moorage.kube.client import Client
from moorage.kube.usage import read_usage
from moorage.model.errors import MoorageError
from moorage.placement.learning.observer import Observer

log = logging.getLogger(__name__)

AT_ONCE = 4
SHORTEST_PAUSE, USUAL_WINDOW, LONGEST_PAUSE = 0.5, 15.0, 60.0
EARLY = 0.8
"""Of a window. Asking exactly as often would now and then miss a reading."""


class Meter:
    def __init__(self, client: Client, observer: Observer, metrics: Metrics, on_news: Callable[[], None]) -> None:
        self._client, self._observer, self._metrics, self._on_news = client, observer, metrics, on_news
        self._window = 0.0
        self._is_failing = False

    async def run(self) -> None:
        pause = SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            if not (namespaces := self._observer.namespaces):
                pause = SHORTEST_PAUSE
            elif not await self._ask_all(namespaces):
                pause = min(2 * pause, LONGEST_PAUSE)
            elif self._window:
                pause = min(max(EARLY * self._window, SHORTEST_PAUSE), LONGEST_PAUSE)
            else:
                # No pod has been reported yet, so nothing says how long the window is.
                pause = min(1.25 * pause, USUAL_WINDOW)
            await asyncio.sleep(max(began + pause - time.monotonic(), SHORTEST_PAUSE))

    async def _ask_all(self, namespaces: list[str]) -> bool:
        """Whether any request was answered. While the API fails, one namespace is enough to see it come back."""
        lane = asyncio.Semaphore(AT_ONCE)

        async def ask(namespace: str) -> bool:
            async with lane:
                return await self._ask(namespace)

        if self._is_failing and not await self._ask(namespaces.pop(int(time.monotonic()) % len(namespaces))):
            return False
        is_back = self._is_failing
        self._is_failing = not (any(await asyncio.gather(*map(ask, namespaces))) or is_back)
        return not self._is_failing

    async def _ask(self, namespace: str) -> bool:
        try:
            readings = await read_usage(self._client, namespace)
        except MoorageError as error:
            if not self._is_failing:
                log.warning("what tasks use is not seen", extra={"namespace": namespace, "error": str(error)})
            self._metrics.usage_requests.labels("failed").inc()
            return False
        self._metrics.usage_requests.labels("answered").inc()
        if readings:
            self._window = median(reading.window for reading in readings) or USUAL_WINDOW
            self._observer.read(readings)
            self._on_news()
        return True
