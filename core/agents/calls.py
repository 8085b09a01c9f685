"""Runs a step's tool calls. Each is committed before it starts, and its result before it shows."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import anyio
import anyio.lowlevel

from ..engine.context import Context, Paused
from ..engine.endings import CALL_IN_FLIGHT
from ..engine.tasks import first_cause, is_cancelled
from ..engine.tracing import span
from ..protocol import codec, notes
from ..protocol.codec import Json
from ..protocol.errors import ChunkError, JSONError, ToolError
from ..protocol.messages import ToolPart
from ..protocol.records import UNSET
from ..protocol.tool_chunks import (
    ToolOutput,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)
from .inputs import ReadyCall, Tools, check_object, explain_failure, find_tool
from .stage_context import StageContext
from .tool_files import bytes_as_files, save_large_files

_CALLS_STARTED_AT_ONCE = 8


async def run_calls(ctx: StageContext, calls: Sequence[ReadyCall]) -> None:
    """Run calls side by side, until each has a result or is on hold for the user."""
    if calls:
        gate = (
            anyio.Semaphore(_CALLS_STARTED_AT_ONCE) if len(calls) > _CALLS_STARTED_AT_ONCE else None
        )
        async with anyio.create_task_group() as tasks:
            for call in calls:
                tasks.start_soon(_run, ctx, call, gate)


def is_waiting(ctx: StageContext, call: ToolPart) -> bool:
    """Whether the client owes an answer to this call, or to a question of its tool's."""
    questions = ctx.source.draft.notes.get(notes.on_hold(call.tool_call_id), ())
    return call.is_waiting or any(ctx.call(question).is_waiting for question in questions)


def needs_resuming(ctx: StageContext, call: ToolPart) -> bool:
    """Whether a call from an earlier pass has no result yet, and can now be given one."""
    is_on_hold = notes.on_hold(call.tool_call_id) in ctx.source.draft.notes
    return (is_on_hold or not call.is_settled) and not is_waiting(ctx, call)


async def resume_calls(ctx: StageContext, calls: Iterable[ToolPart], tools: Tools) -> None:
    """Run or end the calls that were decided, answered or cut off, with their stored input."""
    ready: list[ReadyCall] = []
    for call in calls:
        call_id = call.tool_call_id
        if ctx.show_committed(call_id):
            continue
        if call.approval and not call.approval.approved:
            ctx.write(ToolOutputDenied(call_id))
            continue
        try:
            tool = tools.get(call.tool_name)
            if ctx.was_in_flight(call_id) and not (tool and (tool.idempotent or tool.is_agent)):
                raise ToolError(CALL_IN_FLIGHT)
            tool = find_tool(call.tool_name, tools)
            ready.append(
                ReadyCall(call_id, tool, tool.validate(check_object(codec.plain(call.input))))
            )
        except Exception as error:
            text = explain_failure(error, call.tool_name)
            ctx.write(ToolOutputError(call_id, text, provider_executed=True))
            ctx.source.draft.drop_note(notes.on_hold(call_id))
            ctx.source.draft.drop_note(notes.started(call_id))
            continue
        if call.is_settled:
            # A pause or a stop closed the call in the client's view. Show it as running again.
            ctx.write(ToolOutputAvailable(call_id, None, True, provider_executed=True))
    await run_calls(ctx, ready)


async def _run(ctx: StageContext, call: ReadyCall, gate: anyio.Semaphore | None) -> None:
    # A sub-agent can be handed over between its own steps.
    with nullcontext() if call.tool.is_agent else ctx.uninterrupted():
        await ctx.start_call(call.id)
        # All the calls wake from one shared commit. The gate starts a few in each turn of the
        # event loop, so that other streams are not held up.
        if gate:
            async with gate:
                await anyio.lowlevel.checkpoint()
        try:
            result, seen = await _result(ctx, call)
        except* Paused:
            pass
        else:
            await ctx.finish_call(result, seen)


async def _result(ctx: StageContext, call: ReadyCall) -> tuple[ToolOutput, Json]:
    """Return the chunk that ends a call, and what the model sees if that is something else."""
    call_id, tool, _ = call
    facts = {
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.type": "function",
    }
    try:
        with span("execute_tool", tool.name, facts):
            output = await _output(Context(ctx.run, ctx.source.child(call_id), call_id), call)
            seen = tool.to_model(output) if tool.to_model else UNSET
            output, seen = await save_large_files(ctx, [output, seen])
            try:
                return _encode(call_id, output, seen)
            except (ChunkError, JSONError):
                # Binary data has no JSON form. Looking for it only now spares every other result.
                return _encode(call_id, bytes_as_files(output), bytes_as_files(seen))
    except (Exception, SystemExit, BaseExceptionGroup, anyio.get_cancelled_exc_class()) as error:
        if is_cancelled() or isinstance(first_cause(error), Paused):
            raise
        text = explain_failure(error, tool.name)
        return ToolOutputError(call_id, text, provider_executed=True), UNSET


def _encode(call_id: str, output: Json, seen: Json) -> tuple[ToolOutput, Json]:
    # An approved call has had no `provider_executed` so far. With it, a client that replays the
    # message does not run the tool in onToolCall.
    chunk = ToolOutputAvailable(call_id, output, provider_executed=True).frozen()
    return chunk, seen if seen is UNSET else codec.plain(seen)


async def _output(ctx: Context, call: ReadyCall) -> Json:
    _, tool, arguments = call
    if tool.execute is None:
        raise ToolError("This tool runs in the client.")
    with ctx.working():
        with anyio.move_on_after(tool.timeout):
            return await tool.execute(ctx, arguments)
        raise ToolError(f"The tool gave no result within its timeout of {tool.timeout:g} s.")
