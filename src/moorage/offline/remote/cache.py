"""Keeps what was fetched: for ever where the reference can only ever mean that, and else for a short while."""

import hashlib
import json
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from moorage.offline.remote.request import Request

FRESH_SECONDS = 600
"""For a branch, a tag or a URL. Long enough to edit a pipeline, and short enough not to plan last week's Task."""


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, request: Request) -> bytes | None:
        file = self._file(request)
        with suppress(OSError):
            if _is_fixed(request) or 0 <= time.time() - file.stat().st_mtime < FRESH_SECONDS:
                return file.read_bytes()
        return None

    def put(self, request: Request, content: bytes) -> None:
        """Only its owner can read the file. A home that cannot be written to, as in CI, means no cache."""
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                file.write(content)
            Path(file.name).replace(self._file(request))

    def _file(self, request: Request) -> Path:
        hubs = [os.environ.get(name) for name in ("ARTIFACT_HUB_API", "TEKTON_HUB_API") if request.resolver == "hub"]
        return self._folder / hashlib.sha256(json.dumps([request, hubs]).encode()).hexdigest()


def _is_fixed(request: Request) -> bool:
    match request.resolver:
        case "bundles":
            return "@" in request.get("bundle")
        case "git":
            return re.fullmatch("[0-9a-f]{40}", request.get("revision")) is not None
        case "http":
            return bool(request.get("digest"))
    return False
