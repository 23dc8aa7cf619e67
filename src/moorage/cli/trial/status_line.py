"""What `moorage try` says on standard error while it works. A terminal also gets a status line that moves."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from moorage.cli.output import one_line
from moorage.model import names
from moorage.model.wording import counted
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.history import History
from moorage.sandbox.timeline import happenings

Line = tuple[float, str, str]
"""When it happened, what, and in which style."""


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self._live = Live(console=self._console, transient=True, refresh_per_second=8, redirect_stdout=False)
        self._download = ""

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str, style: str = "dim", head: str = "") -> None:
        self._console.print(Text.assemble((head, "dim"), (one_line(text), style)), soft_wrap=True)

    def stage(self, text: str) -> None:
        self._status(text)
        if not self._console.is_interactive:
            self.note(f"{text}.")

    def downloading(self, what: str, done: int, total: int) -> None:
        if what != self._download:
            self._download = what
            self.note(f"Downloading {what} ({total / 1e6:.0f} MB). It is kept for next time.")
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(total or None, done, width=40), f"{done / 1e6:.0f} of {total / 1e6:.0f} MB")
        self._show(row)

    @contextlib.contextmanager
    def following(self, sandbox: Sandbox) -> Iterator[None]:
        """Tells what happens in the sandbox from now on."""
        zero, told = time.monotonic(), set[Line]()

        def tell() -> None:
            for line in sorted(set(_lines(sandbox.history)) - told):
                told.add(line)
                if line[0] >= zero:
                    self.note(line[1], line[2], head=f"{line[0] - zero:7.1f}s  ")
            runs, tasks = sandbox.runs(), sandbox.pods(role="task", running=True)
            over = f"{sum(bool(run.ended) for run in runs)} of {counted(len(runs), 'run')} over"
            self._status(f"{time.monotonic() - zero:.0f}s: {counted(len(tasks), 'task')} running, {over}")

        async def keep_telling() -> None:
            while True:
                tell()
                await asyncio.sleep(0.2)

        teller = sandbox.chores.start(keep_telling())
        try:
            yield
        finally:
            teller.cancel()
        tell()

    def _status(self, text: str) -> None:
        self._spinner.update(text=Text(text))
        self._show(self._spinner)

    def _show(self, status: RenderableType) -> None:
        self._live.update(status)


def _lines(history: History) -> Iterator[Line]:
    for pod in history.pods.values():
        name = f"pod {pod.name}" if pod.role != "task" else pod.task if pod.task == pod.run else f"{pod.run}/{pod.task}"
        if pod.started and pod.role in ("task", "other"):
            yield pod.started, f"{name} starts on {pod.node}", ""
        if pod.finished and pod.role == "task" and pod.phase == "Failed":
            yield pod.finished, f"{name} fails", "red"
    for run in history.runs.values():
        yield from ((wait.began, f"{run.name} waits: {wait.text.partition(': ')[2]}", "yellow") for wait in run.waits)
        if run.ended:
            yield (
                run.ended,
                f"{run.name} {'succeeds' if run.succeeded else 'fails'}",
                "green" if run.succeeded else "red",
            )
    for event in history.events:
        if names.COMPONENT in event.source and event.reason in ("Placed", "Moved"):
            yield event.time, f"{event.name}: {event.message}", "cyan"
    yield from ((when, f"{node}: {what}" if node else what, "magenta") for when, node, what in happenings(history))
    yield from ((fault.time, f"fault: {fault}", "bold red") for fault in history.faults)
