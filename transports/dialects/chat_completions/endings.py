"""What a completion says once its run has ended: the finish reason, calls, sources and usage."""

import itertools
from collections.abc import Sequence

import attrs

from ....core.agents.agent import Agent
from ....core.engine.context import Handler
from ....core.engine.hooks import RunResult
from ....core.engine.notices import notices_in
from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ....core.protocol.content import File, SourceUrl
from ....core.protocol.messages import Message, Part, StepStartPart, TextPart
from ....core.protocol.usage import Usage
from .errors import RunFailed
from .json_answers import read_json_answer
from .requests import CompletionRequest

_REASONS = {"length": "length", "max-steps": "length", "content-filter": "content_filter"}
"""OpenAI's finish reason, by ours or by the code of a notice."""
_FILES_LEFT_OUT = {"code": "file-left-out", "text": "An answer in JSON has no place for files."}


@attrs.frozen(kw_only=True)
class Ending:
    """The end of a completion that has not failed."""

    reason: str
    parts: Sequence[Part]
    """What this request has added to the answer."""
    json_text: str
    """The whole content, if the caller asked for JSON."""
    calls: list[JsonObject]
    annotations: list[JsonObject]
    usage: JsonObject
    extras: JsonObject
    """Keys beside `choices`, which OpenAI's clients pass over."""


def conclude(request: CompletionRequest, handler: Handler, result: RunResult) -> Ending:
    """Return the ending, or raise `RunFailed` unless the answer is what the caller asked for."""
    if result.outcome not in ("completed", "paused"):
        raise RunFailed.of(result)
    message, before = result.message, request.continues
    parts = message.parts[len(before.parts) if before else 0 :]
    calls = _calls(request, handler, message)
    notices = notices_in(message.metadata)
    causes = [message.metadata.get("finishReason"), *(notice.get("code") for notice in notices)]
    cut_short = (reason for cause, reason in _REASONS.items() if cause in causes)
    reason = "tool_calls" if calls else next(cut_short, "stop")
    if request.front_end.requires_call and reason == "stop":
        raise RunFailed("The agent answered without the call that tool_choice requires.")
    json_text = ""
    if request.json_schema is not None and not calls:
        json_text = _last_text(parts)
        if reason == "stop":
            json_text = read_json_answer(json_text, request.json_schema)
    if request.json_schema is not None and any(isinstance(part, File) for part in parts):
        notices = [*notices, _FILES_LEFT_OUT]
    return Ending(
        reason=reason,
        parts=parts,
        json_text=json_text,
        calls=calls,
        annotations=[_annotation(part) for part in parts if isinstance(part, SourceUrl)],
        usage=_usage(result.usage),
        extras={"notices": notices} if notices else {},
    )


def _calls(request: CompletionRequest, handler: Handler, message: Message) -> list[JsonObject]:
    """Return the calls that the caller has to make."""
    waiting = [call for call in message.tool_calls if call.is_waiting]
    calls: list[JsonObject] = [
        {
            "id": call.tool_call_id,
            "type": "function",
            "function": {"name": call.tool_name, "arguments": codec.dumps(call.input).decode()},
        }
        for call in (waiting if request.allows_parallel_calls else waiting[:1])
    ]
    # A bare agent that has made no other call can go on from the caller's history alone.
    is_all_shown = isinstance(handler, Agent) and len(waiting) == len(message.tool_calls)
    if calls and request.sealer and not is_all_shown:
        calls[0]["id"] = request.sealer.seal(message, request.continues, calls[0]["id"])
    return calls


def _last_text(parts: Sequence[Part]) -> str:
    """Return the text of the last step that has any. Earlier steps only lead up to the answer."""
    text = ""
    for _, step in itertools.groupby(parts, lambda part: isinstance(part, StepStartPart)):
        text = "".join(part.text for part in step if isinstance(part, TextPart)) or text
    return text


def _annotation(source: SourceUrl) -> JsonObject:
    """Return a source as a citation. It belongs to the whole answer, so its span is empty."""
    cited = {"url": source.url, "title": source.title or source.url}
    return {"type": "url_citation", "url_citation": cited | {"start_index": 0, "end_index": 0}}


def _usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
