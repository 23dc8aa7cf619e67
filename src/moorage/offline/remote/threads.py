"""Keeps fetches within their time. No socket's time-out stops a server that trickles, so its thread is left behind."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from queue import Empty, SimpleQueue
from typing import TypeVar

from moorage.offline.remote import request as limits
from moorage.offline.remote.request import FetchError, too_slow, without_credentials

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_AT_ONCE = 8
_GRACE_SECONDS = 1
"""For a fetch to notice its deadline by itself, and clean up."""


def within_time(fetch: Callable[[float], T]) -> T:
    ((_, outcome),) = side_by_side([None], lambda _, deadline: fetch(deadline))
    if isinstance(outcome, FetchError):
        raise outcome
    return outcome


def side_by_side(waiting: list[K], fetch: Callable[[K, float], T]) -> Iterator[tuple[K, T | FetchError]]:
    """In the order in which they end. A pool would wait for those that are late."""
    ended: SimpleQueue[tuple[K, T | FetchError]] = SimpleQueue()
    deadlines: dict[K, float] = {}

    def work(request: K, deadline: float) -> None:
        try:
            ended.put((request, fetch(request, deadline)))
        except (OSError, ValueError, LookupError) as error:
            ended.put((request, FetchError(without_credentials(str(error)))))

    while waiting or deadlines:
        while waiting and len(deadlines) < _AT_ONCE:
            request = waiting.pop()
            deadlines[request] = time.monotonic() + limits.MAX_SECONDS
            threading.Thread(target=work, args=(request, deadlines[request]), daemon=True).start()
        oldest = next(iter(deadlines))
        try:
            request, outcome = ended.get(timeout=max(0, deadlines[oldest] + _GRACE_SECONDS - time.monotonic()))
        except Empty:
            request, outcome = oldest, too_slow()
        if deadlines.pop(request, None) is not None:
            yield request, outcome
