"""What a stage may do besides writing: the whole interface between the engine and an adapter."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ..engine.context import Context
from ..engine.endings import last_step_calls
from ..engine.memo import Memo
from ..engine.notices import CUT_SHORT_BY, CutShort
from ..engine.shared import unwrap
from ..protocol import codec, notes
from ..protocol.chunks import FinishReason
from ..protocol.codec import Json
from ..protocol.messages import Message, ToolPart
from ..protocol.raw import freeze
from ..protocol.records import UNSET
from ..protocol.tool_chunks import ToolInputAvailable, ToolOutput
from .prompting.conversation import GO_ON, as_steps, steps_of
from .tool_files import show_files, store_files


class StageContext(Context):
    """The context of one call of a stage, or of a branch of it. Use it on the event loop only.

    To keep the rule for tools, a stage awaits `start_call` before a tool starts, and shows its
    result through `finish_call`.
    """

    cut_short: CutShort | None = None
    """Why the stage ended early. The answer then gets a notice, and Continue calls it again."""

    @property
    def key(self) -> str:
        """Names this context in the message. It is the same on every pass, and in later turns."""
        return self.source.key

    @functools.cached_property
    def history(self) -> tuple[Sequence[Message], Memo]:
        """The chat before this answer, which must not be changed, and the memo of its prompts."""
        return unwrap(self.messages)

    def close(self) -> None:
        """End the parts and the step that this branch has open."""
        self.source.close()

    def set_finish_reason(self, reason: FinishReason) -> None:
        """Say why the latest model call ended."""
        self.cut_short = CUT_SHORT_BY.get(reason)
        self.source.draft.add_facts({"finishReason": reason})

    # What the stage has written and remembered

    def own_steps(self) -> list[Message]:
        """Return what this stage and its branches have said, as in a `ModelRequest`."""
        message = self.message
        own = steps_of(message.parts, message.notes, lambda key: notes.is_under(key, self.key))
        return list(as_steps(message, own))

    def with_own_steps(self, messages: Sequence[Message]) -> list[Message]:
        """Return a conversation from which a model goes on after Continue, repeating no call."""
        own = self.own_steps()
        was_cut = own and not own[-1].tool_calls
        return [*messages, *own, *([Message.user(GO_ON)] if was_cut else [])]

    def has_written(self) -> bool:
        """Whether any part of the message is from this stage or one of its branches."""
        return any(notes.is_under(key, self.key) for key in sources_of(self.message))

    def recall_from(self, message: Message) -> Json:
        """Return what this stage last passed to `remember` in an earlier, finished answer."""
        return message.notes.get(notes.memory(self.key))

    def keep_snapshot(self, value: Json) -> None:
        """Store JSON that outlasts Continue, and is erased when the message has ended for good."""
        self.source.draft.note(notes.snapshot(self.key), codec.plain(value))

    def take_snapshot(self) -> Json:
        """Return what `keep_snapshot` stored, or `None`, and forget it."""
        value = self.source.draft.notes.get(notes.snapshot(self.key))
        self.source.draft.drop_note(notes.snapshot(self.key))
        return value

    def annotate(self, name: str, value: Json, key: str | None = None) -> None:
        """Store JSON for later turns, about this context or the branch with this `key`."""
        self.source.draft.note(notes.memory(f"{key or self.key}/{name}"), codec.plain(value))

    # Steps

    async def next_step(self) -> None:
        """Wait here for good if the run is being steered or handed over. Call it between steps."""
        await self.run.boundaries.cross()

    def finishing_step(self) -> AbstractContextManager[None]:
        """Make steering wait for this block: a model call and its tools."""
        return self.run.boundaries.step.hold()

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Make a hand-over wait for this block: a model call, or one tool."""
        return self.run.boundaries.work.hold()

    def keep_step(self) -> None:
        """Record that the step's model call is whole and its calls are shown.

        Until then, or until its `FinishStep`, a crash drops the step.
        """
        self.source.keep_step()
        self.source.draft.count_progress()

    # Tool calls, by their ids in the message

    def call(self, call_id: str) -> ToolPart:
        """Return a call as it now stands, with the client's answer if there is one."""
        if (call := self.source.draft.reducer.call(call_id)) is None:
            raise KeyError(call_id)
        return call

    def is_free(self, call_id: str) -> bool:
        """Whether a new call may have this id."""
        return self.source.draft.is_free(call_id)

    def offer_to_client(self, call_id: str, arguments: Json) -> bool:
        """Turn a call that was shown as the server's into one that waits for the client.

        Return `False` if it is not in the last step, where alone clients look for its input.
        """
        if (call := self.call(call_id)) not in last_step_calls(self.message):
            return False
        if not self.stopped:
            dynamic = call.dynamic or None
            chunk = ToolInputAvailable(
                call_id, call.tool_name, arguments, provider_executed=False, dynamic=dynamic
            )
            self.source.draft.write(chunk.frozen())
        return True

    def allow_editing(self, call_id: str) -> None:
        """Let the approver change a call's input. Read it back from `call` and validate it."""
        self.source.draft.allow_editing(call_id)

    def allow_value(self, call_id: str) -> None:
        """Let a client answer a call's approval with an output. Read it back from `call`."""
        self.source.draft.note(notes.takes_value(call_id), True)

    def set_seen(self, call_id: str, seen: Json) -> None:
        """Have later prompts show this in place of the call's output."""
        self.source.draft.note(notes.seen(call_id), codec.plain(seen))

    async def start_call(self, call_id: str) -> None:
        """Commit that a call's tool starts. Calls that start together share the commit."""
        draft = self.source.draft
        draft.note(notes.started(call_id), True)
        draft.drop_note(notes.on_hold(call_id))
        await draft.commit()
        await self.raise_if_stopped("The call")

    async def finish_call(self, result: ToolOutput, seen: Json = UNSET) -> None:
        """Commit a call's result, and then show it. Raises `ChunkError` if it cannot be shown."""
        draft, result = self.source.draft, result.frozen()
        if not self.stopped:
            result, seen = await store_files(self, result, seen)
        if self.stopped:
            return
        draft.check_room(result)
        if seen is not UNSET:
            self.set_seen(result.tool_call_id, seen)
        draft.note(notes.unshown(result.tool_call_id), result.to_wire())
        draft.count_progress()
        await draft.commit()
        self.show_committed(result.tool_call_id, result)

    def show_committed(self, call_id: str, result: ToolOutput | None = None) -> bool:
        """Show a result that a crash kept from being shown. Return whether there was one."""
        draft = self.source.draft
        if self.stopped or notes.unshown(call_id) not in draft.notes:
            return False
        self.write(shown := result or freeze(draft.notes[notes.unshown(call_id)]))
        show_files(self, shown)
        for kind in (notes.started, notes.on_hold, notes.unshown):
            draft.drop_note(kind(call_id))
        return True

    def was_in_flight(self, call_id: str) -> bool:
        """Whether a call's tool had started when an earlier run was cut off."""
        noted = self.source.draft.notes
        return notes.started(call_id) in noted and notes.on_hold(call_id) not in noted


def sources_of(message: Message) -> list[str]:
    """Return, for each part, the `key` of the context that wrote it."""
    return [notes.origin_of(message.notes, index)[0] for index in range(len(message.parts))]


def annotation(message: Message, key: str, name: str) -> Json:
    """Return what `StageContext.annotate` stored about the context with this key, or `None`."""
    return message.notes.get(notes.memory(f"{key}/{name}"))
