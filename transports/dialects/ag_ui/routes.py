"""AG-UI's route and CopilotKit's, which docs/ag-ui.md describes."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio.lowlevel
import anyio.to_thread
from starlette.responses import Response

from ....core.chats.commands import SendRequest
from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ...quotas import Upload
from ...requests import ChatRequest, Id, Incoming, read_fields
from ...sse.dialect import DialectRoute, HTTPDialect
from ...sse.exchange import Exchange
from ...sse.response import JSON_HEADERS
from ...sse.writer import EVENT_HEADERS
from .client_copy import ClientCopy
from .new_messages import RUN_ID
from .requests import Findings, NothingNew, RequestInterpreter
from .stream import RunStream
from .suggestions import SuggestionRequest

if TYPE_CHECKING:
    from .inputs import RunInput

_COPILOTKIT_VERSION = "1.85.0"
"""The version of CopilotKit's runtime whose routes these are."""
_RECENT = 10
"""How many messages back the run of a stop is looked for."""


class _Stop(Incoming):
    run_id: Id | None = None


async def _run(exchange: Exchange) -> None:
    """Carry out a request's command and stream its answer. With no command, show the chat."""
    chats, user, findings = exchange.chats, exchange.user, Findings()
    async with exchange.body() as upload:
        given = await _read(exchange, upload)
        copy = ClientCopy(given.messages, given.instructions)
        has_state = bool(given.body.get("state"))
        request = SendRequest(
            given.thread_id,
            RequestInterpreter(given, user.id, chats.limits, copy, findings),
            body=given.body,
            agent=exchange.request.path_params.get("agent") or given.options.agent,
            when_busy=given.options.when_busy,
            front_end=given.front_end,
        )
        stream = RunStream(exchange, given.thread_id, given.run_id, copy)
        async with stream.following as following:
            send = following.enter_context(chats.send(request, user, stream.writer))
            del given, request  # They hold the client's copy of the whole chat.
            try:
                await send.accepted()
            except NothingNew:
                await stream.show_chat(with_state=not has_state)
            if findings.held:
                stream.encoder.assume(findings.held)
                stream.encoder.follow(findings.base)
            upload.release()
            await stream.send()


async def _connect(exchange: Exchange) -> Response | None:
    """Stream a chat's history, and then its live answer or what its last one waits for."""
    async with exchange.body() as upload:
        given = await _read(exchange, upload)
        copy = ClientCopy(given.messages, given.instructions)
        # CopilotKit empties its copy first, which leaves any reasoning at the top.
        copy.is_out_of_order = any(wire["role"] == "reasoning" for wire in given.messages)
        stream = RunStream(exchange, given.thread_id, given.run_id, copy)
        del given
    stream.encoder.tells_past_outcome = False
    async with stream.following:
        if not await stream.show_chat(with_state=True):
            return Response(headers=EVENT_HEADERS)
        return await stream.send()


async def _suggest(exchange: Exchange) -> None:
    """Have the agent suggest what the user could say next."""
    async with exchange.body() as upload:
        request = await SuggestionRequest.read(await _read(exchange, upload))
    await request.answer(exchange)


async def _stop(exchange: Exchange) -> Response:
    """Stop the run that the body names, or else the chat's. Its stream ends as cancelled."""
    chat_id = exchange.read_url(ChatRequest).id
    has_body = exchange.request.headers.get("content-length", "0") != "0"
    async with exchange.body() as upload:
        given = await upload.decode() if has_body else {}
    run_id = read_fields(_Stop, given).run_id
    turn = run_id and await _turn_of(exchange, chat_id, run_id)
    return _json({"stopped": await exchange.chats.stop(chat_id, exchange.user, turn=turn)})


async def _turn_of(exchange: Exchange, chat_id: str, run_id: str) -> str | None:
    """Return the id of the user's message that came with this run, if that was lately."""
    for encoded in reversed(await exchange.chats.history(chat_id, exchange.user, limit=_RECENT)):
        message = codec.loads(encoded)
        if message["role"] == "user" and message.get("metadata", {}).get(RUN_ID) == run_id:
            return message["id"]
    return None


async def _info(exchange: Exchange) -> Response:
    """List the agents."""
    agents = {name: {"name": name, "description": ""} for name in exchange.chats.agents}
    features = {"suggestions": True, "telemetryDisabled": True}
    return _json({"version": _COPILOTKIT_VERSION, "agents": agents, **features})


def _json(value: JsonObject) -> Response:
    return Response(codec.dumps(value), headers=JSON_HEADERS)


async def _read(exchange: Exchange, upload: Upload) -> "RunInput":
    if not _reader.cache_info().currsize:
        await anyio.to_thread.run_sync(_reader)
    chats = exchange.chats
    given = _reader()(await upload.decode(), chats.limits, takes_agent=chats.has_named_agents)
    await anyio.lowlevel.checkpoint()  # Reading a long chat and noting its ids each take a while.
    return given


@functools.cache
def _reader() -> "Callable[..., RunInput]":
    """Import `ag-ui-protocol`. That takes a tenth of a second, which no stream should wait for."""
    from .inputs import read_input

    return read_input


AG_UI = HTTPDialect(
    "/ag-ui", [DialectRoute("POST", path, _run, has_body=True) for path in ("", "/{agent}")]
)

COPILOTKIT = HTTPDialect(
    "/copilotkit",
    [
        DialectRoute("GET", "/info", _info),
        DialectRoute("POST", "/agent/{agent}/run", _run, has_body=True),
        DialectRoute("POST", "/agent/{agent}/connect", _connect, has_body=True),
        DialectRoute("POST", "/agent/{agent}/suggest", _suggest, has_body=True),
        DialectRoute("POST", "/agent/{agent}/stop/{id}", _stop, has_body=True),
    ],
)
