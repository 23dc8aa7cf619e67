"""HTTP within the limits, and the http resolver."""

import base64
import hashlib
import ipaddress
import netrc
import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import msgspec
import requests

from moorage.offline.remote.request import MAX_BYTES, FetchError, Request, too_large, too_slow

Login = tuple[str, str]

_MAX_REDIRECTS = 10


class Answer(NamedTuple):
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def content(self) -> bytes:
        if self.status != 200:
            raise FetchError(f"{self.url} answers with status {self.status}")
        return self.body

    def decoded(self, kind: type[Any]) -> Any:
        try:
            return msgspec.json.decode(self.content(), type=kind)
        except msgspec.DecodeError as error:
            raise FetchError(f"the answer of {self.url} cannot be read: {error}") from None


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """requests would read a redirect's body whole, and add the `default` login of .netrc for any host."""


def get(url: str, deadline: float, authorization: str = "", accept: str = "*/*") -> Answer:
    """`authorization` goes only to the scheme, host and port of `url`, and in clear text only to this machine."""
    home = urlsplit(url)[:2]
    with _Session() as session:
        for _ in range(_MAX_REDIRECTS):
            headers = {"Accept": accept}
            if authorization and urlsplit(url)[:2] == home and is_private(url):
                headers["Authorization"] = authorization
            answer = _once(session, url, headers, deadline)
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                return answer
            url = urljoin(url, answer.headers["Location"])
    raise FetchError(f"it is redirected more than {_MAX_REDIRECTS} times")


def post_secret(url: str, deadline: float, form: dict[str, str]) -> Answer:
    """It follows no redirect, and is sent in clear text only to this machine."""
    if not is_private(url):
        raise FetchError(f"{url} asks for a login without HTTPS")
    with _Session() as session:
        return _once(session, url, {}, deadline, form)


def _once(
    session: requests.Session, url: str, headers: dict[str, str], deadline: float, form: dict[str, str] | None = None
) -> Answer:
    if (left := deadline - time.monotonic()) <= 0:
        raise too_slow()
    body = bytearray()
    try:
        # With an `auth` of its own, requests looks for no other.
        with session.request(
            "POST" if form else "GET",
            url,
            data=form,
            headers=headers,
            auth=lambda request: request,
            timeout=left,
            stream=True,
        ) as response:
            for chunk in response.iter_content(2**16):
                body += chunk
                if len(body) > MAX_BYTES:
                    raise too_large(MAX_BYTES)
                if time.monotonic() > deadline:
                    raise too_slow()
    except requests.Timeout:
        raise too_slow() from None
    except requests.RequestException as error:
        raise FetchError(f"{url} cannot be reached: {_first_cause(error)}") from None
    return Answer(url, response.status_code, response.headers, bytes(body))


def _first_cause(error: BaseException) -> BaseException:
    cause = error.__cause__ or error.__context__
    return _first_cause(cause) if cause else error


def is_private(url: str) -> bool:
    """Whether nobody on the way can read what is sent there."""
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def basic(login: Login | None) -> str:
    return f"Basic {base64.b64encode(':'.join(login).encode()).decode()}" if login else ""


def get_as_user(url: str, deadline: float) -> Answer:
    """With the login that the URL holds, or else the one that .netrc has for its very host."""
    parts = urlsplit(url)
    if parts.username:
        return get(url, deadline, basic(requests.utils.get_auth_from_url(url)))
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(parts.hostname or "")
    except FileNotFoundError:
        entry = None
    except netrc.NetrcParseError as error:
        # Its message can quote a password.
        raise FetchError(f"{error.filename or '.netrc'} is not valid, or others may read it") from None
    return get(url, deadline, basic((entry[0], entry[2]) if entry else None))


def verified(content: bytes, digest: str) -> bytes:
    algorithm, _, expected = digest.partition(":")
    if algorithm not in ("sha256", "sha512") or hashlib.new(algorithm, content).hexdigest() != expected:
        raise FetchError(f"what was sent does not have the digest {digest}")
    return content


def fetch_url(request: Request, deadline: float) -> bytes:
    content = get_as_user(request.need("url"), deadline).content()
    return verified(content, digest) if (digest := request.get("digest")) else content
