"""Decides what becomes of each call that a model has made: it runs, waits or is refused."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import anyio

from ..engine.log import report
from ..engine.tasks import first_cause, resolve
from ..protocol import codec
from ..protocol.chunks import FinishReason, checked_snapshot
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ChunkError, JSONError, ToolError
from ..protocol.messages import new_id
from ..protocol.tool_chunks import ToolApprovalRequest, ToolInputAvailable, ToolInputError
from .arguments import read_arguments
from .model import INVALID_INPUT
from .output import StreamedCall
from .stage_context import StageContext
from .tools import Tool

Tools = Mapping[str, Tool]

_WHOLE = ("stop", "tool-calls")
_CUT_OFF = "Invalid input: it was cut off before its end"


class ReadyCall(NamedTuple):
    """A call that is to run now."""

    id: str
    tool: Tool
    arguments: JsonObject


async def accept_calls(
    ctx: StageContext,
    calls: Sequence[StreamedCall],
    tools: Tools,
    tool_choice: str | None,
    reason: FinishReason,
) -> list[ReadyCall]:
    """Close each call's input, and return those that need nothing from the client."""
    ready: list[ReadyCall] = []
    for call in calls:
        shown: Json = call.input_text
        try:
            shown, copy = _parse(call, tools.get(call.name), reason, is_last=call is calls[-1])
            tool = find_tool(call.name, tools)
            _check_choice(call.name, tool_choice)
            arguments = tool.validate(copy)
            if call.metadata == INVALID_INPUT:
                raise ToolError("Invalid input: it does not fit the tool's schema")
            if callable(asks := tool.needs_approval):
                with anyio.fail_after(tool.timeout):
                    asks = bool(await resolve(asks(ctx, arguments)))
        except Exception as error:
            text = explain_failure(error, call.name)
            marks: JsonObject = {"provider_executed": True, "provider_metadata": call.metadata}
            ctx.write(ToolInputError(call.id, call.name, shown, text, **marks))
            continue
        runs = tool.execute is not None and not asks
        # `provider_executed` keeps the client's onToolCall from running the tool. A call that needs
        # approval goes without it, since ai 6.0.0 would not send the decision.
        marks = {"provider_executed": runs or None, "provider_metadata": call.metadata}
        ctx.write(ToolInputAvailable(call.id, call.name, shown, **marks))
        if asks:
            ctx.write(ToolApprovalRequest(call.id, new_id()))
            if tool.editable:
                ctx.allow_editing(call.id)
        elif runs:
            ready.append(ReadyCall(call.id, tool, arguments))
    return ready


def find_tool(name: str, tools: Tools) -> Tool:
    """Return a tool, or raise a `ToolError` that lists the others."""
    if name not in tools:
        raise ToolError(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")
    return tools[name]


def check_object(value: Json) -> JsonObject:
    """Return a call's input, or raise `ToolError` if it is not an object."""
    if value.__class__ is not dict:
        raise ToolError("Invalid input: expected a JSON object")
    return value


def explain_failure(error: BaseException, name: str) -> str:
    """Log a tool's exception, and return what clients and the model may see of it."""
    error = first_cause(error)
    return str(error) if isinstance(error, ToolError) else report("tool failed", error, tool=name)


def _check_choice(name: str, tool_choice: str | None) -> None:
    """Raise `ToolError` for a call that `tool_choice` forbids, since some servers ignore that."""
    if tool_choice == "none":
        raise ToolError("No tool may be called in this step.")
    if tool_choice not in (None, "auto", "required", name):
        raise ToolError(f"Only {tool_choice} may be called in this step.")


def _parse(
    call: StreamedCall, tool: Tool | None, reason: FinishReason, *, is_last: bool
) -> tuple[JsonObject, JsonObject]:
    """Return a call's input, and a copy that its tool may change."""
    text, is_whole = call.input_text, reason in _WHOLE
    try:
        value = codec.loads_exactly(text) if text.strip() or not is_whole else JsonObject()
        if tool:
            value = read_arguments(value, tool.spec.parameters)
        _, copy = checked_snapshot({"input": value})
    except (JSONError, ChunkError) as error:
        raise ToolError(f"Invalid input: {error}" if is_whole else _CUT_OFF) from None
    # Some servers send {} in place of an input that they cut.
    if is_last and not is_whole and not value:
        raise ToolError(_CUT_OFF)
    return check_object(value), copy["input"]
