"""Checks a LangChain model's response, whichever provider's package made it."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCallChunk

from ....core.protocol import codec
from ....core.protocol.chunks import FinishReason
from ....core.protocol.errors import ModelError
from ...models.finish_reasons import finish_reason
from ..checks import reason_to_refuse

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_REPETITION = re.compile(r"^(.+?)\1+$")


def reason_of(message: AIMessage) -> FinishReason:
    """Return why a response ended."""
    return finish_reason(
        _stated_reason(message.response_metadata), has_calls=bool(message.tool_calls)
    )


def check_response(message: AIMessage, pieces: Sequence[ToolCallChunk], tool_choice: Any) -> None:
    """Raise `ModelError` if the graph must not act on a response.

    LangChain completes a streamed input that was cut, so the raw `pieces` are checked instead.
    """
    facts = message.response_metadata
    # LangChain takes a stream of OpenAI's that just stops for a whole answer.
    if facts.get("model_provider") == "openai" and not facts.keys() & {"finish_reason", "status"}:
        raise ModelError(
            "The model ended its stream before the answer was complete.", kind="unavailable"
        )
    reason = reason_of(message)
    streamed, allowed = _inputs(pieces), _allowed(tool_choice)
    for call in message.tool_calls:
        text = streamed.get(call["id"])
        if text is None:
            text = codec.dumps(call["args"]).decode()
        is_last = call is message.tool_calls[-1]
        if cause := reason_to_refuse(call["name"], text, reason, is_last=is_last, allowed=allowed):
            raise ModelError(f"The model's call of {call['name']} was not run ({reason}). {cause}")


def _stated_reason(facts: Mapping[str, Any]) -> str:
    details: Mapping[str, Any] = facts.get("incomplete_details") or {}
    said = details.get("reason") or next(filter(None, map(facts.get, _REASON_KEYS)), "")
    # LangChain concatenates a reason that a server sends in several chunks.
    return _REPETITION.sub(r"\1", str(said))


def _inputs(pieces: Sequence[ToolCallChunk]) -> dict[str | None, str]:
    """Return each streamed call's raw input, by its id."""
    texts: dict[str | None, list[str]] = {}
    ids: dict[int | None, str | None] = {}
    for piece in pieces:
        call_id = ids[piece["index"]] = piece["id"] or ids.get(piece["index"])
        if call_id:
            texts.setdefault(call_id, []).append(piece["args"] or "")
    return {call_id: "".join(text) for call_id, text in texts.items()}


def _allowed(tool_choice: Any) -> Container[str] | None:
    match tool_choice:
        case "none" | {"type": "none"}:
            return ()
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return (name,)
        case _:
            return None
