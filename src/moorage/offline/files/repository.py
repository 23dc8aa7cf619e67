"""How far a path in the user's files may lead. Every such path is followed here, and nowhere else."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

TEKTON_FOLDER = ".tekton"
_GIT = ".git"


class Tree(Protocol):
    """A repository on this machine, or a commit that was fetched. Its methods raise OSError, with a phrase."""

    def find(self, folder: str, entry: str) -> tuple[str, bool] | None:
        """Where `entry` really leads from a folder that was found before, and whether to a folder. None if nowhere."""

    def open(self, file: str) -> IO[bytes]: ...

    def shown(self, path: str) -> str:
        """For messages."""


Download = Callable[[str, bool], bytes | tuple[Tree, str]]
"""From an address, and whether it may be a folder, to a file's content or a folder. Raises OSError, with a phrase."""


class Outside(OSError):
    """Says nothing of whether anything is there."""


@dataclass(frozen=True)
class Repository:
    root: Path
    """With no links in it."""
    around: Path | None = None
    """Where nothing marks the root: how far the `../` of an overlay may lead. Links may not."""

    def find(self, folder: str, entry: str) -> tuple[str, bool] | None:
        if "\0" in entry:
            return None
        written = Path(os.path.normpath(Path(folder, entry)))
        # The system is asked first: `realpath` gives up at a loop of links, and leaves later links unfollowed.
        is_folder, is_file = os.path.isdir(written), os.path.isfile(written)  # noqa: PTH112, PTH113 - they never raise
        try:
            real = _real(written)
        except RecursionError:
            return None
        is_base = real == written and not is_file
        bounds = [self.root, Path(folder), *([self.around] if self.around and is_base else [])]
        within = next((real.relative_to(bound) for bound in bounds if real.is_relative_to(bound)), None)
        # A checkout in CI often has a token in .git/config.
        if within is None or _GIT in map(str.casefold, within.parts):
            raise Outside(f"it is outside the repository, which is {self.root}")
        return (str(real), is_folder) if is_folder or is_file else None

    def open(self, file: str) -> IO[bytes]:
        return Path(file).open("rb")

    def shown(self, path: str) -> str:
        return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path


def repository_of_folder(folder: str) -> Repository:
    real = _real(folder)
    return Repository(next(_marked_roots(real), real))


def repository_of_file(file: str) -> Repository:
    """Standard input counts as a file of the present folder."""
    folder = _real(Path(file).parent)
    return Repository(next(_marked_roots(folder), _present_folder_over(folder) or folder))


def repository_of_overlay(folder: str) -> Repository:
    """An overlay is a part of something, and its base is beside it or further up."""
    real = _real(folder)
    if root := next(_marked_roots(real), None):
        return Repository(root)
    return Repository(real, _present_folder_over(real) or (real.parent if _may_be_project(real.parent) else None))


def _marked_roots(folder: Path) -> Iterator[Path]:
    """The checkout that the folder is in, and then the folder that has `.tekton`."""
    upward = folder, *folder.parents
    yield from (each for each in upward if os.path.lexists(each / _GIT))
    yield from (each.parent for each in upward if each.name == TEKTON_FOLDER)
    if os.path.lexists(folder / TEKTON_FOLDER):
        yield folder


def _present_folder_over(folder: Path) -> Path | None:
    return Path.cwd() if folder.is_relative_to(Path.cwd()) and _may_be_project(Path.cwd()) else None


def _may_be_project(folder: Path) -> bool:
    """Not the user's home, nor what is above that."""
    return not _real(os.path.expanduser("~")).is_relative_to(folder)  # noqa: PTH111 - it never raises


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
