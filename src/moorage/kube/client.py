"""A thin client for the Kubernetes API: JSON in, JSON out."""

import asyncio
import errno
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any, Self

import aiohttp
import msgspec

from moorage.kube.config import Connection, Login
from moorage.kube.paths import collection_of
from moorage.kube.proxies import route
from moorage.model.errors import Manifest, MoorageError

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PAGE = 500
# Both as in client-go.
RETRIES = 10
DROPPED_SECONDS = 1

Query = Mapping[str, str]


class KubeError(MoorageError):
    """A request that did not succeed."""


class Unreachable(KubeError):
    """No answer came. A write may or may not have been stored."""


class ApiError(KubeError):
    """The API server refused."""

    def __init__(self, status: int, body: bytes, retry_after: float = 0, encrypted: bool = True) -> None:
        try:
            answer = msgspec.json.decode(body, type=dict[str, Any])
        except msgspec.DecodeError:
            answer = {"message": body[:200].decode(errors="replace")}
        self.status = status
        self.reason = str(answer.get("reason", ""))
        self.message = " ".join(str(answer.get("message", "")).split())
        self.retry_after = retry_after
        remedy = ""
        if status == 401 and not encrypted:
            remedy = ". No credentials are sent to an http:// server. Use its https:// address in the kubeconfig."
        elif status == 401:
            remedy = ". Log in again, or check the kubeconfig."
        elif status == 403 and " cannot " in self.message:
            remedy = ". Ask for that permission, or use another --context."
        super().__init__(f"The API server answered {status}: {self.message}{remedy}")


class Client:
    """`async with Client(connection)`. `timeout` is for each attempt at a request.

    Like kubectl, it sends a request again after a 429 or 5xx that has a Retry-After, and a GET also after a dropped
    connection. A caller whose writes must not arrive late passes `retry=False`.
    """

    def __init__(self, connection: Connection, timeout: float = 10, compress: bool = True, retry: bool = True) -> None:
        self.connection = connection
        self._retry = retry
        self._encoding = "gzip" if compress else "identity"
        self._timeout = aiohttp.ClientTimeout(total=timeout)

    async def __aenter__(self) -> Self:
        options, proxy_errors = route(self.connection.proxy)
        self._network_errors: tuple[type[Exception], ...] = (aiohttp.ClientError, TimeoutError, OSError, *proxy_errors)
        self._http = aiohttp.ClientSession(
            **options,
            headers={"User-Agent": "moorage", "Accept": "application/json", "Accept-Encoding": self._encoding},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=2**18,
        )
        return self

    async def __aexit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        await self._http.close()

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout | None = None,
        retry: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response whose body is yet to be read. Once that has come, nothing is sent again."""
        data = None if body is None else msgspec.json.encode(body)
        url, timeout = self.connection.server + path, timeout or self._timeout

        async def attempt(login: Login) -> aiohttp.ClientResponse:
            headers = [("Content-Type", content_type), *login.headers]
            return await self._http.request(
                method, url, data=data, params=query, headers=headers, timeout=timeout, ssl=login.tls
            )

        try:
            async with await self._until_accepted(attempt, method, RETRIES if retry and self._retry else 0) as response:
                yield response
        except self._network_errors as error:
            raise self._unreachable(error) from error

    async def _until_accepted(
        self, attempt: Callable[[Login], Awaitable[aiohttp.ClientResponse]], method: str, retries: int
    ) -> aiohttp.ClientResponse:
        renewed = False
        while True:
            # Each time, since a token can run out during a wait.
            login = await self.connection.login()
            try:
                response = await attempt(login)
            except self._network_errors as error:
                # A write that got no answer may have been stored.
                if not (retries and method == "GET" and _was_dropped(error)):
                    raise
                wait = DROPPED_SECONDS
            else:
                if response.status < 300:
                    return response
                async with response:
                    if response.status == 401 and not renewed:
                        self.connection.refused(login)
                        renewed = True
                        continue
                    asked = _retry_after(response)
                    is_busy = response.status == 429 or response.status >= 500
                    if not (retries and is_busy) or asked is None:
                        raise ApiError(response.status, await response.read(), asked or 0, self.connection.encrypted)
                    wait = asked
            retries -= 1
            await asyncio.sleep(wait)

    def _unreachable(self, error: Exception) -> Unreachable:
        server, proxy = self.connection.server, self.connection.proxy
        cause = getattr(error, "strerror", None) or str(error) or "no answer in time"
        if proxy is None:
            return Unreachable(f"Cannot reach {server}: {cause}. Check the network and --context.")
        # The text of these two errors has the proxy's whole address, and so its password.
        if isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"it answered {error.status} {error.message}"
        elif isinstance(error, aiohttp.ClientResponseError):
            cause = "the answer is not HTTP"
        return Unreachable(
            f"Cannot reach {server} through the proxy {proxy.origin()}: {cause}. "
            "Check the kubeconfig's proxy-url, or HTTPS_PROXY and NO_PROXY."
        )

    async def send(
        self, method: str, path: str, body: object = None, query: Query | None = None, kind: str = "application/json"
    ) -> bytes:
        async with self.request(method, path, body, query, kind) as response:
            return await response.read()

    async def get(self, path: str, query: Query | None = None) -> Manifest:
        return _decode(await self.send("GET", path, query=query))

    async def find(self, path: str) -> Manifest | None:
        """The object, or None where it or its kind does not exist."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def items(self, path: str, query: Query | None = None) -> list[Manifest]:
        """A whole collection, each item with its `apiVersion` and `kind`."""
        found: list[Manifest] = []
        token = ""
        while True:
            page = await self.get(path, {**(query or {}), "limit": str(PAGE), "continue": token})
            head = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
            found += ({**head, **item} for item in page.get("items") or ())
            if not (token := page["metadata"].get("continue", "")):
                return found

    async def create(self, obj: Manifest, dry_run: bool = False) -> Manifest:
        return _decode(await self.send("POST", collection_of(obj), obj, {"dryRun": "All"} if dry_run else None))

    async def replace(self, path: str, obj: Manifest) -> Manifest:
        return _decode(await self.send("PUT", path, obj))

    async def patch(self, path: str, patch: object, kind: str = MERGE_PATCH) -> Manifest:
        return _decode(await self.send("PATCH", path, patch, kind=kind))

    async def delete(self, path: str, grace: int | None = None, uid: str | None = None, version: str = "") -> bool:
        """Whether there was anything to delete. With `uid` or `version`, any other object gives a 409."""
        preconditions = {key: value for key, value in (("uid", uid), ("resourceVersion", version)) if value}
        try:
            await self.send("DELETE", path, {"gracePeriodSeconds": grace, "preconditions": preconditions})
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return True


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    """HTTP also allows a date, which the API server never sends and client-go ignores."""
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if re.fullmatch(r"[0-9]{1,9}", seconds) else None


def _was_dropped(error: Exception) -> bool:
    """As when an API server restarts. A refused connection or a timeout more often means a wrong address."""
    is_reset = isinstance(error, OSError) and error.errno == errno.ECONNRESET
    return is_reset or isinstance(error, aiohttp.ServerDisconnectedError | ConnectionResetError)


def _decode(body: bytes) -> Manifest:
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise Unreachable("The answer is not from a Kubernetes API server. Check the kubeconfig's server.") from error
