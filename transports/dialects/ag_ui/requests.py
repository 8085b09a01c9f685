"""Works out which command an AG-UI request means.

The client sends its whole copy of the chat, and has no field for an edit or a regeneration. Stored
history is the truth, so only the end of that copy is read:

- new user messages are an `Append`, also if the client lacks later turns, as a second tab does;
- replies to the calls that the last answer waits for are an `Answer`;
- a known user message is an `Edit` if it has changed, a repeat if it comes with the same `runId` or
  is being answered, and otherwise a `Regenerate`;
- anything else brings nothing new, and the client is shown the chat as it stands.
"""

import itertools
from typing import TYPE_CHECKING

import attrs

from ....core.chats.answers import apply_replies
from ....core.chats.attachments import Attachments
from ....core.chats.chat import Chat, StoredMessage, as_object
from ....core.chats.commands import (
    Answer,
    Append,
    Command,
    Continue,
    Edit,
    Interpreter,
    Regenerate,
    with_links,
)
from ....core.chats.tree import index_of
from ....core.engine.limits import Limits
from ....core.protocol.errors import BadRequest, Conflict, Deleted
from ....core.protocol.messages import Message
from .client_copy import ClientCopy
from .last_turn import HeldAnswer
from .messages import stored_id, to_ag_ui, user_content
from .new_messages import RUN_ID, first_position, is_kept_as_sent, read_new

if TYPE_CHECKING:
    from .inputs import RunInput

_EARLIER_LOOKED_UP = 8
"""How many earlier messages of the client's are looked up, to find one that the server knows."""


class NothingNew(Conflict):
    """The request has no command in it."""


@attrs.define
class Findings:
    """What the stream has to know of the request."""

    held: Message | None = None
    """The answer that the run goes on with, as the client has it."""
    base: Message | None = None
    """That answer with the request's replies, as the run begins."""


class RequestInterpreter(Interpreter):
    """Finds a request's command. It tells `copy` what it learns of the client's messages."""

    def __init__(
        self,
        request: "RunInput",
        user_id: str,
        limits: Limits,
        copy: ClientCopy,
        findings: Findings,
    ) -> None:
        self._request = request
        self._messages = request.messages
        self._user_id = user_id
        self._limits = limits
        self._copy = copy
        self._findings = findings

    def message_ids(self) -> list[str]:
        last_users = itertools.takewhile(lambda m: m["role"] == "user", reversed(self._messages))
        wanted = min(len(list(last_users)), self._limits.request_parts) + _EARLIER_LOOKED_UP
        ids: dict[str, str] = {}
        for wire in reversed(self._messages):
            if wire["role"] in ("user", "assistant"):
                ids.setdefault(stored_id(wire["id"]), wire["id"])
            if len(ids) == wanted:
                break
        return list({*ids, *ids.values()})

    async def interpret(self, chat: Chat, attachments: Attachments) -> Command:
        messages, request = self._messages, self._request
        self._findings.held = self._findings.base = None
        if chat.deleted:
            raise Deleted
        if not chat.version:
            if not messages:
                raise BadRequest("messages: at least one user message is needed")
            return Append(await self._take(0, attachments))
        first_new = len(messages)
        while first_new and self._is_new_user_message(chat, first_new - 1):
            first_new -= 1
        if first_new < len(messages):
            return await with_links(await self._add(chat, first_new, attachments), attachments)
        if command := self._command_for_answer(chat):
            return await self._continued(command, attachments)
        if messages and messages[-1]["role"] == "user" and not request.resume:
            return await self._send_again(chat, attachments)
        raise NothingNew

    def _is_new_user_message(self, chat: Chat, index: int) -> bool:
        return (wire := self._messages[index])["role"] == "user" and wire["id"] not in chat.found

    async def _take(self, first: int, attachments: Attachments) -> list[Message]:
        """Read the messages from this index on, and store their files."""
        read = await read_new(self._request, first, self._limits)
        self._copy.is_stale |= not all(map(is_kept_as_sent, self._messages[first:]))
        return await attachments.take_all(read, first_position(self._request, len(read)))

    async def _add(self, chat: Chat, first_new: int, attachments: Attachments) -> Append:
        added = await self._take(first_new, attachments)
        previous_id = self._last_known_id(chat, first_new)
        if previous_id is None or chat.found[previous_id].hidden:
            self._copy.is_stale |= first_new > 0
            return Append(added, previous_id)
        previous, *later = chat.messages[index_of(chat, previous_id) :]
        if later and not later[0].is_post and not to_ag_ui(later[0].decode()):
            del later[0]  # The client cannot have an answer that is empty.
        held = self._held(previous, first_new)
        self._copy.is_stale |= not held.is_current()
        results = list(held.results())
        lapses = sum(not call.is_settled for call in held.answer.tool_calls) > len(results)
        self._copy.is_stale |= bool(later or lapses or chat.live_run or chat.queue)
        return Append(added, previous_id, replies=results)

    def _last_known_id(self, chat: Chat, end: int) -> str | None:
        ids = (self._messages[index]["id"] for index in reversed(range(end)))
        either = (key for given in ids for key in (given, stored_id(given)))
        return next((key for key in either if key in chat.found), None) if chat.found else None

    def _held(self, stored: StoredMessage, end: int) -> HeldAnswer:
        """Return the client's copy of a message, which is the last that it has before `end`."""
        start, messages = end, self._messages
        while start and messages[start - 1]["role"] != "user":
            wire = messages[start - 1]
            start -= 1
            if wire["id"] == stored.id:
                break
        if end - start > 2 * self._limits.answer_parts:
            start = end
        return HeldAnswer(stored.decode(), self._request, range(start, end))

    def _command_for_answer(self, chat: Chat) -> Answer | Continue | None:
        """Return the command for the chat's last answer, if the request has one."""
        last = next((m for m in reversed(chat.messages) if not m.is_post), None)
        request, end = self._request, len(self._messages)
        wants_more = request.options.trigger == "continue"
        if last is None or last.role != "assistant":
            return None
        posts = {message.id for message in chat.messages if message.is_post}
        while end and self._messages[end - 1]["id"] in posts:
            end -= 1
        if not (
            request.resume or wants_more or (end and self._messages[end - 1]["role"] != "user")
        ):
            return None
        held = self._held(last, end)
        replies = [] if chat.live_run else [*held.resumes(), *held.results()]
        if not (replies or wants_more):
            return None
        self._copy.is_stale |= not held.is_current()
        self._copy.own_results = held.own_results()
        self._findings.held = held.answer
        return Answer(last.id, replies) if replies else Continue(last.id)

    async def _continued(self, command: Answer | Continue, attachments: Attachments) -> Command:
        linked, base = await with_links(command, attachments), self._findings.held
        if base and isinstance(linked, Answer):
            base, _ = apply_replies(base, linked.replies, self._user_id, is_live=False)
        self._findings.base = base
        return linked

    async def _send_again(self, chat: Chat, attachments: Attachments) -> Command:
        """Return the command for a request that ends with a user message which the chat has."""
        index = len(self._messages) - 1
        stored, *later = chat.messages[index_of(chat, self._messages[index]["id"]) :]
        if stored.role != "user":
            raise Conflict("The last message has a user's role, but the id of an answer.")
        (sent,), known = await self._take(index, attachments), stored.decode()
        if user_content(sent) != user_content(known):
            return Edit(stored.id, [sent])
        answer_id = next((message.id for message in later if not message.is_post), None)
        is_being_answered = chat.live_run and chat.live_run.message_id == answer_id
        is_same_run = as_object(known.metadata).get(RUN_ID) == self._request.run_id
        if stored.is_post or is_being_answered or is_same_run:
            return Append([known])
        return Regenerate(stored.id)
