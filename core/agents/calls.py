"""Takes a step's tool calls from the model's input to their results."""

from collections.abc import Iterable, Mapping

import anyio

from ..engine.context import Context
from ..engine.log import report
from ..engine.tasks import first_cause, is_cancelled, resolve
from ..engine.tracing import span
from ..protocol import codec, notes
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ChunkError, JSONError, ToolError
from ..protocol.messages import ToolPart, new_id
from ..protocol.tool_chunks import (
    ToolApprovalRequest,
    ToolInputAvailable,
    ToolInputError,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)
from .output import StreamedCall
from .tools import Tool

Tools = Mapping[str, Tool]


async def run_calls(
    ctx: Context, calls: Iterable[StreamedCall], tools: Tools, *, cut: bool
) -> None:
    """Check each new call and run, all at once, those that need nothing from the client.

    `cut` says that the model was cut short, so an empty input is not taken to mean no arguments.
    """
    async with anyio.create_task_group() as tasks:
        for call in calls:
            if accepted := await _accept(ctx, call, tools, cut=cut):
                tasks.start_soon(_execute, ctx, call.id, *accepted)


async def run_decided(ctx: Context, calls: Iterable[ToolPart], tools: Tools) -> None:
    """Carry out the user's decisions, with the input that the server stored."""
    async with anyio.create_task_group() as tasks:
        for call in calls:
            if not (call.approval and call.approval.approved):
                ctx.write(ToolOutputDenied(call.tool_call_id))
                continue
            try:
                tool = _find(call.tool_name, tools)
                arguments = tool.validate(codec.plain(call.input))
            except Exception as error:
                text = explain_failure(error, call.tool_name)
                ctx.write(ToolOutputError(call.tool_call_id, text, provider_executed=True))
            else:
                tasks.start_soon(_execute, ctx, call.tool_call_id, tool, arguments)


async def _accept(
    ctx: Context, call: StreamedCall, tools: Tools, *, cut: bool
) -> tuple[Tool, JsonObject] | None:
    """Close a call's input. Give the tool and its arguments if it is to run now."""
    shown: Json = call.input_text
    try:
        shown = _parse(call, shown, cut=cut)
        tool = _find(call.name, tools)
        arguments = tool.validate(codec.plain(shown))
        rule = tool.needs_approval
        with anyio.fail_after(tool.timeout):
            asks = bool(await resolve(rule(ctx, arguments)) if callable(rule) else rule)
    except Exception as error:
        text = explain_failure(error, call.name)
        marks: JsonObject = {"provider_executed": True, "provider_metadata": call.metadata}
        ctx.write(ToolInputError(call.id, call.name, shown, text, **marks))
        return None
    runs = tool.execute is not None and not asks
    # The mark keeps onToolCall quiet, but ai 6.0.0 would not send an approval that has it.
    marks = {"provider_executed": runs or None, "provider_metadata": call.metadata}
    ctx.write(ToolInputAvailable(call.id, call.name, shown, **marks))
    if asks:
        ctx.write(ToolApprovalRequest(call.id, new_id()))
    return (tool, arguments) if runs else None


def _parse(call: StreamedCall, text: str, *, cut: bool) -> JsonObject:
    try:
        value = codec.loads_exactly(text) if text.strip() or cut else JsonObject()
        ToolInputAvailable(call.id, call.name, value).frozen()
    except (JSONError, ChunkError) as error:
        cause = "it was cut off before its end" if cut else error
        raise ToolError(f"Invalid input: {cause}") from None
    if value.__class__ is not dict:
        raise ToolError("Invalid input: expected a JSON object")
    return value


def _find(name: str, tools: Tools) -> Tool:
    if name not in tools:
        raise ToolError(f"There is no tool {name!r}. The tools are: {', '.join(tools) or 'none'}.")
    return tools[name]


def explain_failure(error: BaseException, name: str) -> str:
    """Log a tool's exception, and return what clients and the model may see of it."""
    error = first_cause(error)
    return str(error) if isinstance(error, ToolError) else report("tool failed", error, tool=name)


async def _execute(ctx: Context, call_id: str, tool: Tool, arguments: JsonObject) -> None:
    facts = {
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.type": "function",
    }
    # An approved call gets its mark only now, in time to keep onToolCall quiet in a replay.
    chunk: Chunk
    try:
        with span("execute_tool", tool.name, facts):
            output = await _output(ctx.branch(call_id, call_id), tool, arguments)
            chunk = ToolOutputAvailable(call_id, output, provider_executed=True).frozen()
            if tool.to_model:
                ctx.source.draft.note(notes.seen(call_id), codec.plain(tool.to_model(output)))
    except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
        if is_cancelled():
            raise
        chunk = ToolOutputError(call_id, explain_failure(error, tool.name), provider_executed=True)
    ctx.write(chunk)


async def _output(ctx: Context, tool: Tool, arguments: JsonObject) -> Json:
    if tool.execute is None:
        raise ToolError("This tool runs in the client.")
    with ctx.working():
        with anyio.move_on_after(tool.timeout):
            return await tool.execute(ctx, arguments)
        raise ToolError(f"The tool gave no result within its timeout of {tool.timeout:g} s.")
