"""Carries one model call over aiohttp, which is slow to import: load this late."""

import os
import ssl
import sys
import urllib.request
import weakref
from collections.abc import AsyncGenerator, Awaitable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import ClassVar

import aiohttp
import anyio
import anyio.lowlevel
from aiohttp.connector import Connection
from aiohttp.payload import BytesPayload
from yarl import URL

from ...core.engine.pacing import in_turns
from ...core.protocol.errors import ModelError
from .bodies import Body
from .deadline import OutputDeadline
from .event_stream import EventReader, too_long
from .failures import Rejection
from .held_bytes import EVENT_LIMIT

_LINES_AT_ONCE = 512
_BLOCK = 1 << 20
"""The largest body that aiohttp takes in one piece without a warning."""
_ERROR_LIMIT = 1 << 16
_WAIT_AFTER_DONE = 0.25


class Connections:
    """A pool of connections to one server, with no cap on their number.

    Making one reads certificates from the disk, so do that in a thread.
    """

    def __init__(self, url: str) -> None:
        self._url = URL(url)
        self._proxy = _proxy_for(self._url)
        is_secure = "https" in (self._url.scheme, self._proxy and self._proxy.scheme)
        self._tls = _tls_context() if is_secure else True

    @asynccontextmanager
    async def open(self) -> AsyncGenerator[None]:
        """Keep connections for the length of a block."""
        async with (
            self._session(keeps_connections=True) as self._kept,
            self._session(keeps_connections=False) as self._fresh,
        ):
            yield

    def _session(self, *, keeps_connections: bool) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=self._tls, force_close=not keeps_connections
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Not trust_env, which looks the proxy up in a thread for each request.
            proxy=self._proxy,
            read_bufsize=1 << 16,
            response_class=_Response,
        )

    async def call(
        self,
        url: str,
        body: Body,
        headers: Mapping[str, str],
        reader: EventReader,
        *,
        server: str,
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        """Post a request and feed `reader` a whole answer, or raise `Rejection` or `ModelError`."""
        deadline = OutputDeadline(read_timeout)
        try:
            with deadline.scope:
                async with await self._post(url, body, headers, connect_timeout) as response:
                    await _check(response, server)
                    await _read(response.content, reader, deadline)
        except (aiohttp.ClientError, OSError) as error:
            if not reader.is_whole:
                raise self._explain(error, server) from None
        if not reader.is_whole:
            if deadline.scope.cancelled_caught:
                raise deadline.error(server)
            what = "ended its stream before the answer was complete"
            raise ModelError(f"{server} {what}.", kind="unavailable", retryable=True)

    async def _post(
        self,
        url: str,
        body: Body,
        headers: Mapping[str, str],
        connect_timeout: float,
    ) -> aiohttp.ClientResponse:
        """Send a request, and return when the response's headers have come."""
        # A large body is encoded twice, to measure it and to send it, and is never held whole.
        size, block = 0, b""
        for block in _blocks(body()):
            if size:
                await anyio.lowlevel.checkpoint()
            size += len(block)

        def post(session: aiohttp.ClientSession) -> Awaitable[aiohttp.ClientResponse]:
            return session.post(
                url,
                data=BytesPayload(block) if len(block) == size else in_turns(_blocks(body())),
                headers={**headers, "content-length": str(size)},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=connect_timeout),
            )

        try:
            return await post(self._kept)
        except _KeptConnectionClosed:
            # The server may have closed the other kept ones too.
            return await post(self._fresh)

    def _explain(self, error: Exception, server: str) -> ModelError:
        """Describe a failure in our words. aiohttp's may hold the URL's secrets or the body."""
        if isinstance(error, aiohttp.ClientSSLError):
            return ModelError(
                f"{server} failed the TLS handshake. Check whether the base URL should be http://, "
                "or set SSL_CERT_FILE to the certificate of a private authority.",
                kind="unavailable",
            )
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "the host name is unknown"
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = "the connection failed"
        elif isinstance(error, aiohttp.ConnectionTimeoutError):
            cause = "connecting timed out"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status}"
        else:
            what = f"broke off before the answer was complete ({type(error).__name__})"
            return ModelError(f"{server} {what}.", kind="unavailable", retryable=True)
        advice = "Check that it is running, and check the base URL (OPENAI_BASE_URL)."
        if self._proxy:
            variable = f"{self._url.scheme.upper()}_PROXY"
            advice += f" The proxy is {self._proxy.origin()}: see {variable} and NO_PROXY."
        return ModelError(
            f"{server} cannot be reached: {cause}. {advice}", kind="unavailable", retryable=True
        )


class _KeptConnectionClosed(aiohttp.ClientConnectionError):
    """A reused connection closed before the response began. A server may close an idle one."""


class _Response(aiohttp.ClientResponse):
    """Raises `_KeptConnectionClosed` if a reused connection fails before the response starts."""

    _USED_PROTOCOLS: ClassVar = weakref.WeakSet[object]()

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        if protocol not in self._USED_PROTOCOLS:
            self._USED_PROTOCOLS.add(protocol)
            return await super().start(connection)
        try:
            return await super().start(connection)
        except aiohttp.ClientConnectionError as error:
            raise _KeptConnectionClosed from error


def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts SSL_CERT_FILE if it is set, or else the system's store."""
    # On Linux, truststore reads OpenSSL's file again for each connection, which blocks for 15 ms.
    prefers_file = sys.platform == "linux" or "SSL_CERT_FILE" in os.environ
    if prefers_file and ssl.get_default_verify_paths().cafile:
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _proxy_for(url: URL) -> URL | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if proxy.startswith("socks"):
        raise ModelError(f"{url.scheme.upper()}_PROXY is a SOCKS proxy. Only HTTP proxies work.")
    return URL(proxy if "://" in proxy else f"http://{proxy}")


async def _check(response: aiohttp.ClientResponse, server: str) -> None:
    if response.status >= 300:
        body = bytearray()
        while len(body) < _ERROR_LIMIT and (block := await response.content.readany()):
            body += block
        raise Rejection(response.status, bytes(body), response.headers)
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise ModelError(
            f"{server} sent a web page. Check the base URL, which often ends in /v1.",
            kind="not-found",
        )


def _blocks(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join pieces into blocks."""
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        if held and size + len(piece) > _BLOCK:
            yield b"".join(held)
            held, size = [], 0
        held.append(piece)
        size += len(piece)
    yield b"".join(held)


async def _read(
    content: aiohttp.StreamReader, reader: EventReader, deadline: OutputDeadline
) -> None:
    """Read to the end of the body, which frees the connection for the next call."""
    tail = bytearray()
    while block := await content.readany():
        lines = block.split(b"\n")
        rest = lines.pop()
        if tail and lines:
            lines[0] = bytes(tail + lines[0])
            tail.clear()
        if rest:
            tail += rest
            if len(tail) > EVENT_LIMIT:
                raise too_long()
        for start in range(0, len(lines), _LINES_AT_ONCE):
            if start:
                await anyio.lowlevel.checkpoint()
            if reader.feed(lines[start : start + _LINES_AT_ONCE]):
                deadline.renew()
        if reader.is_done:
            if not content.is_eof():
                deadline.scope.deadline = anyio.current_time() + _WAIT_AFTER_DONE
                await content.wait_eof()
            return
    reader.feed([bytes(tail)])
    reader.end_of_body()
