"""A LangGraph graph as a stage.

Each run has a checkpointer of its own, so the graph knows only what the stored chat tells it. What
must outlive the run is remembered beside the message:

- `pause`: the checkpoints and the open questions, until they are answered;
- `state`: the values other than `messages`, if the graph was compiled to keep them between turns;
- `aside`: the sources whose parts the graph never put in its `messages`.

A run that is stopped, fails or runs out of steps keeps its checkpoints too, so that Continue
repeats no finished node. The stage is not durable: a node may do anything, and one that a crash cut
off would run again.
"""

# pyright: reportMissingTypeStubs=false

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import attrs
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import merge_configs
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.types import Command

from ....core.agents.front_end_plans import cannot_call
from ....core.agents.prompting.conversation import as_prompt
from ....core.agents.stage import AgentResult, Stage
from ....core.agents.stage_context import StageContext
from ....core.engine.notices import CUT_SHORT, CUT_SHORT_BY
from ....core.engine.tasks import first_cause
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import ModelError, UsageError
from ....core.protocol.messages import Message, TextPart, ToolPart, new_id
from ....core.protocol.usage import Usage
from ...models.sdk_errors import is_from_sdk
from ..calls import Calls, calls_made
from ..options import PerRun, options_for
from ..prompts import HostedPrompt
from .callbacks import RunListener
from .history import as_kept, to_langchain
from .interrupts import (
    Declined,
    Question,
    ask,
    ask_for_value,
    bare_approval,
    read_answers,
    wanted_a_value,
)
from .masking import ErrorMask
from .private import recursion_limit
from .redaction import Redaction, redactors_of
from .refitting import Refitter, replacing_messages
from .repeats import RepeatGuard
from .running import Outdated, run_graph
from .saver import RunSaver
from .shown import ShownMessages, digest_of, no_entries
from .stream import GraphStream
from .usage import UsageListener


@attrs.define
class _Pass:
    """What the attempts of one `perform` share. Each after the first has a new prompt."""

    prompt: HostedPrompt
    saved: JsonObject
    """The pause or snapshot that the next attempt resumes from, if any."""
    continued: set[str]
    """The ids of the calls from before Continue."""
    is_retry: bool
    steps_left: int | None = None
    """What earlier attempts have left of the recursion limit. LangGraph would count from zero."""


class GraphStage(Stage[str]):
    """Runs a compiled graph. `from_langgraph` explains the arguments."""

    def __init__(
        self,
        graph: Any,
        state: PerRun | None,
        options: PerRun | None,
        resume: Callable[[ToolPart], object] | None,
        context_window: int | None,
        name: str | None,
    ) -> None:
        if not issubclass(graph.__class__, Pregel):
            kind = type(graph).__name__
            raise UsageError(f"Expected a compiled graph, got {kind}. Pass builder.compile().")
        if "messages" not in graph.channels and state is None:
            raise UsageError(
                "The graph's state has no `messages` key, so it would not see the chat. "
                "Add one, or give its input with state=."
            )
        super().__init__(name or graph.name)
        self._graph = graph
        self._redactors = redactors_of(graph)
        self._state = state
        self._options = options
        self._resume = resume
        self._context_window = context_window
        self._persistent = {
            key
            for key in (graph.stream_channels_list if graph.checkpointer else ())
            if key != "messages"
            and not isinstance(graph.channels[key], EphemeralValue | UntrackedValue)
        }

    async def perform(self, ctx: StageContext, messages: list[Message]) -> AgentResult[str] | None:
        if ctx.front_end.requires_call:
            raise cannot_call()  # A graph is offered none of the front end's tools.
        if pause := _record(ctx, ctx.message).get("pause"):
            # These checkpoints are used once, however this run ends.
            ctx.remember({})
        saved: JsonObject = pause or ctx.take_snapshot() or {}

        conversation = _conversation(ctx, messages)
        prompt = HostedPrompt(ctx, f"graph:{self.name}", conversation, self._context_window)
        continued = set[str]() if pause else {call.tool_call_id for call in calls_made(ctx)}
        current = _Pass(prompt, saved, continued, saved.get("needs_prompt", False))
        while True:
            try:
                return await self._attempt(ctx, current)
            except Outdated:
                # A graph that has shown nothing starts again, as its state may quote the chat.
                snapshot, current.is_retry = ctx.take_snapshot(), True
                current.saved = snapshot if snapshot and ctx.has_written() else {}

    async def _attempt(self, ctx: StageContext, current: _Pass) -> AgentResult[str] | None:
        prompt, saved, is_retry = current.prompt, current.saved, current.is_retry
        saver = RunSaver(getattr(self._graph.checkpointer, "serde", None))
        calls, usage = Calls(ctx, saved), Usage.from_wire(saved.get("usage"))
        built = await prompt.build(with_own_steps=is_retry or not saved)
        if instructions := ctx.front_end.instructions:
            built = [Message("front-end", "system", [TextPart(instructions)]), *built]
        # A retry's messages get new ids, so that they differ from those that they replace.
        history = to_langchain(built, f":{new_id()[:8]}" if is_retry else "")
        approved = None if self._resume else bare_approval(calls, saved.get("questions", ()))
        if saved:
            saver.restore(saved["checkpoints"], ctx.chat_id)
            shown = ShownMessages(ctx, saved["ledger"])
            try:
                answers = read_answers(calls, saved.get("questions", ()), self._resume)
            except Declined:
                calls.close("The user declined to go on, so this call has no result.")
                return AgentResult(shown.answer, shown.answer, usage)
            start: object = Command(resume=answers) if answers else None
            if is_retry:
                shown.take_as_given(history)
                calls.has_new_files = False
                saver.drop_old_messages()
                start = replacing_messages(self._graph, history)
        else:
            shown = ShownMessages(ctx, no_entries(history))
            if self._persistent and (earlier := _last_state(ctx)):
                saver.start_from(ctx.chat_id, self._persistent_in(saver.unpack(earlier)))
            start = {"messages": history, **await options_for(ctx, self._state)}

        def progress() -> JsonObject:
            total = usage + meter.total
            record = {"checkpoints": saver.dump(), "ledger": shown.entries(), "usage": total}
            return record | {"from_chat": sorted(stream.from_chat)}

        listener, meter = RunListener(calls.schemas), UsageListener(ctx)
        mask = ErrorMask(listener.model_errors, prompt.explain)
        stream = GraphStream(ctx, listener, mask, Redaction(self._redactors), calls, shown)
        open_ids: dict[str, str] = saved.get("open", {})
        stream.closed_early.update(open_ids)
        stream.from_chat.update(saved.get("from_chat", ()), map(digest_of, history))
        callbacks: list[BaseCallbackHandler] = [meter, listener, stream.gate.starts, stream.results]
        if "questions" not in saved and (made := calls_made(ctx)):
            callbacks.append(RepeatGuard(made, open_ids, current.continued))
        options = await options_for(ctx, self._options)
        options["config"] = merge_configs(
            options.get("config"),
            {"callbacks": callbacks, "configurable": {"thread_id": ctx.chat_id}},
        )
        graph = self._graph.copy({"checkpointer": saver})
        if current.steps_left:
            options["config"]["recursion_limit"] = current.steps_left
        can_resume = not _has_breakpoints(graph, options)
        refitter = Refitter(ctx, prompt, stream, listener, "messages" in graph.channels, can_resume)
        given, first_step, open_calls = saver.count, saver.step, dict(calls.pending)
        try:
            values, interrupts = await run_graph(ctx, graph, start, options, stream, refitter)
        except BaseException as error:
            meter.close(were_sent=not isinstance(error, Outdated))
            stream.forget_unfinished()
            cause = first_cause(error)
            has_advanced = saver.count > given or calls.pending != open_calls
            if approved and wanted_a_value(cause) and not has_advanced:
                # The graph goes back to its pause, so only the interrupted node runs again.
                question = ask_for_value(calls, saved["questions"][0], approved)
                return _pause(ctx, stream, saved | {"usage": usage + meter.total}, [question])
            # If the state cannot be stored, Continue starts the graph again from the chat.
            has_snapshot = False
            with suppress(UsageError):
                if (saved or saver.count > given) and can_resume:
                    left_open = {"open": open_ids | calls.pending}
                    ctx.keep_snapshot(
                        progress() | left_open | {"has_new_files": calls.has_new_files}
                    )
                    has_snapshot = True
            if isinstance(cause, ModelError) and (cut := CUT_SHORT_BY.get(listener.finish_reason)):
                ctx.add_notice(cut, CUT_SHORT[cut])
            if cause in listener.model_errors or is_from_sdk(cause):
                may_retry = refitter.is_possible() and (has_snapshot or not ctx.has_written())
                prompt.overhead = listener.overhead()
                await prompt.recover(cause, may_retry=may_retry)
            elif not isinstance(cause, Outdated | GraphRecursionError):
                raise
            left = recursion_limit(graph.config, options["config"])
            if ctx.has_written():
                left -= saver.step - first_step
                if listener.subgraph_steps_left is not None:
                    left = min(left, listener.subgraph_steps_left)
                current.steps_left = left
            if left > 0 and not isinstance(cause, GraphRecursionError):
                raise Outdated from None
            calls.interrupt()
            is_subgraph = listener.subgraph_steps_left is not None
            if is_subgraph and has_snapshot and refitter.is_possible():
                # On Continue a subgraph starts again, and knows its steps only from a new prompt.
                ctx.keep_snapshot(ctx.take_snapshot() | {"needs_prompt": True})
            stream.close()
            ctx.set_finish_reason("tool-calls")
            ctx.cut_short = "max-steps"
            ctx.remember({"aside": shown.aside()})
            return AgentResult(shown.answer, shown.answer, usage + meter.total)

        if listener.asked and (prompt.has_window or listener.last_error):
            prompt.overhead = listener.overhead()
        if listener.last_error:
            # The graph has caught the error and ended, as LangChain's retry middleware does.
            await prompt.learn_from(listener.last_error)
        else:
            await prompt.confirm(listener.asked)
        meter.close()
        if interrupts is not None:
            return _pause(ctx, stream, progress(), ask(calls, interrupts))
        calls.close()
        stream.close()
        reason = listener.finish_reason
        ctx.set_finish_reason("stop" if reason == "tool-calls" else reason)
        is_empty = listener.is_empty and all(step.tool_calls for step in ctx.own_steps()[-1:])
        if listener.asked and not ctx.cut_short and (is_empty or not ctx.has_written()):
            ctx.cut_short = "empty-answer"
        record: JsonObject = {"aside": shown.aside()}
        if self._persistent and (state := saver.pack(self._persistent_in(values))) != _last_state(
            ctx
        ):
            record["state"] = state
        ctx.remember(record)
        return AgentResult(shown.answer, shown.answer, usage + meter.total)

    def _persistent_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in self._persistent}


def _pause(
    ctx: StageContext, stream: GraphStream, progress: JsonObject, questions: list[Question]
) -> None:
    """End the run with these questions open, and remember what it goes on from."""
    stream.calls.hold_other_calls()
    stream.close()
    ctx.set_finish_reason("tool-calls")
    ctx.remember({"pause": progress | {"questions": questions} | stream.calls.record()})


def _has_breakpoints(graph: Any, options: JsonObject) -> bool:
    """Return whether a graph has static breakpoints, which a resume would pass unasked."""
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
    return bool(options.get("interrupt_before") or options.get("interrupt_after")) or any(
        each.interrupt_before_nodes or each.interrupt_after_nodes for each in graphs
    )


def _record(ctx: StageContext, message: Message) -> JsonObject:
    """Return what this stage remembered beside a message."""
    return ctx.recall_from(message) or {}


def _last_state(ctx: StageContext) -> Json:
    states = (_record(ctx, message).get("state") for message in reversed(ctx.messages))
    return next(filter(None, states), None)


def _conversation(ctx: StageContext, messages: list[Message]) -> list[Message]:
    """Return the stage's conversation, with earlier turns as this graph kept them."""
    kept = as_prompt(as_kept(m, _record(ctx, m).get("aside", ())) for m in ctx.messages)
    earlier = {message.id for message in ctx.messages}
    return kept + [message for message in messages if message.id not in earlier]
