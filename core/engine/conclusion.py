"""Takes a run from its stop to its last chunk. Nothing that fails on the way can prevent that."""

import anyio
from attrs import evolve

from ..protocol import notes
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.codec import JsonObject
from ..protocol.errors import kind_of
from ..protocol.messages import Message
from ..protocol.reducer import merge_metadata
from ..protocol.usage import Usage
from .context import RunState
from .draft import Draft
from .endings import RUN_INTERRUPTED, Outcome, closing_chunks, ending_for
from .hooks import HookCaller, RunResult
from .log import logger, report
from .recorder import Recorder, Superseded
from .recovery import can_continue, seal
from .shared import followed_by


class Conclusion:
    """Closes what is open, saves the message, calls the hooks and writes the ending."""

    def __init__(
        self,
        draft: Draft,
        state: RunState,
        hooks: HookCaller,
        outcome: Outcome,
        error: BaseException | None,
    ) -> None:
        self.outcome: Outcome = outcome
        self.result: RunResult | None = None
        self._error = error
        self._error_text: str | None = None
        self._draft = draft
        self._turn = state.turn
        self._meter = state.meter
        self._grace = state.limits.stop_grace
        self._hooks = hooks

    async def carry_out(self) -> None:
        """End the run. The caller shields this, so a cancellation here is a hook's own failure."""
        draft, turn = self._draft, self._turn
        await self._hooks.until_steps_told()
        if notes.subjects(draft.notes, notes.unshown):
            # Closing will show these results, and the stop has cancelled the wait for their commit.
            with anyio.move_on_after(self._grace):
                await draft.recorder.commit()
        try:
            facts = await self._close()
            if describe := draft.listener.describe:
                extra = MessageMetadata(describe(ending_for(facts)) or {}).frozen()
                facts = merge_metadata(extra.message_metadata, facts)
        except BaseException as error:
            facts = await self._fail(error)
        # Work that ignores the stop must not add notes behind the final message.
        recorder, draft.recorder = draft.recorder, Recorder()
        try:
            message, last = self._end_with(facts)
            await recorder.save(message, last)
        except Superseded:
            return
        except BaseException as error:
            message, last = self._end_with(await self._fail(error))
        earlier = Usage.from_wire(draft.notes.get(notes.PASS, {}).get("earlierUsage"))
        self.result = RunResult(
            outcome=self.outcome,
            message=message,
            messages=followed_by(turn.messages, message),
            error=self._error,
            is_continuation=turn.is_continuation,
            chat_id=turn.chat_id,
            user=turn.user,
            usage=draft.usage - earlier + self._meter.estimated,
        )
        await self._hooks.call("on_finish", self.result)
        for chunk in last:
            draft.emit(chunk)

    def _end_with(self, facts: JsonObject) -> tuple[Message, list[Chunk]]:
        """Return the final message, and the chunks that bring the draft to it."""
        message = self._draft.reducer.message
        kept = {key: value for key, value in message.notes.items() if key != notes.FACTS}
        message = evolve(message, metadata=merge_metadata(message.metadata, facts), notes=kept)
        last: list[Chunk] = [MessageMetadata(facts).frozen(), ending_for(facts).frozen()]
        return message if can_continue(message) else seal(message), last

    async def _fail(self, error: BaseException) -> JsonObject:
        if self.outcome == "failed":
            report("ending the run failed", error)
        else:
            self.outcome, self._error = "failed", error
        return await self._close()

    async def _close(self) -> JsonObject:
        """Close what is open, report a failure once, and return the metadata of the ending."""
        draft, outcome = self._draft, self.outcome
        if outcome == "completed" and self._turn.continues:
            self._warn_of_dropped_approvals()
        for chunk in closing_chunks(draft.reducer, paused=outcome == "paused"):
            draft.emit(chunk)
        facts = draft.facts | {"outcome": outcome}
        reason = facts.pop("finishReason", "stop")
        if outcome == "interrupted":
            return facts | {"errorText": RUN_INTERRUPTED}
        if outcome == "failed":
            failure = {"errorText": await self._explain(), "errorCode": kind_of(self._error)}
            return facts | failure | {"finishReason": "error"}
        reasons = {"stopped": "other", "paused": "tool-calls"}
        return facts | {"finishReason": reasons.get(outcome, reason)}

    async def _explain(self) -> str:
        if self._error_text is None:
            error = self._error if self._error is not None else RuntimeError("no cause was given")
            text = report("run failed", error)
            custom = await self._hooks.call("on_error", error)
            self._error_text = custom if isinstance(custom, str) else text
        return self._error_text

    def _warn_of_dropped_approvals(self) -> None:
        for call in self._draft.reducer.message.tool_calls:
            if call.state == "approval-responded" and call.approval and call.approval.approved:
                logger().warning(
                    "an approved call did not run: the handler did not reach its agent again",
                    tool=call.tool_name,
                )
