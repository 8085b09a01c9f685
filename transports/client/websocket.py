"""The client over a WebSocket. It runs on asyncio."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import SplitResult, parse_qs, urlsplit

import anyio
from websockets.asyncio import client as websockets
from websockets.exceptions import ConnectionClosed, WebSocketException

from ...core.protocol.errors import UsageError
from .client import Client
from .connection import BUFFER_SIZE, TIMEOUT, Disconnected, open_connection

_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
_ROUTE = "/api/chat"
_CLOSE_TIMEOUT = 1


class _Socket:
    def __init__(self, socket: websockets.ClientConnection) -> None:
        self._socket = socket

    async def send(self, frame: bytes) -> None:
        try:
            await self._socket.send(frame, text=True)
        except ConnectionClosed as error:
            raise Disconnected from error

    async def receive(self) -> bytes:
        try:
            return await self._socket.recv(decode=False)
        except ConnectionClosed as error:
            raise Disconnected(f"The connection was lost: {error}.") from error


@asynccontextmanager
async def connect(
    url: str,
    *,
    token: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
    buffer_size: int = BUFFER_SIZE,
) -> AsyncGenerator[Client]:
    """Connect to a server for the length of a block, and check the credentials.

    `url` is where the app is served, in `http` or `ws` form, with or without `/api/chat`. A
    `#token=` in it wins over `token`. `headers`, such as a cookie, go with the handshake.
    `timeout` bounds each wait but that for a run's next chunk. `buffer_size` bounds a frame, and
    what each request holds unread.
    """
    address = _read_url(url)
    headers = dict(headers or {})
    if token := (link_field(url, "token") or token or "").strip():
        headers["Authorization"] = f"Bearer {token}"
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"The {name} header, like a token, must be printable ASCII.")
    try:
        socket = await websockets.connect(
            address._replace(fragment="").geturl(),
            additional_headers=headers,
            compression=None,
            # A proxy from the environment would reach its own loopback, and see the token.
            proxy=None if address.hostname in ("localhost", "127.0.0.1", "::1") else True,
            open_timeout=timeout,
            ping_timeout=timeout,
            close_timeout=_CLOSE_TIMEOUT,
            max_size=buffer_size,
        )
    except (OSError, WebSocketException) as error:
        place = address.netloc.rpartition("@")[2] + address.path
        raise Disconnected(f"Cannot connect to {place}: {error}") from error
    try:
        async with open_connection(_Socket(socket), timeout, buffer_size) as connection:
            client = Client(connection)
            await client.ping()
            yield client
    finally:
        with anyio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            await socket.close()
        socket.transport.abort()


def link_field(url: str, name: str) -> str | None:
    """Return a field of a link that ends like `#token=T&chat=ID`, as the chat page reads it."""
    fragment = url.strip().partition("#")[2]
    if name == "token":
        # Form decoding would turn the `+` of a base64 token into a space.
        fragment = fragment.replace("+", "%2B")
    return parse_qs(fragment).get(name, [None])[0]


def _read_url(url: str) -> SplitResult:
    """Return the socket's address. An error does not repeat the URL, which may hold a token."""
    try:
        address = urlsplit(url.strip())
        is_valid = address.scheme in _SCHEMES and address.hostname and address.port != 0
    except ValueError:
        raise UsageError("The URL has a malformed host or port.") from None
    if not is_valid:
        raise UsageError("A server's URL is http://, https://, ws:// or wss://, and then a host.")
    path = address.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE
    return address._replace(scheme=_SCHEMES[address.scheme], path=path)
