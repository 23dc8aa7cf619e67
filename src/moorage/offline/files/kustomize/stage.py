"""Copies what a kustomization needs into a temporary folder, under names of Moorage's making, and renders that."""

import io
import json
import posixpath
import re
import shlex
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from moorage.model.errors import Manifest
from moorage.model.schema.limits import MAX_BYTES, MIB, Allowance
from moorage.offline.files.documents import objects_in
from moorage.offline.files.errors import FileError, UnrelatedError
from moorage.offline.files.kinds import may_bear_on_placement
from moorage.offline.files.kustomize.fields import Role, Unrenderable, rewritten_kustomization, rewritten_plugin
from moorage.offline.files.kustomize.graph import FILE_NAMES, MAX_LEVELS, Kustomization, Kustomizations
from moorage.offline.files.kustomize.program import Program
from moorage.offline.files.parse import parse
from moorage.offline.files.repository import Download, Outside
from moorage.offline.files.source import Source, read_file, read_stream

_REMOTE = re.compile(r"(git::)?([a-z][a-z0-9+.-]*://|[a-z][a-z0-9-]*@|github\.com[:/])", re.IGNORECASE)
_MADE_UP = re.compile(r"(?:\.\./)?(?:moorage-[0-9]+/)*(moorage-[0-9]+)")
_MOST_TOLD = 600
_AS_PLUGINS = {
    "sortOptions": {"order": "fifo"},
    "commonAnnotations": {"config.kubernetes.io/local-config": "false"},
}
"""Plugins run in the order in which they are listed, and also those that kustomize would leave out of its output."""


class Stage:
    def __init__(
        self, folder: Path, kustomizations: Kustomizations, allowance: Allowance, download: Download | None
    ) -> None:
        """`folder` is empty, and has no links in its path."""
        self._folder = folder
        self._kustomizations = kustomizations
        self._allowance = allowance
        self._download = download
        self._room = MAX_BYTES
        self._shown: dict[str, str] = {}
        self._copies: dict[Kustomization, Path] = {}
        self._under_way: list[Kustomization] = []
        self._program = Program(self._new_folder(""))

    def render(self, kustomization: Kustomization) -> Source:
        try:
            return self._render(kustomization)
        except FileError as error:
            texts = (read_file(file, self._allowance).text for file in kustomization.files)
            if self._allowance.spent or not kustomization.whole or any(map(may_bear_on_placement, texts)):
                raise
            raise UnrelatedError(error.file, error.line, error.problem) from None

    def _render(self, kustomization: Kustomization) -> Source:
        if kustomization.fault:
            raise kustomization.fault
        file = kustomization.file
        try:
            return self._built(self._copy(kustomization), f"{file} (rendered)")
        except (Unrenderable, OSError) as error:
            cause = _MADE_UP.sub(lambda m: self._shown.get(m[1], m[0]), str(error).replace(f"{self._folder}/", ""))
            remedy = getattr(error, "remedy", "") or "Correct it."
            pipe = f"`kubectl kustomize {shlex.quote(str(Path(file).parent))} | moorage plan -`"
            problem = f"{cause[-_MOST_TOLD:]}. {remedy} Or, if you trust these files, pipe them in: {pipe}."
            raise FileError(file, 0, problem) from None

    def _built(self, folder: Path, name: str) -> Source:
        with tempfile.TemporaryFile() as output:
            self._program.build(folder, output)
            output.seek(0)
            return read_stream(name, output, self._allowance)

    def _copy(self, kustomization: Kustomization) -> Path:
        if kustomization.fault:
            raise Unrenderable(f"it builds on {kustomization.file}, which cannot be read", f"{kustomization.fault}")
        if kustomization in self._under_way:
            raise Unrenderable(f"{kustomization.file} builds on itself")
        if len(self._under_way) > MAX_LEVELS:
            raise Unrenderable(f"it is more than {MAX_LEVELS} kustomizations deep")
        if kustomization not in self._copies:
            into = self._new_folder(posixpath.dirname(kustomization.file) or ".")
            self._under_way.append(kustomization)
            try:
                fields = rewritten_kustomization(kustomization.fields, partial(self._entry, kustomization, into))
            finally:
                self._under_way.pop()
            self._write(into / FILE_NAMES[0], _as_text(fields))
            self._copies[kustomization] = into
        return self._copies[kustomization]

    def _entry(self, holder: Kustomization, into: Path, role: Role, entry: str) -> str:
        """What stands for the entry in the copy."""
        if role.is_inline(entry):
            shown, found = f"the text in {holder.file}", entry.encode(errors="replace")
        else:
            path = role.path_in(entry)
            shown = path if _REMOTE.match(path) else posixpath.join(posixpath.dirname(holder.file), path)
            if isinstance(target := self._follow(holder, role, path), bytes):
                found = target
            elif role is Role.PLUGINS:
                found = self._plugins_of(target)
            else:
                return f"../{self._copy(target).name}"
        if role is Role.PLUGINS:
            plugins = (rewritten_plugin(each, partial(self._entry, holder, into)) for each in self._read(shown, found))
            found = b"".join(b"---\n" + _as_text(plugin) for plugin in plugins)
        name = self._new_name(shown)
        self._write(into / name, found)
        if role is Role.KEYED_FILE:
            return f"{entry.partition('=')[0] if '=' in entry else posixpath.basename(entry)}={name}"
        return name

    def _follow(self, holder: Kustomization, role: Role, entry: str) -> bytes | Kustomization:
        may_be_folder = role in (Role.OBJECTS, Role.PLUGINS)
        subject = "it" if holder is self._under_way[0] else holder.file
        names = f"{subject} names {entry}"
        try:
            if found := holder.tree.find(holder.folder, entry):
                tree, (path, is_folder) = holder.tree, found
            elif not _REMOTE.match(entry):
                raise OSError("there is no such file or folder")
            elif self._download is None:
                raise Unrenderable(f"rendering it would download {entry}", "Pass --resolve.")
            else:
                # An address can hold a password, so it is left for `download` to show.
                names = f"{subject} names something remote"
                if isinstance(fetched := self._download(entry, may_be_folder), bytes):
                    return fetched
                (tree, path), is_folder = fetched, True
            if is_folder and not may_be_folder:
                raise OSError("that is a folder")
            if is_folder:
                if base := self._kustomizations.of_folder(tree, path):
                    return base
                raise OSError("that folder has no kustomization")
            if not Path(path).is_relative_to(holder.folder):
                raise OSError("kustomize reads no file outside the folder of a kustomization")
            with tree.open(path) as file:
                # One byte too many is enough for `_write` to refuse it.
                return file.read(self._room + 1)
        except Outside as error:
            remedy = "Keep it inside. Where there is no Git checkout, run Moorage in a folder that holds both."
            raise Unrenderable(f"{names}, but {error}", remedy) from None
        except OSError as error:
            raise Unrenderable(f"{names}, but {error.strerror or error}") from None

    def _plugins_of(self, kustomization: Kustomization) -> bytes:
        """Patches can put a plugin's paths together, so these are known only once it is rendered."""
        resources, folder = [f"../{self._copy(kustomization).name}"], self._new_folder(kustomization.file)
        self._write(folder / FILE_NAMES[0], _as_text({"resources": resources, **_AS_PLUGINS}))
        return self._built(folder, kustomization.file).text

    def _read(self, name: str, text: bytes) -> Iterator[Manifest]:
        source = read_stream(name, io.BytesIO(text), self._allowance)
        documents, errors = parse(source, self._allowance)
        for found in (*errors, *(each for line, value, _ in documents for each in objects_in(source, line, value))):
            if found is None or isinstance(found, FileError):
                raise Unrenderable(f"{name} is not the configuration of a plugin", str(found or ""))
            yield found.obj

    def _write(self, file: Path, content: bytes) -> None:
        if len(content) > self._room:
            raise Unrenderable(f"the kustomizations read more than {MAX_BYTES // MIB} MiB", "Give less at a time.")
        self._room -= len(content)
        file.write_bytes(content)

    def _new_folder(self, shown: str) -> Path:
        folder = self._folder / self._new_name(shown)
        folder.mkdir()
        return folder

    def _new_name(self, shown: str) -> str:
        name = f"moorage-{len(self._shown)}"
        self._shown[name] = shown
        return name


def _as_text(fields: Manifest) -> bytes:
    """JSON leaves parsers nothing to disagree on. Its surrogate pairs are not YAML, so YAML's escape is used."""
    text = json.dumps(fields, ensure_ascii=False)
    return re.sub(r"[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", text).encode() + b"\n"
