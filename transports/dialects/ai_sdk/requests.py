"""Reads a request of `useChat`, and works out which command it means.

That client sends its whole copy of the chat and little else. Of all those messages only the last is
read, with any unseen user messages just before it, since stored history is the truth.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import attrs
from pydantic import Field, InstanceOf
from typing_extensions import TypedDict

from ....core.chats.admission import is_unchanged
from ....core.chats.attachments import Attachments
from ....core.chats.chat import Chat
from ....core.chats.commands import (
    Answer,
    Append,
    ApprovalReply,
    Command,
    Continue,
    Edit,
    Interpreter,
    Regenerate,
    SendRequest,
    ToolReply,
    WhenBusy,
    read_messages,
    with_links,
)
from ....core.chats.tree import index_of
from ....core.engine.limits import Limits
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import BadRequest, Conflict, TooLarge, Unavailable
from ....core.protocol.messages import Message
from ....core.protocol.records import UNSET
from ...requests import ChatRequest, Id, Incoming, read_fields, too_large
from ...resends import LOOKED_UP, Resent
from ...trimming import lacks_a_file
from .stale_tabs import last_known_id

Trigger = Literal["submit-message", "regenerate-message", "continue"]
_PROTOCOL_KEYS = ("id", "messages", "trigger", "messageId", "previousMessageId")


class _Message(TypedDict):
    """A message's outline. The client resends the whole chat, and a dict is cheap to check."""

    id: Id
    role: Literal["system", "user", "assistant"]
    parts: list[Any]


class _Send(ChatRequest):
    messages: Annotated[list[_Message], Field(fail_fast=True)] = Field(default_factory=list[Any])
    trigger: Trigger = "submit-message"
    message_id: Id | None = None
    previous_message_id: Id | None = None


class _Frame(Incoming):
    body: InstanceOf[dict[str, Any]] | None = None


class _Post(Incoming):
    message: _Message


class _Options(Incoming):
    agent: Id | None = None
    when_busy: WhenBusy | None = None


def read_send(
    value: JsonObject,
    limits: Limits,
    *,
    is_frame: bool = False,
    takes_agent: bool = False,
    is_trimmed: bool = False,
) -> SendRequest:
    """Validate a send. Its body is a frame's `body`, or else the keys outside the protocol.

    `whenBusy` may be at the top or in the body, since the stock WebSocket transport can set only
    the body. So may `agent`, if the runtime `takes_agent`. Otherwise that key is the app's own. A
    request that `is_trimmed` has lost its inline files, and is too large if one of them is needed.
    """
    messages: Json = value.get("messages")
    if messages.__class__ in (list, Resent) and len(messages) > limits.request_messages:
        raise too_large(limits, "request_messages")
    fields, skipped = _read_end(value)
    if not fields.messages and not (fields.trigger == "continue" and fields.message_id):
        raise BadRequest("messages: at least one is needed")
    for index, message in enumerate(fields.messages, skipped):
        if message["role"] == "system":
            raise BadRequest(f"messages[{index}].role: a client may not send a system message")
    if is_frame:
        body = read_fields(_Frame, value).body or {}
    else:
        body = {key: item for key, item in value.items() if key not in _PROTOCOL_KEYS}
    if is_trimmed and lacks_a_file(body):
        raise too_large(limits)
    ours = ("whenBusy", "agent") if takes_agent else ("whenBusy",)
    options = read_fields(_Options, {key: value.get(key, body.get(key)) for key in ours})
    return SendRequest(
        fields.id,
        _Request(
            value.get("messages", ()),
            fields.trigger,
            fields.message_id,
            fields.previous_message_id,
            limits,
            is_trimmed,
        ),
        body={key: item for key, item in body.items() if key not in ours},
        agent=options.agent,
        when_busy=options.when_busy,
    )


def _read_end(value: JsonObject) -> tuple[_Send, int]:
    """Validate a send without the messages that were skipped, and return how many those are."""
    if isinstance(messages := value.get("messages"), Resent):
        with suppress(BadRequest):  # It is raised again below, with the message's true index.
            end = value | {"messages": messages[messages.skipped :]}
            return read_fields(_Send, end), messages.skipped
    return read_fields(_Send, value), 0


async def read_post(value: JsonObject, limits: Limits) -> Message:
    """Validate the `message` of a client's post."""
    wire = read_fields(_Post, value).message
    if wire["role"] != "user":
        raise BadRequest("message.role: a client may post only a user's message")
    if len(wire["parts"]) > limits.request_parts:
        raise TooLarge(f"The message is past {limits.describe('request_parts')}.")
    try:
        (message,) = await read_messages([value["message"]])
    except BadRequest as error:
        raise BadRequest(str(error).replace("messages[0]", "message", 1)) from None
    return message


@attrs.frozen
class _Request(Interpreter):
    messages: Sequence[JsonObject]
    trigger: Trigger
    message_id: str | None
    previous_id: str | None
    limits: Limits
    is_trimmed: bool

    def message_ids(self) -> list[str]:
        users = itertools.takewhile(lambda wire: wire["role"] == "user", reversed(self.messages))
        count = min(len(list(users)), self.limits.request_parts) + LOOKED_UP
        named = filter(None, (self.message_id, self.previous_id))
        return [*named, *(wire["id"] for wire in self.messages[-count:])]

    async def interpret(self, chat: Chat, attachments: Attachments) -> Command:
        if self.trigger == "continue":
            return Continue(self.message_id or self.messages[-1]["id"])
        if not chat.version:
            if isinstance(self.messages, Resent):
                raise Unavailable("The store no longer has this chat. Send it again.")
            return Append(await self._take(len(self.messages), attachments))
        roles = {message.id: message.role for message in chat.messages}
        named, regenerates = self.message_id or "", self.trigger == "regenerate-message"
        if unseen := self._count_unseen(chat):
            added = await self._take(unseen, attachments)
            if named in chat.found and (regenerates or roles.get(named) != "assistant"):
                return Edit(named, added)
            sent = self.messages[getattr(self.messages, "skipped", 0) :]
            previous_id = last_known_id(chat, sent) or self.previous_id
            results = await self._results_before(chat, unseen)
            return await with_links(Append(added, previous_id, replies=results), attachments)

        if not regenerates and (shorter := self._without_later_posts(chat)):
            return await attrs.evolve(self, messages=shorter).interpret(chat, attachments)

        last_id, last_role = self.messages[-1]["id"], self.messages[-1]["role"]
        if (role := chat.messages[index_of(chat, last_id)].role) != last_role:
            where = f"messages[{len(self.messages) - 1}].role"
            raise Conflict(f"{where}: this id belongs to a message of the {role}.")
        if regenerates and role != "user":
            return Regenerate(last_id)
        # Of an answer only the replies count, so its other files are not the client's to store.
        (last,) = await (self._take(1, attachments) if role == "user" else self._read(1))
        if regenerates:
            # An app may change the message in its own state and then call regenerate().
            return Regenerate(last_id) if is_unchanged(chat, last) else Edit(last_id, [last])
        if roles.get(named) == "assistant" and index_of(chat, named) < index_of(chat, last_id):
            raise Conflict("messageId: the chat has moved on, so that message cannot be continued.")
        if role == "user":
            return Edit(last_id, [last]) if named == last_id else Append([last])
        return await with_links(Answer(last_id, list(_replies_in(last))), attachments)

    async def _results_before(self, chat: Chat, unseen: int) -> list[ToolReply]:
        """Return the tool results that the client has given a paused answer, and not yet sent."""
        index = len(self.messages) - unseen - 1
        last = chat.messages[-1] if chat.messages else None
        if index < 0 or not (last and last.request_body and last.id == self.messages[index]["id"]):
            return []
        waiting = (call for call in last.decode().tool_calls if call.is_waiting)
        wanted = {call.tool_call_id for call in waiting if call.state == "input-available"}
        if not wanted:
            return []
        (held,) = await attrs.evolve(self, messages=self.messages[: index + 1])._read(1)
        given = (part for part in held.tool_calls if part.tool_call_id in wanted)
        replies = _replies_in(attrs.evolve(held, parts=[*given]))
        return [reply for reply in replies if isinstance(reply, ToolReply)]

    def _count_unseen(self, chat: Chat) -> int:
        """Count the new user messages at the end. A failed send leaves more than one."""
        trailing = itertools.takewhile(
            lambda message: message["role"] == "user" and message["id"] not in chat.found,
            reversed(self.messages),
        )
        return len(list(trailing))

    def _without_later_posts(self, chat: Chat) -> Sequence[JsonObject]:
        """Return the client's copy up to the answer that it names, if only posts follow that."""
        posts = {message.id for message in chat.messages if message.is_post}
        trailing = itertools.takewhile(lambda wire: wire["id"] in posts, reversed(self.messages))
        rest = self.messages[: -len(list(trailing))]
        is_named = rest and (rest[-1]["id"], rest[-1]["role"]) == (self.message_id, "assistant")
        return rest if is_named else ()

    async def _take(self, count: int, attachments: Attachments) -> list[Message]:
        """Read the last `count` messages, and store their files."""
        return await attachments.take_all(await self._read(count), len(self.messages) - count)

    async def _read(self, count: int) -> list[Message]:
        """Read the last `count` messages."""
        parts = sum(len(message["parts"]) or 1 for message in self.messages[-count:])
        if parts > self.limits.request_parts:
            raise TooLarge(f"The new messages are past {self.limits.describe('request_parts')}.")
        if self.is_trimmed and lacks_a_file(self.messages[-count:]):
            raise too_large(self.limits)
        return await read_messages(self.messages, len(self.messages) - count)


def _replies_in(message: Message) -> Iterator[ApprovalReply | ToolReply]:
    """Yield all that the client's copy of an answer says of its calls, new or not."""
    for call in message.tool_calls:
        call_id, given = call.tool_call_id, call.approval
        if call.state == "approval-responded":
            if given is None:
                raise Conflict("approval.id: the server did not ask for this approval.")
            if given.approved is None:
                raise BadRequest("approval.approved: missing")
            yield ApprovalReply(call_id, given.id, given.approved, given.reason, call.input)
        elif call.state == "output-available" and call.is_settled:
            yield ToolReply(
                call_id, None if call.output is UNSET else call.output, None, call.input
            )
        elif call.is_settled:
            yield ToolReply(call_id, None, call.error_text or "", call.input)
