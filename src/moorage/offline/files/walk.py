"""From the paths that a command was given to the texts to read: files as they are, and kustomizations rendered."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from moorage.model.schema.limits import Allowance
from moorage.offline.files.errors import FileError
from moorage.offline.files.kustomize.graph import FILE_NAMES, Kustomization, Kustomizations, is_kustomization
from moorage.offline.files.repository import (
    TEKTON_FOLDER,
    Download,
    Outside,
    Repository,
    repository_of_file,
    repository_of_folder,
    repository_of_overlay,
)
from moorage.offline.files.source import STANDARD_INPUT, Source, read_file

_SUFFIXES = (".yaml", ".yml", ".json")


def sources_in(
    paths: Sequence[str], allowance: Allowance, *, with_bases: bool, download: Download | None
) -> Iterator[Source | FileError]:
    """Each file once, however many paths lead to it.

    What a kustomization reads is not given on its own, unless it is named. A catalog may build one version of a Task
    on another, so `with_bases` also renders the bases of each overlay that can be rendered.
    """
    files: dict[str, tuple[str, Repository]] = {}
    named = set(paths)
    for path in paths:
        repository = _repository_of(path)
        for name in _files_in(path, repository, named) if _is_folder(path) else [path]:
            if isinstance(name, FileError):
                yield name
            else:
                files.setdefault(name if name == STANDARD_INPUT else os.path.realpath(name), (name, repository))
    kustomizations = Kustomizations(allowance)
    found = {kustomizations.given(name, home): home for name, home in files.values() if is_kustomization(name)}
    included = {file for kustomization in found for file in kustomization.files}
    for real, (name, repository) in files.items():
        if not is_kustomization(name) and (name in named or real not in included):
            yield _attempt(partial(read_file, name, allowance, named=name in named), repository)
    if not found:
        return

    # Most commands render nothing, and these are slow to import.
    import tempfile

    from moorage.offline.files.kustomize.stage import Stage

    asked = {os.path.realpath(path) for path in paths}
    overlays = [each for each in found if _is_asked_for(each, asked) or _is_overlay(each, list(found))]
    bases: set[Kustomization] = set()
    with tempfile.TemporaryDirectory(prefix="moorage-kustomize-") as folder:
        stage = Stage(Path(folder).resolve(), kustomizations, allowance, download)
        for overlay in overlays:
            yield (rendered := _attempt(partial(stage.render, overlay), found[overlay]))
            if with_bases and isinstance(rendered, Source):
                bases |= overlay.bases
        for base in found:
            if base in bases and base not in overlays and not base.component:
                yield _attempt(partial(stage.render, base), found[base], base=True)


def _is_folder(path: str) -> bool:
    return path != STANDARD_INPUT and os.path.isdir(path)  # noqa: PTH112 - it never raises


def _repository_of(path: str) -> Repository:
    if not _is_folder(path):
        return repository_of_overlay(str(Path(path).parent)) if is_kustomization(path) else repository_of_file(path)
    is_overlay = any(os.path.lexists(Path(path, name)) for name in FILE_NAMES)
    return repository_of_overlay(path) if is_overlay else repository_of_folder(path)


def _is_asked_for(kustomization: Kustomization, paths: set[str]) -> bool:
    return os.path.realpath(kustomization.file) in paths or kustomization.folder in paths


def _is_overlay(kustomization: Kustomization, found: Sequence[Kustomization]) -> bool:
    """Those that include each other count, so that what is wrong with them is told."""
    users = (other for other in found if kustomization in other.bases and other not in kustomization.bases)
    return not kustomization.component and not any(users)


def _attempt(read: Callable[[], Source], repository: Repository, *, base: bool = False) -> Source | FileError:
    try:
        return replace(read(), root=repository.root, base=base)
    except FileError as error:
        return error


def _files_in(folder: str, repository: Repository, named: set[str]) -> list[str | FileError]:
    """Links to folders are not followed."""
    found: list[str | FileError] = []

    def refuse(error: OSError) -> None:
        found.append(FileError(error.filename, 0, f"{error.strerror}. Give a folder that you can read."))

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(f for f in folders if f == TEKTON_FOLDER or not (f.startswith(".") or f == "node_modules"))
        real_parent = os.path.realpath(parent)
        for name in sorted(files):
            path = str(Path(parent, name))
            if not name.startswith(".") and (name.lower().endswith(_SUFFIXES) or is_kustomization(name)):
                try:
                    if path in named or repository.find(real_parent, name):
                        found.append(path)
                except Outside as error:
                    remedy = "Remove the link or, to read it all the same, name it on the command line."
                    found.append(FileError(path, 0, f"the link is not followed, since {error}. {remedy}"))
    return found or [FileError(folder, 0, "the folder has no .yaml, .yml or .json file. Give the files by name.")]
