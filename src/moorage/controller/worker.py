"""A process for the predictions that are too slow for the event loop.

A thread would share the interpreter's lock with the webhook, and could not be stopped. The process asks the controller
for each object as it needs it, so it has no copy of the cluster.
"""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import struct
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

from moorage.controller.budget import predict_fully, refused
from moorage.controller.catalog import Find, Lookup
from moorage.model.runs import RunRecord
from moorage.placement.state.runs import Prediction
from moorage.tekton import cost

log = logging.getLogger(__name__)

KILL_SECONDS = cost.SECONDS.most + 2
"""Of processor time, for work that never looks at the clock."""
NICENESS = 10
_LENGTH = struct.Struct("!Q")


class Worker:
    """The controller's end. It starts the process when there is work, and gives it one run at a time."""

    def __init__(self) -> None:
        self._process: Process | None = None

    async def predict(self, run: RunRecord, source: bytes, find: Find) -> Prediction:
        try:
            if self._process is None or self._process.returncode is not None:
                # With a session of its own it is spared a terminal's Ctrl-C. It ends when its input does.
                self._process = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", __name__, stdin=PIPE, stdout=PIPE, start_new_session=True
                )
            answer = await self._exchange((run, source))
            while not isinstance(answer, Prediction):
                answer = await self._exchange(find(answer))
        except (OSError, EOFError) as error:
            log.warning("prediction stopped", extra={"run": str(run), "error": str(error)})
            await self.stop()
            return refused(
                run, f"predicting it was stopped, most likely for lack of time or memory. {cost.TASKS.remedy}"
            )
        return answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _exchange(self, message: object) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        if process.stdin.is_closing():
            raise BrokenPipeError("The process has ended.")
        process.stdin.write(_frame(message))
        (length,) = _LENGTH.unpack(await process.stdout.readexactly(_LENGTH.size))
        return pickle.loads(await process.stdout.readexactly(length))


def _frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body


def _send(message: object) -> None:
    sys.stdout.buffer.write(_frame(message))
    sys.stdout.buffer.flush()


def _receive() -> Any:
    if not (head := sys.stdin.buffer.read(_LENGTH.size)):
        sys.exit()
    return pickle.loads(sys.stdin.buffer.read(*_LENGTH.unpack(head)))


def _ask(lookup: Lookup) -> list[bytes]:
    _send(lookup)
    sources: list[bytes] = _receive()
    return sources


def _serve() -> None:
    os.nice(NICENESS)
    # The controller can end while a run is being predicted, which is no reason for a traceback.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while True:
        run, source = _receive()
        # Nothing handles this timer's signal, so it ends the process.
        signal.setitimer(signal.ITIMER_PROF, KILL_SECONDS)
        _send(predict_fully(run, source, _ask))


if __name__ == "__main__":
    _serve()
