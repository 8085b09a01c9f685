"""Serves a stored file to whoever has its link. An `<img>` sends no credentials."""

import re
from collections import OrderedDict
from collections.abc import AsyncIterator, Generator, Mapping
from contextlib import aclosing, contextmanager
from urllib.parse import quote

import anyio
import anyio.lowlevel
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...core.chats.file_store import StoredFile
from ...core.delivery.encoder import SLICE
from ...core.engine.log import as_refusal
from ...core.engine.tasks import background
from ...core.protocol.errors import Refusal
from ...core.protocol.file_parts import FILE_ID, LINK_PATH, link_to
from ...core.protocol.long_text import slices
from ..gate import Gate, asgi_credentials
from .response import refusal_response

_READ_SIZE = 4 * SLICE
_READS_AT_ONCE = 16
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII)
_INLINE = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/.*")
_ACTIVE = re.compile(r"(?!image/svg\+xml).*(script|html|css|[/+]xml|xsl)[\d.]*")
"""Types that a page could load as code. An SVG keeps its own, since an `<img>` needs it."""
_HEADERS = {
    # The link is checked at each use, so that no cache outlasts the chat.
    "cache-control": "private, no-cache",
    "content-security-policy": "sandbox; default-src 'none'; media-src 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "cross-origin",
    "accept-ranges": "bytes",
}


class FileRoute(Route):
    """The route of links. It takes only a whole id, so a chat may still be called `files`."""

    def __init__(self, gate: Gate) -> None:
        super().__init__(f"{LINK_PATH}{{file_id}}", _Downloads(gate), methods=["GET"])
        self.path_regex = re.compile(f"^{LINK_PATH}(?P<file_id>{FILE_ID})$")


class _Downloads:
    """An ASGI app. Its readers are unknown, so past a limit the slowest makes room for the next."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._slowest_first = OrderedDict[anyio.CancelScope, None]()
        self._reads = anyio.Semaphore(_READS_AT_ONCE)
        self._turns = anyio.Semaphore(_READS_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = asgi_credentials(scope).headers
        try:
            self._gate.check(headers)
            file = await self._gate.chats().find_file(link_to(scope["path_params"]["file_id"]))
        except Exception as error:
            return await refusal_response(as_refusal(error))(scope, receive, send)
        async with self._turns:  # Only a few begin in each turn of the event loop.
            await anyio.lowlevel.checkpoint()
        response, span = _answer(file, headers)
        if not span or scope["method"] == "HEAD":
            return await response(scope, receive, send)
        async with background() as tasks:
            with self._counted() as sending:
                tasks.start_soon(_cancel_when_gone, receive, sending)
                if refusal := await self._send(file, span, response, send, sending):
                    await refusal(scope, receive, send)
        return None

    async def _send(
        self, file: StoredFile, span: range, head: Response, send: Send, sending: anyio.CancelScope
    ) -> Response | None:
        """Send the file, or return the response to send if even its start cannot be read."""
        chats, left = self._gate.chats(), len(span)
        async with aclosing(chats.read_file(file, span.start, span.stop, most=_READ_SIZE)) as read:
            try:
                piece = await self._next(read)
            except Exception as error:
                return refusal_response(as_refusal(error))
            status, headers = head.status_code, head.raw_headers
            await send({"type": "http.response.start", "status": status, "headers": headers})
            while piece:
                for body in slices(piece, size=SLICE):
                    left -= len(body)
                    sending.deadline = anyio.current_time() + chats.limits.send_timeout
                    await send({"type": "http.response.body", "body": body, "more_body": left > 0})
                    if sending in self._slowest_first:
                        self._slowest_first.move_to_end(sending)
                try:
                    piece = await self._next(read)
                except Refusal:
                    break  # A body that is left unfinished tells the client that it is not whole.
        return None

    async def _next(self, pieces: AsyncIterator[bytes]) -> bytes:
        """Read a piece in turn, since a crowd of reads would end, and be sent, all at once."""
        async with self._reads:
            return await anext(pieces, b"")

    @contextmanager
    def _counted(self) -> Generator[anyio.CancelScope]:
        if len(self._slowest_first) >= self._gate.chats().limits.file_downloads:
            self._slowest_first.popitem(last=False)[0].cancel()
        with anyio.CancelScope() as sending:
            self._slowest_first[sending] = None
            try:
                yield sending
            finally:
                self._slowest_first.pop(sending, None)


async def _cancel_when_gone(receive: Receive, sending: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    sending.cancel()


def _answer(file: StoredFile, asked: Mapping[str, str]) -> tuple[Response, range]:
    """Return the status and headers for a request, and which bytes follow them."""
    headers = _HEADERS | {"etag": f'"{file.content_id}"'}
    if headers["etag"] in asked.get("if-none-match", ""):
        return Response(None, 304, headers), range(0)
    span, status = range(file.size), 200
    if (found := _RANGE.fullmatch(asked.get("range", ""))) and any(found.groups()):
        first, last = found.groups()
        if first:
            span = span[int(first) : int(last or file.size) + 1]
        else:
            span = span[max(file.size - int(last), 0) :]
        if not span:
            return Response(None, 416, headers | {"content-range": f"bytes */{file.size}"}), span
        status, headers["content-range"] = 206, f"bytes {span[0]}-{span[-1]}/{file.size}"
    disposition = "inline" if _INLINE.fullmatch(file.media_type) else "attachment"
    if file.filename:
        disposition += f"; filename*=UTF-8''{quote(file.filename, safe='', errors='replace')}"
    headers |= {
        "content-type": "text/plain" if _ACTIVE.fullmatch(file.media_type) else file.media_type,
        "content-disposition": disposition,
        "content-length": str(len(span)),
    }
    return Response(None, status, headers), span
