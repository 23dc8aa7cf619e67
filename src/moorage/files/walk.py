"""From the paths that a command was given to the texts to read: files as they are, and kustomizations rendered."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from moorage.files.errors import FileError
from moorage.files.kustomize import Kustomization, Kustomizations, is_kustomization
from moorage.files.source import STANDARD_INPUT, Source, read_file
from moorage.schema.limits import Allowance

_SUFFIXES = (".yaml", ".yml", ".json")


def sources_in(
    paths: Sequence[str], allowance: Allowance, *, with_bases: bool, download: bool
) -> Iterator[Source | FileError]:
    """Each file once, however many paths lead to it.

    What a kustomization reads is not given on its own, unless it is named. A catalog may build one version of a Task
    on another, so `with_bases` also renders the bases of each overlay that can be rendered.
    """
    files: dict[str, str] = {}
    for path in paths:
        for name in _files_in(path) if path != STANDARD_INPUT and os.path.isdir(path) else [path]:  # noqa: PTH112 - it never raises
            if isinstance(name, FileError):
                yield name
            else:
                files.setdefault(name if name == STANDARD_INPUT else os.path.realpath(name), name)
    kustomize = Kustomizations(allowance, download=download)
    found = [kustomize.at(name) for name in files.values() if is_kustomization(name)]
    included = {file for kustomization in found for file in kustomization.files}
    named = set(paths)
    for real, name in files.items():
        if not is_kustomization(name) and (name in named or real not in included):
            yield _attempt(partial(read_file, name, allowance, named=name in named))

    asked = {Path(path).resolve() for path in paths}
    overlays = [each for each in found if _is_asked_for(each, asked) or _is_overlay(each, found)]
    bases: set[Kustomization] = set()
    for overlay in overlays:
        yield (rendered := _attempt(partial(kustomize.render, overlay)))
        if with_bases and isinstance(rendered, Source):
            bases |= overlay.bases
    for base in found:
        if base in bases and base not in overlays and not base.component:
            yield _attempt(lambda: replace(kustomize.render(base), base=True))  # noqa: B023 - called at once


def _is_asked_for(kustomization: Kustomization, paths: set[Path]) -> bool:
    file = Path(kustomization.file).resolve()
    return file in paths or file.parent in paths


def _is_overlay(kustomization: Kustomization, found: Sequence[Kustomization]) -> bool:
    """Those that include each other count, so that the program says what is wrong with them."""
    users = (other for other in found if kustomization in other.bases and other not in kustomization.bases)
    return not kustomization.component and not any(users)


def _attempt(read: Callable[[], Source]) -> Source | FileError:
    try:
        return read()
    except FileError as error:
        return error


def _files_in(folder: str) -> list[str | FileError]:
    found: list[str | FileError] = []

    def refuse(error: OSError) -> None:
        found.append(FileError(error.filename, 0, f"{error.strerror}. Give a folder that you can read."))

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(f for f in folders if f == ".tekton" or not (f.startswith(".") or f == "node_modules"))
        names = (f for f in sorted(files) if f.lower().endswith(_SUFFIXES) or is_kustomization(f))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += (str(path) for path in paths if path.is_file())
    return found or [FileError(folder, 0, "the folder has no .yaml, .yml or .json file. Give the files by name.")]
