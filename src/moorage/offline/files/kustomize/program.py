"""Runs the user's kustomize or kubectl with no git, no plugins, no network and nothing of the user's environment."""

import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path
from typing import IO

from moorage.offline.files.kustomize.fields import Unrenderable

RENDER_SECONDS = 60
"""For one kustomization."""

_COMMANDS = {"kustomize": "build", "kubectl": "kustomize"}
_NO_ADDRESS = "http://127.0.0.1:99999"
"""There is no such port, so Go fails before it opens a socket."""


class Program:
    def __init__(self, empty: Path) -> None:
        """`empty` is a folder with nothing in it, which stands for every folder that the program may search."""
        self._empty = empty
        self._environment = {
            **dict.fromkeys(("PATH", "HOME", "TMPDIR"), str(empty)),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), _NO_ADDRESS),
            # Go goes past a proxy to reach loopback. But where it takes itself for a CGI script, it refuses all HTTP.
            "REQUEST_METHOD": "GET",
        }

    def build(self, folder: Path, output: IO[bytes]) -> None:
        name = Path(self._command[0]).stem
        try:
            self._run([*self._command, str(folder)], output)
        except subprocess.CalledProcessError as error:
            said = " ".join(error.stderr.decode(errors="replace").split()).rstrip(".")
            raise Unrenderable(f"{name} cannot render it: {said}") from None
        except subprocess.TimeoutExpired:
            raise Unrenderable(f"{name} did not render it in {RENDER_SECONDS} seconds") from None

    @cached_property
    def _command(self) -> list[str]:
        """The first that works here. A version manager's wrapper does not, since it needs the user's environment."""
        # A relative folder could be one of the files that are being planned.
        folders = [folder for folder in os.get_exec_path() if Path(folder).is_absolute()]
        found = [
            [path, verb] for name, verb in _COMMANDS.items() for at in folders if (path := shutil.which(name, path=at))
        ]
        for command in found:
            try:
                self._run([*command, "--help"], subprocess.DEVNULL)
            except (subprocess.SubprocessError, OSError):
                continue
            return command
        if found:
            remedy = "Put the program itself on your PATH, and not a wrapper."
            raise Unrenderable(f"{found[0][0]} does not start in an empty environment", remedy)
        raise Unrenderable("neither kustomize nor kubectl is installed to render it", "Install one.")

    def _run(self, command: list[str], output: IO[bytes] | int) -> None:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, cwd=self._empty,
            env=self._environment, timeout=RENDER_SECONDS, check=True,
        )  # fmt: skip
