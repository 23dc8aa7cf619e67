"""Gets etcd and the Kubernetes servers from conda-forge, once, into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from moorage.model.errors import InputError, MoorageError
from moorage.offline.files.cache_folder import cache_folder

if TYPE_CHECKING:
    from rattler import Client, RepoDataRecord

DEFAULT_VERSION = "1.34"
OLDEST_MINOR = 30
SERVERS = "kubernetes-server"
PACKAGES = {SERVERS: ("kube-apiserver", "kube-scheduler", "kube-controller-manager"), "etcd": ("etcd",)}
PROGRAMS = tuple(program for programs in PACKAGES.values() for program in programs)
BRING_YOUR_OWN = f"pass --binaries DIR, a folder with {', '.join(PROGRAMS[:-1])} and {PROGRAMS[-1]}"

Progress = Callable[[str, int, int], None]
"""Is told what is being downloaded, how many bytes have come, and how many there are."""


def given_binaries(folder: Path) -> Path:
    if missing := _missing(folder):
        raise InputError(f"--binaries {folder}: it has no executable {', '.join(missing)}. Add what is missing.")
    return folder.absolute()


def is_cached(version: str) -> bool:
    return not _missing(_folder_for(_checked(version)))


def _folder_for(version: str) -> Path:
    return cache_folder() / f"kubernetes-{version}"


async def fetch_binaries(version: str = DEFAULT_VERSION, progress: Progress = lambda *_: None) -> Path:
    """A folder with `PROGRAMS`. `latest` means the newest at the time of its first use, so that it works offline."""
    version = _checked(version)
    folder = _folder_for(version)
    if not _missing(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        async with _locked(folder.parent / "lock"):
            if _missing(folder):
                await _install(version, folder, progress)
    except OSError as error:
        raise MoorageError(
            f"Cannot write to the cache {folder.parent}: {error.strerror or error}. "
            f"Set MOORAGE_CACHE to another folder, or {BRING_YOUR_OWN}."
        ) from error
    return folder


def _checked(version: str) -> str:
    form = re.fullmatch(r"latest|v?(1\.([0-9]{1,3})(?:\.[0-9]{1,3})?)", version)
    if form is None:
        raise InputError(f"--kubernetes {version}: that is not a version. Write 1.34, 1.34.3 or latest.")
    if form[2] and int(form[2]) < OLDEST_MINOR:
        raise InputError(f"--kubernetes {version}: Moorage needs Kubernetes 1.{OLDEST_MINOR} or later.")
    return form[1] or version


def _missing(folder: Path) -> list[str]:
    return [name for name in PROGRAMS if not ((folder / name).is_file() and os.access(folder / name, os.X_OK))]


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.2)
        yield


async def _install(version: str, folder: Path, progress: Progress) -> None:
    """Works aside and renames at the end, so that an interrupted download is never taken for a whole one."""
    from rattler import Client, Config

    partial = folder.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    (partial / "bin").mkdir(parents=True)
    # The system's store, unlike the bundled one, honours SSL_CERT_FILE and a company's own authority.
    client = Client.from_config(Config.from_toml('tls-root-certs = "system"'), max_retries=2)
    try:
        records = await _choose(client, version, partial / "index")
        for record in records:
            await _unpack(client, record, partial, progress)
        shutil.rmtree(folder, ignore_errors=True)
        (partial / "bin").rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


async def _choose(client: "Client", version: str, index: Path) -> list["RepoDataRecord"]:
    from rattler import Gateway, Subdir

    channel, platform = os.environ.get("MOORAGE_CONDA_CHANNEL") or "conda-forge", Subdir.current()
    try:
        found = await Gateway(index, client=client).query([channel], [platform], list(PACKAGES), recursive=False)
    except Exception as error:  # rattler's errors share no base class
        raise _download_failed(f"the index of {channel}", error) from error
    records = sorted((r for part in found for r in part), key=lambda r: (r.version, r.build_number), reverse=True)
    etcd = [r for r in records if r.name.normalized == "etcd"]
    servers = [r for r in records if r.name.normalized == SERVERS and _minor(r) >= OLDEST_MINOR]
    if not (etcd and servers):
        raise MoorageError(f"{channel} has no build of Kubernetes and etcd for {platform}. Instead, {BRING_YOUR_OWN}.")
    wanted = [r for r in servers if version == "latest" or f"{r.version}.".startswith(f"{version}.")]
    if not wanted:
        offered = ", ".join(f"1.{minor}" for minor in sorted(set(map(_minor, servers))))
        raise InputError(
            f"{channel} has no Kubernetes {version} for {platform}. Choose among {offered}, or {BRING_YOUR_OWN}."
        )
    return [wanted[0], etcd[0]]


def _minor(record: "RepoDataRecord") -> int:
    return (record.version.as_major_minor() or (0, 0))[1]


class _Download:
    def __init__(self, file: BinaryIO, record: "RepoDataRecord", progress: Progress) -> None:
        self.digest = hashlib.sha256()
        self._file, self._progress = file, progress
        self._title, self._size = f"{record.name.normalized} {record.version}", record.size or 0

    def write(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self.digest.update(chunk)
        self._progress(self._title, self._file.tell(), self._size)


async def _unpack(client: "Client", record: "RepoDataRecord", partial: Path, progress: Progress) -> None:
    """Takes only the servers. They are static Go programs, so the packages that they depend on are not needed."""
    from rattler import package_streaming

    archive, content = partial / Path(record.file_name).name, partial / record.name.normalized
    try:
        with archive.open("wb") as file:
            download = _Download(file, record, progress)
            await package_streaming.download_to_writer(client, record.url, download)
        if record.sha256 and download.digest.digest() != record.sha256:
            raise ValueError("its checksum is not the one in the channel's index")
        await asyncio.to_thread(package_streaming.extract, archive, content)
        for program in PACKAGES[record.name.normalized]:
            (content / "bin" / program).rename(partial / "bin" / program)
    except Exception as error:
        raise _download_failed(record.url, error) from error


def _download_failed(what: str, error: Exception) -> MoorageError:
    return MoorageError(
        f"Cannot download {what}: {' '.join(str(error).split()).rstrip('.')}. "
        f"Check the network, HTTPS_PROXY and SSL_CERT_FILE, or {BRING_YOUR_OWN}."
    )
