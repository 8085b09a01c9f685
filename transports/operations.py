"""The requests that have one result. Each is declared once, for both HTTP and frames."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Generic, Literal

import attrs
from pydantic import Field, StringConstraints

from ..core.delivery.encoder import json_array
from ..core.engine.context import User
from ..core.protocol import codec
from ..core.runs.orchestrator import Orchestrator
from .requests import ChatRequest, Fields, Incoming

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Result = Sequence[bytes] | None
"""The parts of a JSON value, so that stored messages are not copied. `None` is a 204 or `null`."""

_Cursor = Annotated[str, StringConstraints(max_length=300, pattern=r"^([0-9]{1,16}:\P{Cc}+)?$")]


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


class _List(Incoming):
    limit: Annotated[int, Field(ge=1, le=200)] = 50
    cursor: _Cursor | None = None


async def _list(chats: Orchestrator, user: User, asked: _List) -> Result:
    return [codec.dumps(await chats.list_chats(user, asked.limit, asked.cursor))]


async def _history(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    return json_array(await chats.history(asked.id, user))


async def _stop(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    return [codec.dumps({"stopped": await chats.stop(asked.id, user)})]


async def _delete(chats: Orchestrator, user: User, asked: ChatRequest) -> Result:
    await chats.delete(asked.id, user)


OPERATIONS: Sequence[Operation[Any]] = (
    Operation("list", "GET", "", _List, _list),
    Operation("history", "GET", "/{id}/messages", ChatRequest, _history),
    Operation("stop", "POST", "/{id}/stop", ChatRequest, _stop),
    Operation("delete", "DELETE", "/{id}", ChatRequest, _delete),
)
