"""Reads kustomizations, and finds what each builds on without downloading anything."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from moorage.model.errors import Manifest
from moorage.model.schema.limits import Allowance
from moorage.offline.files.errors import FileError
from moorage.offline.files.kustomize.fields import entries_in
from moorage.offline.files.parse import parse
from moorage.offline.files.repository import Tree
from moorage.offline.files.source import read_stream

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MAX_LEVELS = 40
"""Of kustomizations that build on each other."""

_MOST_SEARCHED = 100_000


@dataclass(eq=False)
class Kustomization:
    file: str
    """As it is shown."""
    tree: Tree
    folder: str
    """As `tree` knows it."""
    fields: Manifest = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    """The real paths of the files that it reads, itself and through others."""
    bases: set["Kustomization"] = field(default_factory=set)
    whole: bool = True
    """Whether all that it reads is here."""
    fault: FileError | None = None

    @property
    def component(self) -> bool:
        """Whether it only changes the objects of those that include it."""
        return any(key.casefold() == "kind" and value == "Component" for key, value in self.fields.items())


class Kustomizations:
    """Those of one command. Each is read once."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._read: dict[tuple[str, str], Kustomization] = {}

    def given(self, file: str, tree: Tree) -> Kustomization:
        """For a file that the user named, or that was found in the repository."""
        return self._at(Kustomization(file, tree, os.path.realpath(Path(file).parent)), os.path.realpath(file), 0)

    def of_folder(self, tree: Tree, folder: str, level: int = 0) -> Kustomization | None:
        """Raises OSError."""
        files = [(name, found[0]) for name in FILE_NAMES if (found := tree.find(folder, name)) and not found[1]]
        if not files:
            return None
        if files[1:]:
            raise OSError(f"it has both {files[0][0]} and {files[1][0]}")
        if level > MAX_LEVELS:
            raise OSError(f"it is more than {MAX_LEVELS} kustomizations deep")
        name, real = files[0]
        return self._at(Kustomization(tree.shown(posixpath.join(folder, name)), tree, folder), real, level)

    def _at(self, new: Kustomization, real: str, level: int) -> Kustomization:
        if self._read.setdefault((new.folder, real), new) is new:
            new.files.add(real)
            for entry in self._load(new, real):
                self._include(new, entry, level)
        return self._read[new.folder, real]

    def _load(self, new: Kustomization, real: str) -> list[str]:
        """The paths that it names."""
        try:
            with new.tree.open(real) as stream:
                source = read_stream(new.file, stream, self._allowance)
        except OSError as error:
            problem = f"{error.strerror or error}. Give a file that you can read."
            new.fault, new.whole = FileError(new.file, 0, problem), False
            return []
        except FileError as error:
            new.fault, new.whole = error, False
            return []
        documents, errors = parse(source, self._allowance)
        line, value, _ = next((document for document in documents if document.value is not None), (1, {}, ()))
        if not isinstance(value, dict):
            errors.append(FileError(new.file, line, "this is not a map. Write fields such as `resources:`."))
        if errors:
            # Any word may be a path, and what it builds on must still not be planned in its place.
            new.fault, new.whole = errors[0], False
            return list(dict.fromkeys(re.findall(r"[\w./-]+", source.text[:_MOST_SEARCHED].decode(errors="replace"))))
        new.fields = value
        return [role.path_in(entry) for role, entry in entries_in(value) if not role.is_inline(entry)]

    def _include(self, holder: Kustomization, entry: str, level: int) -> None:
        """What is wrong with an entry is told when it is rendered."""
        with suppress(OSError):
            found = holder.tree.find(holder.folder, entry)
            if found and not found[1]:
                holder.files.add(found[0])
                return
            if found and (base := self.of_folder(holder.tree, found[0], level + 1)):
                holder.bases |= {base, *base.bases} - {holder}
                holder.files |= base.files
                holder.whole &= base.whole
                return
        holder.whole = False


def is_kustomization(file: str) -> bool:
    return Path(file).name in FILE_NAMES
