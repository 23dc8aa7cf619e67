"""Child processes and a temporary folder that never outlive this process."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from moorage.model.errors import MoorageError

# Below the kernel's ephemeral range, so that no outgoing connection takes a port while its server restarts.
PORTS = range(20000, 32000)
_handed_out: set[int] = set()


def free_port() -> int:
    for port in random.SystemRandom().sample(PORTS, 500):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port
    raise MoorageError("No port is free on 127.0.0.1. Check that the loopback interface is up.")


class Process:
    """A program that can be started again after it has ended. Its output goes to `log_path`."""

    def __init__(self, name: str, argv: Sequence[str], env: Mapping[str, str], log_path: Path, group: int) -> None:
        self.name = name
        self.log_path = log_path
        self._argv, self._env, self._group = argv, env, group
        self.start()

    def start(self) -> None:
        self.stopped = False
        """Whether it was told to end, and so has not crashed."""
        self.paused = False
        try:
            with self.log_path.open("ab") as log:
                self._child = subprocess.Popen(
                    self._argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._env,
                    process_group=self._group,
                )
        except OSError as error:
            raise MoorageError(
                f"Cannot run {self._argv[0]}: {error.strerror}. Check that it is built for this machine."
            ) from error

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def crashed(self) -> bool:
        return not self.stopped and self.exit_code is not None

    def log(self, lines: int | None = None) -> str:
        text = self.log_path.read_text(errors="replace")
        return text if lines is None else "\n".join(text.splitlines()[-lines:])

    def check(self) -> None:
        if self.crashed:
            raise MoorageError(f"{self.name} ended with status {self.exit_code}. Its last output:\n{self.log(8)}")

    def kill(self) -> None:
        self.stopped = True
        self._child.kill()
        self._child.wait()

    async def stop(self, patience: float = 15) -> int | None:
        """Sends SIGTERM and gives the exit code. What is still there after `patience` seconds is killed."""
        self.stopped = True
        self._child.terminate()
        self.resume()
        for _ in range(int(patience / 0.02)):
            if self.exit_code is not None:
                break
            await asyncio.sleep(0.02)
        self.kill()
        return self.exit_code

    def pause(self) -> None:
        self.paused = True
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.paused = False
        self._child.send_signal(signal.SIGCONT)


class Workshop:
    """`with Workshop() as shop`. Its processes are outside the terminal's process group, so Ctrl-C is ours alone."""

    def __enter__(self) -> Self:
        self._processes: list[Process] = []
        self._warden = subprocess.Popen(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("warden.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        assert self._warden.stdout is not None
        group, _, folder = os.fsdecode(self._warden.stdout.readline()).removesuffix("\n").partition(" ")
        if not folder:
            self.__exit__()
            raise MoorageError("Cannot make a temporary folder. Set TMPDIR to a folder that you can write to.")
        self._group, self.folder = int(group), Path(folder)
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.kill()
        self._warden.communicate()

    def spawn(
        self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None, *, bare: bool = False
    ) -> Process:
        """A program that is `bare` gets nothing of the user's environment, and so finds no other program."""
        # The user's own cluster, etcd settings and proxy must not reach the sandbox's programs.
        ours = {
            key: value
            for key, value in os.environ.items()
            if not (key.startswith(("KUBE", "ETCD_")) or key.lower().endswith("_proxy"))
        }
        if bare:
            ours = dict.fromkeys(("HOME", "PATH"), str(self.folder / "nothing"))
        ours |= {"TMPDIR": str(self.folder), **(env or {})}
        log_path = self.folder / f"{name}-{len(self._processes)}.log"
        self._processes.append(Process(name, list(map(str, argv)), ours, log_path, self._group))
        return self._processes[-1]
