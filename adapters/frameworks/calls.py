"""Shows the tool calls that another framework runs, and puts its questions to the client."""

from collections.abc import Mapping

from ...core.agents.arguments import read_arguments
from ...core.agents.output import StreamedCall
from ...core.agents.stage_context import StageContext
from ...core.agents.tool_files import show_files
from ...core.engine.endings import CALL_IN_FLIGHT, CALL_INTERRUPTED, ON_HOLD
from ...core.engine.log import report
from ...core.protocol import codec, notes
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import ChunkError, JSONError
from ...core.protocol.file_parts import held_files, may_hold_files
from ...core.protocol.messages import ToolPart, new_id
from ...core.protocol.records import UNSET
from ...core.protocol.tool_chunks import (
    ToolApprovalRequest,
    ToolInputAvailable,
    ToolInputError,
    ToolInputStart,
    ToolOutput,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)

NO_RESULT = "This call was given no result."


class Calls:
    """The calls that have no result yet, by the framework's own ids.

    A call's input stays open until the framework runs it or asks about it, because only then is it
    known whether the client should be kept from running it. An id that is not open is ignored.
    `start` commits a call before its tool runs, and `finish` and `fail` its result before it shows.
    """

    def __init__(self, ctx: StageContext, record: Mapping[str, Json]) -> None:
        self.pending: dict[str, str] = dict(record.get("pending", {}))
        """Maps the framework's id of each open call to its id in the message."""
        self.has_new_files: bool = record.get("has_new_files", False)
        """Whether a result has held a file since the framework was last given a prompt."""
        self.schemas: dict[str, JsonObject] = {}
        """The input schema of each tool that a model was offered, by its name."""
        self._ctx = ctx
        self._streaming: dict[str, tuple[StageContext, StreamedCall]] = {}

    def record(self) -> dict[str, Json]:
        """Return what a stage keeps across a pause, to make the calls anew from it."""
        return {"pending": self.pending, "has_new_files": self.has_new_files}

    def adopt(self, key: str, call: StreamedCall, writer: StageContext) -> None:
        """Take over a call that a `StepWriter` has begun on `writer`."""
        if self.pending.get(key) != call.id:
            # Some models use the same id in every step.
            self.give_up(key, NO_RESULT)
        self.pending[key] = call.id
        self._streaming[key] = writer, call

    def add(self, key: str, name: str, arguments: Json, *, dynamic: bool = False) -> None:
        """Begin a call that no model has streamed, unless it is open already."""
        if key not in self.pending:
            call = StreamedCall(f"call_{new_id()}", name)
            call.buffer.write(codec.dumps(arguments).decode())
            self._ctx.write(ToolInputStart(call.id, name, dynamic=dynamic or None))
            self.adopt(key, call, self._ctx)

    def unstarted(self) -> dict[str, tuple[str, Json]]:
        """Return the name and input of each call that is neither running nor waiting."""
        return {key: (call.name, self._input(call)) for key, (_, call) in self._streaming.items()}

    def part(self, key: str) -> ToolPart:
        """Return an open call as it stands in the message."""
        return self._ctx.call(self.pending[key])

    def name_of(self, key: str) -> str | None:
        """Return the tool of a call that is open."""
        return self.part(key).tool_name if key in self.pending else None

    def find(self, key: str, name: str, arguments: Json) -> str | None:
        """Return the key of the call that a tool is run for. A node may run one without its id."""
        if self.name_of(key) == name:
            return key
        return next((k for k, call in self.unstarted().items() if call == (name, arguments)), None)

    async def start(self, key: str) -> None:
        """Show that the server runs this call, and commit that. Await it before the tool starts."""
        if key in self.pending:
            self._show_running(key)
            self._ctx.keep_step()
            await self._ctx.start_call(self.pending[key])

    def progress(self, key: str, output: Json) -> None:
        """Show a preliminary result."""
        if key in self.pending:
            self._ctx.write(ToolOutputAvailable(self.pending[key], output, preliminary=True))

    async def finish(self, key: str, output: Json, seen: Json = UNSET) -> None:
        """Commit and show a call's result. Later turns show the model `seen`, if that is given."""
        if key not in self.pending:
            return
        try:
            result = ToolOutputAvailable(self.pending[key], output, provider_executed=True).frozen()
        except (ChunkError, JSONError) as error:
            await self.fail(key, report("tool result cannot be shown", error))
            return
        has_files = bool(held_files([result.output if may_hold_files(result.json) else None, seen]))
        self.has_new_files |= has_files
        await self._commit(key, result, seen)
        if has_files and (stored := self._ctx.message.notes.get(notes.seen(result.tool_call_id))):
            # The user can also download a file that is only in what the model sees.
            show_files(self._ctx, ToolOutputAvailable(result.tool_call_id, stored).frozen())

    async def fail(self, key: str, text: str) -> None:
        """Commit and show a call's failure, with a text that clients may see."""
        if key in self._streaming:
            self.give_up(key, text)
        elif key in self.pending:
            await self._commit(
                key, ToolOutputError(self.pending[key], text, provider_executed=True)
            )

    def confirm(self, key: str, output: Json) -> None:
        """End a call with an output that no tool gave, and so needs no commit."""
        if key in self.pending:
            self._show_running(key)
            call_id = self.pending.pop(key)
            self._ctx.write(ToolOutputAvailable(call_id, output, provider_executed=True))

    def give_up(self, key: str, text: str) -> None:
        """End a call that no tool will give a result, with a text that clients may see."""
        if key in self.pending:
            self._show_error(key, text)
            del self.pending[key]

    def ask(self, key: str, arguments: Json, *, approval: bool) -> None:
        """Have the client decide on a call, or else run it. It is shown these `arguments`."""
        is_shown = self._end_input(key, arguments, provider_executed=None)
        if not is_shown and not self._ctx.offer_to_client(self.pending[key], arguments):
            name = self.part(key).tool_name
            self.give_up(key, ON_HOLD)
            self.add(key, name, arguments)
            self._end_input(key, arguments, provider_executed=None)
        if approval:
            self._ctx.write(ToolApprovalRequest(self.pending[key], new_id()))

    def allow_value(self, key: str) -> None:
        """Let the client answer a call's approval with an output."""
        self._ctx.allow_value(self.pending[key])

    def hold_other_calls(self) -> None:
        """Before a pause, show an error on each call that does not wait for the client.

        While one is open, the client would not send its answers. A result replaces the error.
        """
        for key in self.pending:
            if key in self._streaming or not self.part(key).is_waiting:
                self._show_error(key, ON_HOLD)

    def has_waiting(self) -> bool:
        """Return whether the client still owes an answer to one of the calls."""
        return any(self.part(key).is_waiting for key in self.pending)

    def answer(self, key: str) -> ToolPart:
        """After a pause, return a call with the client's answer. An approved one stays open."""
        call = self.part(key)
        if is_denied(call):
            self._ctx.write(ToolOutputDenied(call.tool_call_id))
            call = self.part(key)
        if call.is_settled:
            del self.pending[key]
            self.has_new_files |= bool(held_files([call.output]))
        return call

    def close(self, text: str = NO_RESULT) -> None:
        """Fail every call that is still open."""
        for key in list(self.pending):
            self.give_up(key, text)

    def interrupt(self) -> None:
        """End the open calls as a stop does, so that Continue may run those that never started."""
        for key, call_id in list(self.pending.items()):
            has_started = self._ctx.was_in_flight(call_id)
            self.give_up(key, CALL_IN_FLIGHT if has_started else CALL_INTERRUPTED)

    async def _commit(self, key: str, result: ToolOutput, seen: Json = UNSET) -> None:
        self._show_running(key)
        del self.pending[key]
        self._ctx.keep_step()
        await self._ctx.finish_call(result, seen)

    def _show_running(self, key: str) -> None:
        self._end_input(key, UNSET, provider_executed=True)

    def _end_input(self, key: str, arguments: Json, *, provider_executed: bool | None) -> bool:
        if key not in self._streaming:
            return False
        writer, call = self._streaming[key]
        writer.write(
            ToolInputAvailable(
                call.id,
                call.name,
                self._input(call) if arguments is UNSET else arguments,
                provider_executed=provider_executed,
                provider_metadata=call.metadata,
            )
        )
        del self._streaming[key]
        return True

    def _input(self, call: StreamedCall) -> Json:
        """Return the input that the tool is given, which the model may have encoded twice."""
        given, schema = _input_of(call), self.schemas.get(call.name)
        return read_arguments(given, schema) if schema else given

    def _show_error(self, key: str, text: str) -> None:
        if key in self._streaming and isinstance(_input_of(self._streaming[key][1]), str):
            writer, call = self._streaming.pop(key)
            marks: Json = {"provider_executed": True, "provider_metadata": call.metadata}
            writer.write(ToolInputError(call.id, call.name, call.input_text, text, **marks))
        else:
            self._show_running(key)
            self._ctx.write(ToolOutputError(self.pending[key], text, provider_executed=True))


def calls_made(ctx: StageContext) -> list[ToolPart]:
    """Return the calls that a stage has made in this answer, as in a `ModelRequest`."""
    return [call for step in ctx.own_steps() for call in step.tool_calls]


def settle_cut_calls(ctx: StageContext) -> None:
    """After a crash, end the stage's calls that were under way. None of them is run again."""
    for call_id in [call.tool_call_id for call in calls_made(ctx)]:
        call = ctx.call(call_id)
        if ctx.show_committed(call_id) or (call.is_settled and call.error_text != ON_HOLD):
            continue
        if ctx.was_in_flight(call_id):
            ctx.write(ToolOutputError(call_id, CALL_IN_FLIGHT, provider_executed=True))
        elif not call.is_settled:
            ctx.write(ToolOutputError(call_id, CALL_INTERRUPTED, provider_executed=True))


def is_denied(call: ToolPart) -> bool:
    """Whether the user refused this call."""
    return call.approval is not None and call.approval.approved is False


def _input_of(call: StreamedCall) -> Json:
    """Return a call's input, or its text if that is not JSON that a client can take."""
    text = call.input_text
    try:
        return (
            ToolInputAvailable(call.id, call.name, codec.loads_exactly(text or "{}")).frozen().input
        )
    except (JSONError, ChunkError):
        return text
