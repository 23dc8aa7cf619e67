"""Waits that a cancellation always ends. In Python 3.11, `asyncio.wait_for` can swallow one."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any


async def at_most(seconds: float, event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Runs them all until one ends or fails, and then cancels the others."""
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
