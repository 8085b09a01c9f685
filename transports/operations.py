"""The requests that have one result. Each is declared once, for both HTTP and frames."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Generic, Literal

import attrs
from pydantic import BeforeValidator, Field

from ..core.chats.serialization import encode_message
from ..core.delivery.encoder import json_array
from ..core.engine.turn import User
from ..core.protocol import codec
from ..core.protocol.codec import Json
from ..core.runs.arguments import check_length
from ..core.runs.orchestrator import Orchestrator
from .dialects.ai_sdk.requests import read_post
from .requests import ChatRequest, Fields, Id, Incoming, MessageCount

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Result = Sequence[bytes] | None
"""The parts of a JSON value, so that stored messages are not copied. `None` is a 204 or `null`."""


@attrs.frozen
class Operation(Generic[Fields]):
    """A frame type and a route that mean the same call.

    A frame holds all the fields. Over HTTP, those that are not in the path come from the query
    string of a GET, and from the JSON body otherwise. `path` follows `/api/chat`.
    """

    frame: str
    method: Method
    path: str
    fields: type[Fields]
    call: Callable[[Orchestrator, User, Fields], Awaitable[Result]]

    @property
    def is_read(self) -> bool:
        """Whether it changes nothing. A read waits until there is room for its result."""
        return self.method == "GET"

    @property
    def has_body(self) -> bool:
        """Whether its HTTP request has a JSON body."""
        return not self.is_read and len(self.fields.model_fields) > self.path.count("{")


def _from_json(value: Json) -> Json:
    """Decode a value that a query string can only hold as text."""
    return codec.loads(value.encode()) if isinstance(value, str) else value


class _List(Incoming):
    limit: Annotated[int, Field(ge=1, le=200)] = 50
    cursor: str | None = None
    q: str | None = None
    metadata: Annotated[dict[str, Any] | None, BeforeValidator(_from_json)] = None


class _Rename(ChatRequest):
    title: str


class _History(ChatRequest):
    limit: MessageCount | None = None
    before: Id | None = None


class _Post(ChatRequest):
    message: Any
    body: dict[str, Any] | None = None


class _MessageRequest(ChatRequest):
    message_id: Id


class _Select(_MessageRequest):
    version: Annotated[int, Field(ge=0, strict=True)]


class _Rate(_MessageRequest):
    rating: Literal["up", "down"] | None
    comment: str | None = None


async def _list(chats: Orchestrator, user: User, asked: _List) -> Result:
    check_length("q", asked.q or "", chats.limits, "query_characters")
    page = await chats.list_chats(
        user, asked.limit, asked.cursor, query=asked.q, metadata=asked.metadata
    )
    return [codec.dumps(page)]


async def _agents(chats: Orchestrator, user: User, asked: Incoming) -> Result:
    return [codec.dumps(chats.agent_names)]


async def _describe(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    return [codec.dumps(await chats.describe(asked.id, user))]


async def _rename(chats: Orchestrator, user: User, asked: _Rename) -> Result:
    await chats.rename(asked.id, asked.title, user)
    return await _describe(chats, user, asked)


async def _delete(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    await chats.delete(asked.id, user)


async def _stop(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    return [codec.dumps({"stopped": await chats.stop(asked.id, user)})]


async def _history(chats: Orchestrator, user: User, asked: _History) -> Result:
    return json_array(await chats.history(asked.id, user, limit=asked.limit, before=asked.before))


async def _post(chats: Orchestrator, user: User, asked: _Post) -> Result:
    message = await read_post({"message": asked.message}, chats.limits)
    stored = await chats.post(asked.id, message, user=user, body=asked.body)
    return [(await encode_message(stored)).body]


async def _versions(chats: Orchestrator, user: User, asked: _MessageRequest) -> Result:
    return json_array(await chats.versions(asked.id, asked.message_id, user))


async def _select(chats: Orchestrator, user: User, asked: _Select) -> Result:
    await chats.select(asked.id, asked.message_id, asked.version, user)


async def _rate(chats: Orchestrator, user: User, asked: _Rate) -> Result:
    await chats.rate(asked.id, asked.message_id, user, asked.rating, asked.comment)


async def _feedback(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    return [codec.dumps(await chats.own_feedback(asked.id, user))]


OPERATIONS: Sequence[Operation[Any]] = (
    Operation("list", "GET", "", _List, _list),
    # One segment alone would be a chat's id.
    Operation("agents", "GET", "/agents/names", Incoming, _agents),
    Operation("describe", "GET", "/{id}", ChatRequest, _describe),
    Operation("rename", "PATCH", "/{id}", _Rename, _rename),
    Operation("delete", "DELETE", "/{id}", ChatRequest, _delete),
    Operation("stop", "POST", "/{id}/stop", ChatRequest, _stop),
    Operation("history", "GET", "/{id}/messages", _History, _history),
    Operation("post", "POST", "/{id}/messages", _Post, _post),
    Operation("versions", "GET", "/{id}/messages/{messageId}/versions", _MessageRequest, _versions),
    Operation("select", "POST", "/{id}/select", _Select, _select),
    Operation("rate", "PUT", "/{id}/messages/{messageId}/feedback", _Rate, _rate),
    Operation("feedback", "GET", "/{id}/feedback", ChatRequest, _feedback),
)
