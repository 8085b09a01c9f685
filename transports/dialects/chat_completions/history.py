"""Turns the messages of a request into a chat, and finds the paused answer that they continue."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from ....core.agents.unverified_calls import UNVERIFIED
from ....core.chats.answers import apply_replies, expire
from ....core.chats.commands import ToolReply
from ....core.engine.pacing import in_turns
from ....core.engine.recovery import seal
from ....core.engine.turn import User
from ....core.protocol.codec import Json
from ....core.protocol.content import File
from ....core.protocol.errors import BadRequest
from ....core.protocol.messages import (
    Message,
    Part,
    ReasoningPart,
    StepStartPart,
    TextPart,
    ToolPart,
    new_id,
)
from .budget import Budget
from .fields import ChatMessage, ToolCall
from .files import read_part, split_files
from .seals import Sealer, is_sealed

_NO_RESULT = "The call was not made. If it is still needed, make it again by itself."
_UNREADABLE = (
    "this id holds what the agent did before the call, and it cannot be read. Send the answer's "
    "tool calls back whole and unchanged, as the same user and to the same model. Or go on with a "
    "new user message."
)


@contextmanager
def naming(field: str) -> Generator[None]:
    """Put this field's path in front of the text of a `BadRequest` that the block raises."""
    try:
        yield
    except BadRequest as error:
        has_field = " " not in str(error).partition(":")[0]
        raise BadRequest(f"{field}{'.' if has_field else ': '}{error}") from None


@attrs.frozen
class _Round:
    """An assistant's message, and the results that follow it by the ids of their calls."""

    index: int
    message: ChatMessage
    results: dict[str, Json] = attrs.field(factory=dict[str, Json])

    @property
    def calls(self) -> Sequence[ToolCall]:
        return self.message.tool_calls or ()


class History:
    """What a request's messages say. Only what a sealed id holds counts as the server's own."""

    def __init__(self, user: User, sealer: Sealer | None, budget: Budget) -> None:
        self.instructions: list[str] = []
        self.messages: list[Message] = []
        self.continues: Message | None = None
        """The paused answer that the messages end with, with the caller's results in it."""
        self._user = user
        self._sealer = sealer
        self._budget = budget
        self._rounds: list[_Round] = []
        self._unanswered: set[str] = set()
        self._steps: list[Part] = []

    async def read(self, messages: Sequence[ChatMessage]) -> None:
        """Take all the messages. A `BadRequest` names the field at fault."""
        async for index, message in in_turns(enumerate(messages)):
            if message.role == "user":
                await self._end_turn(is_last=False)
            with naming(f"messages[{index}]"):
                await self._take(index, message)
        if self._unanswered:
            where = f"messages[{self._rounds[-1].index}].tool_calls"
            raise BadRequest(f"{where}: each call needs a tool message with its result.")
        await self._end_turn(is_last=True)
        if not self.messages:
            raise BadRequest("messages: there is no user message to answer.")
        last = self.messages[-1]
        if last.role == "user" and not last.text.strip() and not _files_in(last.parts):
            raise BadRequest("messages: the last user message is empty.")

    async def _take(self, index: int, message: ChatMessage) -> None:
        if message.role == "assistant":
            self._rounds.append(_Round(index, message))
            self._unanswered = {call.id for call in message.tool_calls or ()}
            return
        parts = await _read_content(message)
        if message.role == "user":
            self.messages.append(Message(new_id(), "user", parts))
            return
        text = "\n\n".join(part.text for part in parts if isinstance(part, TextPart))
        files = [file.to_wire() for file in _files_in(parts)]
        if message.role != "tool":
            if files:
                raise BadRequest(f"content: a {message.role} message takes only text")
            self.instructions.append(text)
        elif message.tool_call_id is None or message.tool_call_id not in self._unanswered:
            raise BadRequest(
                "tool_call_id: the assistant's message before it has no such call open"
            )
        else:
            self._unanswered.remove(message.tool_call_id)
            self._rounds[-1].results[message.tool_call_id] = [text, *files] if files else text

    async def _end_turn(self, *, is_last: bool) -> None:
        """Make messages of the rounds since the last user's message."""
        rounds, self._rounds, self._unanswered = self._rounds, [], set()
        async for round in in_turns(rounds):
            with naming(f"messages[{round.index}]"):
                if not self._take_sealed(round, must_open=is_last):
                    self._end_continued()
                    self._steps += await _as_step(round, self._budget)
        self._end_steps()
        if not is_last:
            self._end_continued()

    def _take_sealed(self, round: _Round, *, must_open: bool) -> bool:
        """Go on from the answer that a round's sealed id holds. Return whether it has one."""
        call_id = next((call.id for call in round.calls if is_sealed(call.id)), None)
        if call_id is None or self._sealer is None:
            return False
        if (opened := self._sealer.open(call_id, self.continues)) is None:
            if must_open:
                raise BadRequest(f"tool_calls: {_UNREADABLE}")
            return False
        paused, first_call = opened
        if self.continues and self.continues.id != paused.id:
            self._end_continued()
        self._end_steps()
        results = round.results.copy()
        if call_id in results:
            results[first_call] = results[call_id]
        self.continues = _with_results(paused, results, self._user)
        return True

    def _end_steps(self) -> None:
        if self._steps:
            self.messages.append(Message(new_id(), "assistant", self._steps, {"imported": True}))
            self._steps = []

    def _end_continued(self) -> None:
        if self.continues:
            self.messages.append(seal(expire(self.continues)))
            self.continues = None


def _with_results(paused: Message, results: Mapping[str, Json], user: User) -> Message:
    waiting = [call.tool_call_id for call in paused.tool_calls if call.is_waiting]
    replies = [
        ToolReply(id, results[id]) if id in results else ToolReply(id, error_text=_NO_RESULT)
        for id in waiting
    ]
    return apply_replies(paused, replies, user.id, is_live=False)[0]


async def _read_content(message: ChatMessage) -> list[TextPart | File]:
    parts: list[TextPart | File] = []
    async for index, part in in_turns(enumerate(message.content or ())):
        with naming(f"content[{index}]"):
            parts.append(read_part(part))
    return parts


def _files_in(parts: Sequence[Part]) -> list[File]:
    return [part for part in parts if isinstance(part, File)]


async def _as_step(round: _Round, budget: Budget) -> list[Part]:
    """Return a round as the caller tells it."""
    parts: list[Part] = [StepStartPart()]
    if reasoning := round.message.reasoning_content:
        parts.append(ReasoningPart(reasoning, "done"))
    async for part in in_turns(await _read_content(round.message)):
        parts += await split_files(part.text, budget) if isinstance(part, TextPart) else [part]
    async for call in in_turns(round.calls):
        arguments = await budget.read_arguments(call.function.arguments or "{}")
        parts.append(_as_call(call, arguments, round.results))
    return parts


def _as_call(call: ToolCall, arguments: Json, results: Mapping[str, Json]) -> ToolPart:
    call_id = f"call_{new_id()}" if is_sealed(call.id) else call.id
    part = ToolPart(
        call_id, UNVERIFIED + call.function.name, "output-error", arguments, dynamic=True
    )
    if call.id not in results:
        return attrs.evolve(part, error_text=_NO_RESULT)
    return attrs.evolve(part, state="output-available", output=results[call.id])
