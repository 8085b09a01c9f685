"""The routes under `/api/chat`, which docs/protocol.md describes."""

from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Literal

from starlette.responses import Response

from ....core.delivery.viewer import Viewer
from ....core.protocol.errors import BadRequest
from ...files import UploadRequest
from ...frames.writer import FrameWriter
from ...gate import asgi_credentials
from ...operations import OPERATIONS, Operation
from ...requests import ChatRequest, Incoming, JoinRequest, read_fields
from ...sse.dialect import DialectRoute, HTTPDialect
from ...sse.exchange import Exchange
from ...sse.response import PRIVATE_HEADERS
from .encoder import STREAM_HEADERS, UIMessageEncoder
from .requests import read_send


class _Format(Incoming):
    format: Literal["frames"] | None = None


def _open_stream(exchange: Exchange) -> Viewer:
    """Return the writer of an answer: of bare chunks, or of frames if the URL asks for those."""
    if exchange.read_url(_Format).format:
        return exchange.out.as_frames()
    return exchange.out.as_events(UIMessageEncoder(), STREAM_HEADERS)


async def _send(exchange: Exchange) -> None:
    """Submit a message, and stream its answer."""
    chats, writer = exchange.chats, _open_stream(exchange)
    is_frame = isinstance(writer, FrameWriter)
    async with exchange.body(may_trim=True) as upload:
        request = read_send(
            await upload.decode_send(),
            chats.limits,
            is_frame=is_frame,
            takes_agent=chats.has_named_agents,
            is_trimmed=upload.is_trimmed,
        )
        with chats.send(request, exchange.user, writer) as send:
            del request  # It holds the client's copy of the whole chat.
            await send.accepted()
            if is_frame:
                writer.acknowledge()
            upload.accept_send()
            await exchange.out.send()


async def _resume(exchange: Exchange) -> Response | None:
    """Stream the chat's run from its start, or answer 204 if it has none."""
    chat_id, writer = exchange.read_url(ChatRequest).id, _open_stream(exchange)
    async with AsyncExitStack() as following:
        async with exchange.loading():
            resuming = exchange.chats.resume(chat_id, exchange.user, writer)
            is_found = await following.enter_async_context(resuming)
        if is_found:
            return await exchange.out.send()
    return Response(status_code=204, headers=PRIVATE_HEADERS)


async def _join(exchange: Exchange) -> None:
    """Stream the chat's history, its presence and all its runs."""
    join, writer = exchange.read_url(JoinRequest), exchange.out.as_frames()
    writer.frames.is_join = True
    identify = partial(exchange.gate.identify, asgi_credentials(exchange.request.scope))
    joining = exchange.chats.join(
        join.id, exchange.user, writer, join.name, limit=join.limit, identify=identify
    )
    async with AsyncExitStack() as following:
        async with exchange.loading():
            await following.enter_async_context(joining)
        await exchange.out.send()


async def _upload(exchange: Exchange) -> None:
    """Store the body as a file, a piece at a time, and answer with its part."""
    asked = exchange.read_url(UploadRequest)
    label = exchange.request.headers.get("content-type", "")
    if label.lower().startswith("multipart/form-data"):
        raise BadRequest("The body is the file itself, not a form. In fetch(), use body: file.")
    async with exchange.file_body() as data:
        file = await exchange.chats.upload(
            asked.id, data, user=exchange.user, filename=asked.filename, media_type=label
        )
    exchange.out.set_result([file.json])
    await exchange.out.send()


async def _perform(operation: Operation[Any], exchange: Exchange) -> Response | None:
    """Answer with an operation's result."""
    async with AsyncExitStack() as held:
        if operation.has_body:
            upload = await held.enter_async_context(exchange.body())
            path_params = exchange.request.path_params
            asked = read_fields(operation.fields, await upload.decode() | path_params)
        else:
            asked = exchange.read_url(operation.fields)
        if operation.is_read:
            await held.enter_async_context(exchange.loading())
        result = await operation.call(exchange.chats, exchange.user, asked)
        if result is None:
            return Response(status_code=204, headers=PRIVATE_HEADERS)
        exchange.out.set_result(result)
        del asked, result  # A slow reader must hold no more than the outbox counts.
    return await exchange.out.send()


DIALECT = HTTPDialect(
    "/api/chat",
    [
        DialectRoute("POST", "", _send, has_body=True),
        DialectRoute("POST", "/{id}/files", _upload, has_body=True),
        DialectRoute("GET", "/{id}/stream", _resume),
        DialectRoute("GET", "/{id}/events", _join),
        *(
            DialectRoute(op.method, op.path, partial(_perform, op), op.has_body)
            for op in OPERATIONS
        ),
    ],
)
