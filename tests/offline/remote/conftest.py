"""Servers on loopback, and a user who has no logins."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.controller.install.tools import tool


class Server(ThreadingHTTPServer):
    """`routes` has, by path, a body or a function from the handler to a status, headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.routes = {}
        self.otherwise = lambda handler: (404, {}, b"")
        self.seen = []
        self.closing = threading.Event()

    def authorizations(self):
        return {authorization for _, authorization in self.seen}

    def handle_error(self, request, client_address):
        """A client that has had enough hangs up."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.seen.append((path, self.headers["Authorization"]))
        route = self.server.routes.get(path, self.server.otherwise)
        status, headers, body = route(self) if callable(route) else (200, {}, route)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def serve():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


server = pytest.fixture(serve, name="server")
other = pytest.fixture(serve, name="other")


@pytest.fixture(scope="session")
async def kubectl():
    """From the real cache, before `nobody` hides that."""
    return await tool("kubectl")


@pytest.fixture(autouse=True)
def nobody(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("GIT_", "XDG_", "REGISTRY_AUTH_FILE")):
            monkeypatch.delenv(name)
    for name in ("HOME", "DOCKER_CONFIG", "MOORAGE_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("ARTIFACT_HUB_API", "TEKTON_HUB_API"):
        monkeypatch.setenv(name, server.url)
