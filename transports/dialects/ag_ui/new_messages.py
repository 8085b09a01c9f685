"""Turns the messages that a request adds to a chat into UI messages."""

from typing import TYPE_CHECKING

from ....core.chats.commands import read_messages
from ....core.engine.limits import Limits
from ....core.engine.pacing import in_turns
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import TooLarge
from ....core.protocol.json_shapes import as_list
from ....core.protocol.messages import Message

if TYPE_CHECKING:
    from .inputs import RunInput

RUN_ID = "agUiRunId"
"""The key in a user message's metadata that names the AG-UI run which brought it."""


async def read_new(request: "RunInput", first: int, limits: Limits) -> list[Message]:
    """Read the messages from this index on.

    Calls and reasoning, which only a new chat's earlier turns have, go into the next message of
    their turn that has text. Importing then leaves them out, and says so.
    """
    if sum(map(_count_parts, request.messages[first:])) > limits.request_parts:
        raise TooLarge(f"The new messages are past {limits.describe('request_parts')}.")
    wires: list[JsonObject] = []
    async for index in in_turns(range(first, len(request.messages))):
        given = request.messages[index]
        if given["role"] == "user":
            metadata = (request.message(index).metadata or {}) | {RUN_ID: request.run_id}
            wire = {"id": given["id"], "role": "user", "metadata": metadata}
            wires.append(wire | {"parts": request.parts(index)})
        elif given["role"] in ("assistant", "reasoning") and not given.get("subagentRunId"):
            parts = _answer_parts(request, index)
            if wires and wires[-1]["role"] == "assistant":
                if not _has_text(parts):
                    wires[-1]["parts"] += parts
                    continue
                if not _has_text(wires[-1]["parts"]):
                    parts += wires.pop()["parts"]
            wires.append({"id": given["id"], "role": "assistant", "parts": parts})
    padding: list[JsonObject] = [{}] * first_position(request, len(wires))
    return await read_messages([*padding, *wires], len(padding))


def first_position(request: "RunInput", count: int) -> int:
    """Return where to start numbering `count` messages, so that an error names the last rightly."""
    return request.positions[-1] + 1 - count


def is_kept_as_sent(wire: JsonObject) -> bool:
    """Whether the chat will show a new message as the client has it.

    Importing drops all but text, and an inline file becomes a link, which the client should send
    from then on in place of the data.
    """
    if wire["role"] == "assistant":
        return bool(wire.get("content")) and not (wire.get("toolCalls") or "subagentRunId" in wire)
    if wire["role"] != "user":
        return False
    content: Json = wire.get("content")
    if isinstance(content, str):
        return True
    sources = [part["source"] for part in content if part["type"] != "text"]
    return not any(s["type"] == "data" or s["value"].startswith("data:") for s in sources)


def _answer_parts(request: "RunInput", index: int) -> list[JsonObject]:
    given, texts = request.messages[index], [p for p in request.parts(index) if p["text"]]
    if given["role"] == "reasoning":
        return [part | {"type": "reasoning"} for part in texts]
    calls = [
        {"type": f"tool-{call['function']['name']}", "toolCallId": call["id"]}
        for call in given.get("toolCalls") or ()
    ]
    return [*texts, *(call | {"state": "input-available"} for call in calls)]


def _has_text(parts: list[JsonObject]) -> bool:
    return bool(parts) and parts[0]["type"] == "text"


def _count_parts(wire: JsonObject) -> int:
    return len(as_list(wire.get("content"))) + len(as_list(wire.get("toolCalls"))) or 1
