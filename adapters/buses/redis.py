"""A bus on the publish and subscribe of Redis or Valkey. It stores no keys."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from ...core.chats.bus import Bus
from ...core.engine.log import logger, report
from ...core.engine.tasks import Signal, background, first_cause
from ...core.protocol.errors import UsageError
from ..extras import needs_extra

with needs_extra("redis"):
    from redis.asyncio.connection import Connection, SSLConnection, parse_url
    from redis.exceptions import AuthenticationError, NoPermissionError, RedisError

_HEARTBEAT = 1
_TIMEOUT = 3
_GOODBYE_TIMEOUT = 1
_RECONNECT_PAUSE = 0.25
_LARGEST_MESSAGE = 8 * 1024 * 1024
"""Redis drops a subscriber that is 32 MB behind, with the messages of all its other topics."""
_BACKLOG = 2 * _LARGEST_MESSAGE
_OVERHEAD = 64
# The bus keeps its own deadlines. Under protocol 3 the driver would log messages at debug level.
_SETTINGS = {"protocol": 2, "socket_timeout": None, "decode_responses": False, "db": 0}
# OpenSSL's errors for wrong settings. A handshake that is only cut short may be an outage.
_TLS_MISMATCH = re.compile(r"\[SSL: \w*(CERTIFICATE|UNKNOWN_CA|VERSION)")


class RedisBus(Bus):
    """Joins nodes through a `redis://`, `rediss://` or `unix://` URL. It needs asyncio.

    A node has one connection that reads and one that publishes. Redis shares channels between its
    databases, so their names carry the URL's database number. Wrong credentials and TLS settings
    are refused at the start, while a server that cannot be reached is tried until it can.
    """

    def __init__(self, url: str) -> None:
        self._new_connection, database = _read_url(url)
        self._prefix = b"manywire:%d:" % database
        self._receivers: dict[bytes, Callable[[bytes], None]] = {}
        self._changed: set[bytes] = set()
        """The channels that the server has yet to subscribe to or unsubscribe from."""
        self._outgoing: list[tuple[bytes, bytes, bytes]] = []
        self._outgoing_size = 0
        self._work = Signal()
        self._pong = Signal()
        self._is_connected = False
        self._failure: BaseException | None = None

    @property
    def is_connected(self) -> bool:
        return self._is_connected

    @asynccontextmanager
    async def open(self) -> AsyncGenerator[None]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("RedisBus needs asyncio, as its driver does.") from None
        _check_tls_files(self._new_connection())
        self._tried = anyio.Event()
        async with background() as tasks:
            tasks.start_soon(self._stay_connected)
            await self._tried.wait()
            if _is_misconfigured(self._failure):
                raise UsageError(f"Cannot use the Redis bus: {self._failure}")
            yield

    def publish(self, topic: str, message: bytes) -> None:
        size = self._outgoing_size + len(message) + _OVERHEAD
        if self._is_connected and size <= _BACKLOG and len(message) <= _LARGEST_MESSAGE:
            self._outgoing.append((b"PUBLISH", self._prefix + topic.encode(), message))
            self._outgoing_size = size
            self._work.fire()

    def subscribe(self, topic: str, receive: Callable[[bytes], None]) -> None:
        self._receivers[channel := self._prefix + topic.encode()] = receive
        self._changed.add(channel)
        self._work.fire()

    def unsubscribe(self, topic: str) -> None:
        self._receivers.pop(channel := self._prefix + topic.encode(), None)
        self._changed.add(channel)
        self._work.fire()

    async def _stay_connected(self) -> None:
        while True:
            try:
                await self._serve()
            except Exception as error:
                cause = first_cause(error)
                if self._failure is None:
                    logger().warning("the bus is down", error=str(cause) or "no answer")
                self._failure = cause
            self._tried.set()
            await anyio.sleep(_RECONNECT_PAUSE)

    async def _serve(self) -> None:
        """Work on a new pair of connections until either fails."""
        reader, writer = self._new_connection(), self._new_connection()
        try:
            with anyio.fail_after(_TIMEOUT):
                await reader.connect()
                await writer.connect()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, reader)
                await self._write(reader, writer)
        finally:
            self._is_connected, self._outgoing, self._outgoing_size = False, [], 0
            self._changed.clear()
            for connection in (reader, writer):
                # Over TLS a socket stays open until the server has answered the goodbye. The
                # driver's own `disconnect_on_error` would not wait for that.
                with anyio.move_on_after(_GOODBYE_TIMEOUT, shield=True), suppress(RedisError):
                    await connection.disconnect()

    async def _read(self, reader: Any) -> None:
        while True:
            reply = await reader.read_response(disable_decoding=True, disconnect_on_error=False)
            if reply[0] == b"pong":
                self._pong.fire()
            elif reply[0] == b"message" and (receive := self._receivers.get(reply[1])):
                try:
                    receive(reply[2])
                except Exception as error:
                    report("bus message failed", error)

    async def _write(self, reader: Any, writer: Any) -> None:
        """Send what has gathered, one round trip at a time, and check both connections."""
        # A connection with no channel answers in another form, and the server may close it as idle.
        await reader.send_command("SUBSCRIBE", self._prefix)
        self._changed = set(self._receivers)
        check_at = -math.inf
        while True:
            if not self._outgoing and not self._changed:
                with anyio.CancelScope(deadline=check_at):
                    await self._work.next().wait()
            changed, self._changed = self._changed, set[bytes]()
            commands: list[tuple[bytes, ...]] = [*self._outgoing]
            self._outgoing, self._outgoing_size = [], 0
            if is_check := anyio.current_time() >= check_at:
                check_at = anyio.current_time() + _HEARTBEAT
                commands.append((b"PUBLISH", self._prefix + b"heartbeat", b""))
            with anyio.fail_after(_TIMEOUT):
                if changed or is_check:
                    await self._update_subscriptions(reader, changed)
                await writer.send_packed_command(writer.pack_commands(commands))
                for _ in commands:
                    await writer.read_response(disconnect_on_error=False)
            if not self._is_connected:
                self._note_connected()

    async def _update_subscriptions(self, reader: Any, changed: set[bytes]) -> None:
        commands = [(b"SUBSCRIBE" if c in self._receivers else b"UNSUBSCRIBE", c) for c in changed]
        pong = self._pong.next()
        await reader.send_packed_command(reader.pack_commands([*commands, (b"PING",)]))
        await pong.wait()

    def _note_connected(self) -> None:
        if self._failure:
            logger().info("the bus is back")
        self._is_connected, self._failure = True, None
        self._tried.set()


def _is_misconfigured(failure: BaseException | None) -> bool:
    is_denied = isinstance(failure, AuthenticationError | NoPermissionError)
    return is_denied or _TLS_MISMATCH.search(str(failure)) is not None


def _check_tls_files(connection: object) -> None:
    """The driver would report a file that it cannot load as a server that it cannot reach."""
    if isinstance(connection, SSLConnection):
        tls: Any = connection.ssl_context
        try:
            tls.get()
        except (OSError, TypeError, ValueError) as error:
            files = ", ".join(filter(None, [tls.ca_certs, tls.certfile, tls.keyfile])) or "no files"
            raise UsageError(f"Cannot set up TLS for the Redis bus with {files}: {error}") from None


def _read_url(url: str) -> tuple[Callable[[], Any], int]:
    """Return a function that makes a connection, and the database's number."""
    # The driver takes a password's / for the end of the host, and quotes the rest in its errors.
    if re.fullmatch(r"(rediss?://([^/?#]*@)?[^@/?#]*(/\d*)?|unix://[^?#]*)(\?[^@]*)?", url):
        with suppress(TypeError, ValueError, RedisError):
            settings: dict[str, Any] = dict(parse_url(url))
            kind = settings.pop("connection_class", Connection)
            kind(**settings | _SETTINGS)
            return lambda: kind(**settings | _SETTINGS), settings.get("db", 0)
    raise UsageError(
        "The bus's URL is not of the form redis://USER:PASSWORD@HOST:PORT/NUMBER, or has an "
        "unknown parameter. In a password, write / as %2F, ? as %3F, # as %23 and % as %25."
    )
