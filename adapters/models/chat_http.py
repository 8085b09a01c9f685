"""Carries one Chat Completions call over aiohttp, which is slow to import: load this late."""

import io
import time
import urllib.request
from collections.abc import Mapping

import aiohttp
import anyio
import anyio.lowlevel
from yarl import URL

from ...core.protocol.errors import ModelError
from .chat_stream import EVENT_LIMIT, AnswerReader, too_long
from .failures import Rejection

_LINES_AT_ONCE = 512
_LARGE_BODY = 1 << 20
_ERROR_LIMIT = 1 << 16
_WAIT_AFTER_DONE = 0.25


class Connections:
    """A pool of connections to one endpoint, with no cap on their number."""

    def __init__(self, url: str) -> None:
        self._url = URL(url)
        self._proxy = _proxy_for(self._url)

    def open(self) -> aiohttp.ClientSession:
        """Make the session, for the caller to close."""
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            # Not trust_env, which looks the proxy up in a thread for each request.
            proxy=self._proxy,
            read_bufsize=1 << 16,
        )
        return self._session

    async def call(
        self,
        body: bytes,
        headers: Mapping[str, str],
        reader: AnswerReader,
        *,
        server: str,
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        """Post a request and feed `reader` a whole answer, or raise `Rejection` or `ModelError`."""
        try:
            with anyio.move_on_after(read_timeout) as patience:
                async with self._session.post(
                    self._url,
                    # aiohttp wants a large body as a file, which it sends in pieces.
                    data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                    headers=headers,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=connect_timeout),
                ) as response:
                    await _check(response, server)
                    await _read(response.content, reader, patience, read_timeout)
        except (aiohttp.ClientError, OSError) as error:
            failure = self._explain(error, server)
        else:
            what = (
                f"sent nothing for {read_timeout:g} s. If it is that slow, raise read_timeout"
                if patience.cancelled_caught
                else "ended its stream before the answer was complete"
            )
            failure = ModelError(f"{server} {what}.", retryable=True)
        if not reader.is_whole:
            raise failure

    def _explain(self, error: Exception, server: str) -> ModelError:
        """Describe a failure in our words. aiohttp's may hold the URL's secrets or the body."""
        if isinstance(error, aiohttp.ClientSSLError):
            return ModelError(
                f"{server} failed the TLS handshake. Check whether the base URL should be http://, "
                "or set SSL_CERT_FILE to the certificate of a private authority."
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
            return ModelError(f"{server} {what}.", retryable=True)
        advice = "Check that it is running, and check the base URL (OPENAI_BASE_URL)."
        if self._proxy:
            variable = f"{self._url.scheme.upper()}_PROXY"
            advice += f" The proxy is {self._proxy.origin()}: see {variable} and NO_PROXY."
        return ModelError(f"{server} cannot be reached: {cause}. {advice}", retryable=True)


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
        raise ModelError(f"{server} sent a web page. Check the base URL, which often ends in /v1.")


async def _read(
    content: aiohttp.StreamReader, reader: AnswerReader, patience: anyio.CancelScope, idle: float
) -> None:
    """Read to the end of the body, which frees the connection for the next call."""
    tail = bytearray()
    renew_at = 0.0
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
        while len(lines) > _LINES_AT_ONCE:
            reader.feed(lines[:_LINES_AT_ONCE])
            del lines[:_LINES_AT_ONCE]
            await anyio.lowlevel.checkpoint()
        reader.feed(lines)
        if reader.is_done:
            if not content.is_eof():
                patience.deadline = anyio.current_time() + _WAIT_AFTER_DONE
                await content.wait_eof()
            return
        # Moving a timer costs more than a token does, so the deadline has some slack instead.
        if (now := time.monotonic()) > renew_at:
            renew_at = now + idle / 10
            patience.deadline = anyio.current_time() + idle * 1.1
    reader.feed([bytes(tail)])
    reader.end_of_body()
