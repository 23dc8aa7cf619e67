"""The download, from a channel on loopback whose packages hold small scripts."""

import asyncio
import hashlib
import io
import ipaddress
import ssl
import tarfile
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.model.errors import InputError, MoorageError
from moorage.sandbox.binaries import PACKAGES, PROGRAMS, SERVERS, fetch_binaries, given_binaries, is_cached


class Channel:
    def __init__(self):
        self.files, self.index, self.downloads = {}, {}, []
        self.flowing, self.begun = asyncio.Event(), asyncio.Event()
        self.flowing.set()
        for version in ("1.29.4", "1.30.3", "1.34.0", "1.34.3", "1.100.1"):
            self.publish(SERVERS, version)
        self.publish("etcd", "3.4.16")

    def publish(self, name, version):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
            for program in PACKAGES[name]:
                script = f"#!/bin/sh\necho {version}\n".encode()
                entry = tarfile.TarInfo(f"bin/{program}")
                entry.size, entry.mode = len(script), 0o755
                archive.addfile(entry, io.BytesIO(script))
        file = f"{name}-{version}-0.tar.bz2"
        content = self.files[file] = packed.getvalue()
        self.index[file] = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
        self.index[file] |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}

    async def answer(self, request):
        file = request.match_info["file"]
        if file == "repodata.json":
            return web.json_response({"info": {"subdir": request.match_info["platform"]}, "packages": self.index})
        if file not in self.files:
            raise web.HTTPNotFound
        self.downloads.append(file)
        self.begun.set()
        await self.flowing.wait()
        return web.Response(body=self.files[file])

    def server(self):
        app = web.Application()
        app.router.add_get("/channel/{platform}/{file}", self.answer)
        return TestServer(app, host="127.0.0.1")


@pytest.fixture
async def channel(monkeypatch, tmp_path):
    channel = Channel()
    async with channel.server() as server:
        monkeypatch.setenv("MOORAGE_CONDA_CHANNEL", str(server.make_url("/channel")))
        monkeypatch.setenv("MOORAGE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield channel


def version_in(folder):
    return (folder / "kube-apiserver").read_text().split()[-1]


@pytest.mark.parametrize(("asked", "got"), [("1.34", "1.34.3"), ("v1.34.0", "1.34.0"), ("latest", "1.100.1")])
async def test_newest_build_of_a_version_is_fetched_once(channel, asked, got):
    told = []
    folder = await fetch_binaries(asked, lambda *progress: told.append(progress))
    channel.index.clear()

    assert await fetch_binaries(asked) == folder
    assert version_in(folder) == got
    assert sorted(file.name for file in folder.iterdir()) == sorted(PROGRAMS)
    assert told[-1][0] == "etcd 3.4.16" and told[-1][1] == told[-1][2]
    assert len(channel.downloads) == 2


async def test_two_at_once_download_once(channel):
    first, second = await asyncio.gather(fetch_binaries("1.30"), fetch_binaries("1.30"))

    assert first == second
    assert len(channel.downloads) == 2


async def test_interrupted_download_is_not_taken_for_a_whole_one(channel):
    channel.flowing.clear()
    download = asyncio.create_task(fetch_binaries("1.30"))
    await channel.begun.wait()
    download.cancel()
    await asyncio.wait([download])
    channel.flowing.set()

    assert not is_cached("1.30")
    assert version_in(await fetch_binaries("1.30")) == "1.30.3"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda channel: channel.files.update(dict.fromkeys(channel.files, b"other")), "checksum"),
        (lambda channel: channel.files.clear(), "Cannot download .*404"),
        (lambda channel: channel.index.clear(), "has no build of Kubernetes and etcd for"),
    ],
)
async def test_failure_names_the_flag_for_a_folder(channel, spoil, complaint):
    spoil(channel)

    with pytest.raises(MoorageError, match=f"{complaint}.*--binaries DIR"):
        await fetch_binaries("1.34")
    assert not is_cached("1.34")


@pytest.mark.parametrize(
    ("version", "complaint"),
    [("1.31", "Choose among 1.30, 1.34, 1.100"), ("1.29", "needs Kubernetes 1.30"), ("../x", "not a version")],
)
async def test_version_that_cannot_be_had_is_bad_input(channel, version, complaint):
    with pytest.raises(InputError, match=complaint):
        await fetch_binaries(version)


def test_folder_of_binaries_must_have_them_all(tmp_path):
    (tmp_path / "etcd").touch(0o755)

    with pytest.raises(InputError, match="no executable kube-apiserver, kube-scheduler, kube-controller-manager\\."):
        given_binaries(tmp_path)


def issue(folder):
    """An authority's certificate file, and a server context signed by it."""
    now, key, pem = datetime.now(UTC), ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    authority, server = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, n)]) for n in ("authority", "server"))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    for file, name, extension in (("ca", authority, x509.BasicConstraints(True, None)), ("tls", server, address)):
        builder = x509.CertificateBuilder(authority, name, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - timedelta(hours=1)).not_valid_after(now + timedelta(hours=1))
        (folder / file).write_bytes(
            builder.add_extension(extension, False).sign(key, hashes.SHA256()).public_bytes(pem)
        )
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "tls", folder / "key")
    return folder / "ca", context


async def test_private_authority_is_trusted_only_through_ssl_cert_file(channel, monkeypatch, tmp_path):
    authority, context = issue(tmp_path)
    server = channel.server()
    await server.start_server(ssl=context)
    monkeypatch.setenv("MOORAGE_CONDA_CHANNEL", str(server.make_url("/channel")))
    try:
        with pytest.raises(MoorageError, match="SSL_CERT_FILE"):
            await fetch_binaries("1.34")
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))

        assert version_in(await fetch_binaries("1.34")) == "1.34.3"
    finally:
        await server.close()
