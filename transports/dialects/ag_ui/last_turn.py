"""Reads what a request says of an answer: its replies, and whether its copy is up to date."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ....core.chats.commands import ApprovalReply, ToolReply
from ....core.engine.limits import MIB
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import JSONError
from ....core.protocol.messages import Message, ToolPart
from ....core.protocol.records import UNSET
from .interrupts import interrupt_id, read_reply
from .messages import to_ag_ui

if TYPE_CHECKING:
    from .inputs import RunInput

_LONGEST_DECODED = MIB
"""JSON inside a string has passed no limit on its values, so a longer one is kept as text."""


class HeldAnswer:
    """The client's copy of a stored answer, which is among the request's messages in `indexes`."""

    def __init__(self, answer: Message, request: "RunInput", indexes: range) -> None:
        self.answer = answer
        self._request = request
        self._assistant_wires: list[JsonObject] = []
        self._arguments: dict[str, str] = {}
        self._results: dict[str, int] = {}
        for index in indexes:
            if (wire := request.messages[index])["role"] in ("assistant", "tool"):
                request.message(index)
                if wire["role"] == "tool":
                    self._results[wire.get("toolCallId", "")] = index
                    continue
                self._assistant_wires.append(wire)
                for call in wire.get("toolCalls") or ():
                    self._arguments[call["id"]] = call["function"]["arguments"]

    def own_results(self) -> set[str]:
        """Return the calls whose result the client gives now, as the chat will show it."""
        wires = (self._request.messages[index] for _, index in self._given())
        plain = (wire for wire in wires if isinstance(wire["content"], str))
        return {wire["toolCallId"] for wire in plain if not wire.get("error")}

    def is_current(self) -> bool:
        """Whether the copy has the answer's texts, calls and results, and else only `own_results`.

        A client may also send no copy at all.
        """
        if not self._assistant_wires and not self._results:
            return True
        stored = to_ag_ui(self.answer)
        said = [wire for wire in stored if wire["role"] == "assistant"]
        settled = {wire["toolCallId"] for wire in stored if wire["role"] == "tool"}
        is_same_text = list(map(_text_of, said)) == list(map(_text_of, self._assistant_wires))
        return is_same_text and self._results.keys() == settled | self.own_results()

    def results(self) -> Iterator[ToolReply]:
        """Return the results of the calls that wait for the front end to run them."""
        return (self._result(call, index) for call, index in self._given())

    def resumes(self) -> Iterator[ApprovalReply | ToolReply]:
        """Yield the replies in `resume`, except those that were given before."""
        for call in self.answer.tool_calls:
            if entry := self._request.resume.get(interrupt_id(call) or ""):
                shown = self._shown_input(call)
                reply = read_reply(call, entry.status == "cancelled", entry.payload, shown)
                decided = call.approval and call.approval.approved
                # A decision that contradicts the stored one is passed on, to be refused.
                if call.is_waiting or getattr(reply, "approved", decided) != decided:
                    yield reply

    def _given(self) -> Iterator[tuple[ToolPart, int]]:
        """Yield the front end's own calls that wait, each with the index of its `tool` message.

        No other such message counts. CopilotKit adds one that holds an approval's payload.
        """
        for call in self.answer.tool_calls:
            index = self._results.get(call.tool_call_id)
            if index is not None and call.is_waiting and not interrupt_id(call):
                yield call, index

    def _result(self, call: ToolPart, index: int) -> ToolReply:
        wire = self._request.messages[index]
        if error := wire.get("error"):
            return ToolReply(call.tool_call_id, None, error)
        if not isinstance(content := wire["content"], str):
            return ToolReply(call.tool_call_id, self._request.parts(index))
        value = _decoded(content)
        return ToolReply(call.tool_call_id, value if type(value) in (dict, list) else content)

    def _shown_input(self, call: ToolPart) -> Json:
        return _decoded(self._arguments.get(call.tool_call_id, ""))


def _decoded(text: str) -> Json:
    try:
        return codec.loads_exactly(text) if len(text) <= _LONGEST_DECODED else UNSET
    except JSONError:
        return UNSET


def _text_of(wire: JsonObject) -> tuple[str, str]:
    return wire["id"], wire.get("content") or ""
