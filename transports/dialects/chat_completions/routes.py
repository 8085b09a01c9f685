"""The routes under `/v1`."""

from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ...sse.dialect import DialectRoute, HTTPDialect
from ...sse.exchange import Exchange
from .completion import Completion
from .errors import UnknownModel, error_response
from .requests import read_request


async def _complete(exchange: Exchange) -> None:
    async with exchange.body() as upload:
        request = await read_request(await upload.decode(), exchange.chats, exchange.user)
        await Completion(exchange, request, on_start=upload.release).send()


async def _list_models(exchange: Exchange) -> None:
    await _reply(exchange, {"object": "list", "data": [*map(_model, exchange.chats.agents)]})


async def _describe_model(exchange: Exchange) -> None:
    if (name := exchange.request.path_params["id"]) not in exchange.chats.agents:
        raise UnknownModel(exchange.chats.agents)
    await _reply(exchange, _model(name))


def _model(agent: str) -> JsonObject:
    return {"id": agent, "object": "model", "created": 0, "owned_by": "manywire"}


async def _reply(exchange: Exchange, value: JsonObject) -> None:
    exchange.out.set_result([codec.dumps(value)])
    await exchange.out.send()


DIALECT = HTTPDialect(
    "/v1",
    [
        DialectRoute("POST", "/chat/completions", _complete, has_body=True),
        DialectRoute("GET", "/models", _list_models),
        DialectRoute("GET", "/models/{id}", _describe_model),
    ],
    error_response,
)
