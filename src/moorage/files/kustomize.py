"""Finds the kustomizations among files, and has the user's own program render them."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from moorage.files.documents import dig
from moorage.files.errors import FileError, UnrelatedError
from moorage.files.kinds import may_bear_on_placement
from moorage.files.parse import parse
from moorage.files.source import Source, read_file, read_stream
from moorage.schema.limits import RENDER_SECONDS, Allowance

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_PATH_FIELDS = frozenset({
    "resources", "bases", "components", "crds", "configurations", "generators", "transformers", "validators",
    "patchesStrategicMerge", "path", "files", "envs", "env",
})  # fmt: skip
_MOST_SEARCHED = 100_000
_REMOTE = re.compile(r"[\w+:]+://|[\w.-]+@[\w.-]+[:/]|[\w-]+(\.[\w-]+)+[:/]")


@dataclass(eq=False)
class Kustomization:
    file: str
    component: bool = False
    """Whether it only changes the objects of those that include it."""
    files: set[str] = field(default_factory=set)
    """The real paths of the files that it reads, itself and through others."""
    bases: set["Kustomization"] = field(default_factory=set)
    remote: str = ""
    """Something that rendering it would download."""
    whole: bool = True
    """Whether all that it reads is here."""
    fault: FileError | None = None


class Kustomizations:
    """Those of one command. Each is read once."""

    def __init__(self, allowance: Allowance, *, download: bool) -> None:
        self._download = download
        self._allowance = allowance
        self._read: dict[str, Kustomization] = {}

    def at(self, file: str) -> Kustomization:
        real = os.path.realpath(file)
        if real not in self._read:
            found = self._read[real] = Kustomization(file, files={real})
            try:
                source = read_file(file, self._allowance)
            except FileError as error:
                found.fault, found.whole = error, False
                return found
            documents, errors = parse(source, self._allowance)
            if errors:
                # Any word may be a path, and what it builds on must still not be planned in its place.
                for word in re.findall(r"[\w./-]+", source.text[:_MOST_SEARCHED].decode(errors="replace")):
                    self._include(found, word)
                found.fault, found.whole, found.remote = errors[0], False, ""
            for document in documents:
                found.component = dig(document.value, "kind") == "Component"
                for entry in _paths_in(document.value):
                    self._include(found, entry)
        return self._read[real]

    def _include(self, holder: Kustomization, entry: str) -> None:
        # A generator's file can be given a key, as in `key=path`.
        path = os.path.normpath(Path(holder.file).parent / entry.partition("?")[0].rpartition("=")[2])
        if inner := next((file for name in FILE_NAMES if os.path.isfile(file := f"{path}/{name}")), None):  # noqa: PTH113 - it never raises
            base = self.at(inner)
            holder.bases |= {base, *base.bases} - {holder}
            holder.files |= base.files
            holder.remote = holder.remote or base.remote
            holder.whole &= base.whole
        elif os.path.isfile(path):  # noqa: PTH113
            holder.files.add(os.path.realpath(path))
        else:
            holder.whole = False
            holder.remote = entry if _REMOTE.match(entry) else holder.remote

    def render(self, kustomization: Kustomization) -> Source:
        try:
            return self._render(kustomization)
        except FileError as error:
            texts = (read_file(file, self._allowance).text for file in kustomization.files)
            if self._allowance.spent or not kustomization.whole or any(map(may_bear_on_placement, texts)):
                raise
            raise UnrelatedError(error.file, error.line, error.problem) from None

    def _render(self, kustomization: Kustomization) -> Source:
        import subprocess
        import tempfile

        file, folder = kustomization.file, Path(kustomization.file).parent
        pipe = f"`kubectl kustomize {shlex.quote(str(folder))} | moorage plan -`"
        if kustomization.fault:
            raise kustomization.fault
        if kustomization.remote and not self._download:
            problem = f"rendering it would download {kustomization.remote}. Pass --resolve, or pipe it in: {pipe}."
            raise FileError(file, 0, problem)
        program = shutil.which("kustomize") or shutil.which("kubectl")
        if program is None:
            raise FileError(file, 0, f"neither kustomize nor kubectl is installed to render it. Pipe it in: {pipe}.")
        name = Path(program).stem
        command = [program, "build" if name == "kustomize" else "kustomize", str(folder.absolute())]
        with tempfile.TemporaryFile() as output:
            try:
                subprocess.run(
                    command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, timeout=RENDER_SECONDS,
                    check=True,
                )  # fmt: skip
            except subprocess.CalledProcessError as error:
                said = " ".join(error.stderr.decode(errors="replace").split())[-600:].rstrip(".")
                problem = f"{name} cannot render it: {said}. Correct it or, if it needs flags, add them to {pipe}."
                raise FileError(file, 0, problem) from None
            except (subprocess.TimeoutExpired, OSError) as error:
                raise FileError(file, 0, f"{name} did not render it: {error}. Pipe it in: {pipe}.") from None
            output.seek(0)
            return read_stream(f"{file} (rendered)", output, self._allowance)


def is_kustomization(file: str) -> bool:
    return Path(file).name in FILE_NAMES


def _paths_in(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths_in(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _paths_in(inner, key)
    elif isinstance(value, str) and key in _PATH_FIELDS and value and value.isprintable():
        yield value
