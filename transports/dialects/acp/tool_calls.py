"""Follows an answer's tool calls, and describes each as a client shows it."""

import json
import re
from collections.abc import Iterator

import attrs

from ....core.engine.endings import ON_HOLD
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.file_parts import held_files, without_urls
from ....core.protocol.messages import ToolPart
from ....core.protocol.records import UNSET
from ....core.protocol.tool_chunks import (
    CallChunk,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolOutputDenied,
    ToolOutputError,
)
from ....core.protocol.tool_states import after
from ..questions import question_in
from .content import block_for, text_block

CallEvent = CallChunk | ToolApprovalRequest | ToolApprovalResponse | ToolOutputDenied

_BACKTICKS = re.compile(r"`{3,}")


class ToolCalls:
    """The open calls of one message. Its methods return the updates to send.

    `owners` has the message of each call id that the session has shown. A provider may use an id
    again in a later answer, and a client would then change the earlier call.
    """

    def __init__(self, message_id: str, owners: dict[str, str]) -> None:
        self._message_id = message_id
        self._owners = owners
        self._open: dict[str, ToolPart] = {}
        self._settled: set[str] = set()
        self._askers: dict[str, frozenset[str]] = {}
        self._from_earlier_steps = frozenset[str]()
        self._by_approval: dict[str, str] = {}

    @property
    def waiting(self) -> ToolPart | None:
        """The first call for which the client owes a decision or a result."""
        return next((call for call in self._open.values() if call.is_waiting), None)

    def shown_id(self, call_id: str) -> str:
        """Return the id under which the client knows a call."""
        is_first = self._owners.setdefault(call_id, self._message_id) == self._message_id
        return call_id if is_first else f"{self._message_id}:{call_id}"

    def askers(self, call: ToolPart) -> frozenset[str]:
        """Return the tools that were running when a call's step began.

        A sub-agent's call is shown in a step of its own, while the sub-agent is still open. This
        tells its tools from the parent's tools of the same name.
        """
        return self._askers[call.tool_call_id]

    def begin_step(self) -> None:
        """Note a step's boundary."""
        running = (call for call in self._open.values() if call.preliminary)
        self._from_earlier_steps = frozenset(call.tool_name for call in running)

    def apply(self, chunk: CallEvent) -> Iterator[JsonObject]:
        """Take a chunk of a call."""
        if isinstance(chunk, ToolApprovalResponse):
            call_id = self._by_approval.get(chunk.approval_id, "")
        else:
            call_id = chunk.tool_call_id
        if (before := self._open.get(call_id)) is None:
            if (name := getattr(chunk, "tool_name", None)) and call_id not in self._settled:
                yield from self._begin(after(ToolPart(call_id, name, "input-streaming"), chunk))
            return
        if isinstance(chunk, ToolApprovalRequest):
            self._by_approval[chunk.approval_id] = call_id
        if isinstance(chunk, ToolOutputError) and chunk.error_text == ON_HOLD:
            # The call goes on after the pause. It is closed only for the AI SDK's client.
            self._open[call_id] = attrs.evolve(before, state="output-available", preliminary=True)
            return
        call = self._keep(after(before, chunk))
        changes = _progress(call) if call.state.startswith("output-") else {}
        if call.input is not before.input:
            changes = {"title": _title(call), "rawInput": call.input} | changes
        if changes or _status(call) != _status(before):
            yield self._update(call, status=_status(call), **changes)

    def give_up(self, reason: str) -> Iterator[JsonObject]:
        """End the open calls in the client's view."""
        calls, self._open = self._open.values(), {}
        return (self._update(c, status="failed", content=[_text(reason)]) for c in calls)

    def describe(self, call: ToolPart) -> JsonObject:
        """Return the fields that introduce a call."""
        fields = {
            "toolCallId": self.shown_id(call.tool_call_id),
            "title": _title(call),
            "name": call.tool_name,
            "kind": "other",
            "status": _status(call),
        }
        return fields if call.input is UNSET else fields | {"rawInput": call.input}

    def _begin(self, call: ToolPart) -> Iterator[JsonObject]:
        self._askers[call.tool_call_id] = self._from_earlier_steps
        ended = _progress(call) if self._keep(call).is_settled else {}
        yield {"sessionUpdate": "tool_call", **self.describe(call), **ended}

    def _keep(self, call: ToolPart) -> ToolPart:
        self._open[call.tool_call_id] = call
        if call.is_settled:
            del self._open[call.tool_call_id], self._askers[call.tool_call_id]
            self._settled.add(call.tool_call_id)
        return call

    def _update(self, call: ToolPart, **fields: Json) -> JsonObject:
        call_id = self.shown_id(call.tool_call_id)
        return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, **fields}


def _title(call: ToolPart) -> str:
    return question[0] if (question := question_in(call)) else call.title or call.tool_name


def _status(call: ToolPart) -> str:
    match call.state:
        case "output-available":
            return "in_progress" if call.preliminary else "completed"
        case "output-error" | "output-denied":
            return "failed"
        case "input-available" if call.provider_executed:
            return "in_progress"
        case "approval-responded" if call.approval and call.approval.approved:
            return "in_progress"
        case _:
            return "pending"


def _progress(call: ToolPart) -> JsonObject:
    """Return the fields that show a call's result, or how far it has come."""
    if call.state != "output-available":
        return {"content": [_text(call.error_text or "The call was not approved.")]}
    output = None if call.output is UNSET else call.output
    files = [{"type": "content", "content": block_for(file)} for file in held_files(output)]
    output = without_urls(output) if files else output
    content = [_text(text)] if (text := _as_markdown(output)) else []
    if call.preliminary:
        return {"content": content}
    return {"content": content + files, "rawOutput": output}


def _as_markdown(output: Json) -> str:
    match output:
        case str():
            return output
        case None | {"type": "file", "mediaType": _}:
            return ""
        case {"role": "assistant", "parts": [*parts]}:  # A sub-agent's message.
            return "\n\n".join(filter(None, map(_part_as_markdown, parts)))
        case {"content": [*blocks]} if text := _text_of_blocks(blocks):  # An MCP tool's result.
            return text
        case _:
            text = json.dumps(output, ensure_ascii=False)
            fence = "`" + max(_BACKTICKS.findall(text), key=len, default="``")
            return f"{fence}json\n{text}\n{fence}"


def _part_as_markdown(part: Json) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": str(kind), "toolCallId": _, "state": str(state)}:
            name = part.get("toolName") or kind.removeprefix("tool-")
            ends = {"output-available": "done", "output-error": "failed", "output-denied": "denied"}
            return (
                f"`{name}`: {'running' if part.get('preliminary') else ends.get(state, 'running')}"
            )
        case _:
            return ""


def _text_of_blocks(blocks: list[Json]) -> str:
    texts = (block for block in blocks if block.__class__ is dict and block.get("type") == "text")
    return "\n\n".join(str(block.get("text", "")) for block in texts)


def _text(text: str) -> JsonObject:
    return {"type": "content", "content": text_block(text)}
