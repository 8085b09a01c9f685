"""A LangGraph graph as a stage.

Each run has a checkpointer of its own, so the graph knows only what the stored chat tells it. What
must outlive the run is remembered beside the message:

- `pause`: the checkpoints and the open questions, until they are answered;
- `state`: the values other than `messages`, if the graph was compiled to keep them between turns;
- `aside`: the sources whose parts the graph never put in its `messages`.
"""

# pyright: reportMissingTypeStubs=false

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar

import anyio
from langchain_core.runnables.config import merge_configs
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.pregel import Pregel
from langgraph.types import Command

from ....core.agents.prompt import as_prompt
from ....core.agents.stage import AgentResult, Stage
from ....core.agents.stage_context import StageContext
from ....core.engine.usage import Usage
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import UsageError
from ....core.protocol.messages import Message, ToolPart
from ...models.attachments import Attachments
from ..calls import Calls
from ..options import PerRun, options_for
from ..refusals import handling_refusals
from .callbacks import Watcher
from .history import as_kept, to_langchain
from .interrupts import Declined, Namespace, Raised, ask, read_answers
from .ledger import Ledger, no_entries
from .saver import RunSaver
from .stream import GraphStream

T = TypeVar("T")

_STREAMING = {
    "stream_mode": ["messages", "tools", "custom", "values", "updates"],
    "subgraphs": True,
    "durability": "exit",
}
_CANCEL_TIMEOUT = 5


class GraphStage(Stage[str]):
    """Runs a compiled graph. `from_langgraph` explains the arguments."""

    def __init__(
        self,
        graph: Any,
        state: PerRun | None,
        options: PerRun | None,
        resume: Callable[[ToolPart], object] | None,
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
        self._state = state
        self._options = options
        self._resume = resume
        self._lasting = {
            key
            for key in (graph.stream_channels_list if graph.checkpointer else ())
            if key != "messages"
            and not isinstance(graph.channels[key], EphemeralValue | UntrackedValue)
        }

    async def perform(self, ctx: StageContext, messages: list[Message]) -> AgentResult[str] | None:
        return await handling_refusals(ctx, messages, partial(self._attempt, ctx, messages))

    async def _attempt(
        self, ctx: StageContext, messages: list[Message], files: Attachments
    ) -> AgentResult[str] | None:
        saver = RunSaver(getattr(self._graph.checkpointer, "serde", None))
        watcher = Watcher()
        if pause := _record(ctx, ctx.message).get("pause"):
            # However this run ends, those checkpoints are spent.
            ctx.remember({})
            saver.restore(pause["checkpoints"])
            calls, ledger = Calls(ctx, pause["pending"]), Ledger(ctx, pause["ledger"])
            try:
                answers = read_answers(calls, pause["questions"], self._resume)
            except Declined:
                calls.close("The user declined to go on, so this call has no result.")
                return AgentResult(ledger.answer, ledger.answer, Usage.from_wire(pause["usage"]))
            start: object = Command(resume=answers) if answers else None
        else:
            history = to_langchain(ctx.with_own_steps(_conversation(ctx, messages)), files)
            calls, ledger = Calls(ctx, {}), Ledger(ctx, no_entries(history))
            if self._lasting and (earlier := _last_state(ctx)):
                saver.start_from(ctx.chat_id, self._lasting_in(saver.unpack(earlier)))
            start = {"messages": history, **await options_for(ctx, self._state)}

        options = await options_for(ctx, self._options)
        options["config"] = merge_configs(
            options.get("config"),
            {"callbacks": [watcher], "configurable": {"thread_id": ctx.chat_id}},
        )
        graph = self._graph.copy({"checkpointer": saver})
        stream = GraphStream(ctx, watcher, calls, ledger)
        try:
            values, interrupts = await _in_own_task(_follow(graph, start, options, stream))
            if interrupts is not None:
                checkpoints, questions = saver.dump(), ask(calls, interrupts)
                calls.hold_the_rest()
            else:
                checkpoints, questions = None, None
                calls.close()
            stream.close()
        finally:
            ctx.add_usage(watcher.usage, watcher.model)

        usage = watcher.usage + Usage.from_wire(pause and pause["usage"])
        if questions:
            ctx.set_finish_reason("tool-calls")
            pause = {"checkpoints": checkpoints, "questions": questions, "usage": usage}
            ctx.remember({"pause": {**pause, "pending": calls.pending, "ledger": ledger.entries()}})
            return None
        ctx.set_finish_reason("length" if watcher.was_cut else "stop")
        record: JsonObject = {"aside": ledger.aside()}
        if self._lasting and (state := saver.pack(self._lasting_in(values))) != _last_state(ctx):
            record["state"] = state
        ctx.remember(record)
        return AgentResult(ledger.answer, ledger.answer, usage)

    def _lasting_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in self._lasting}


async def _follow(
    graph: Any, start: object, options: JsonObject, stream: GraphStream
) -> tuple[Mapping[str, Any], list[Raised] | None]:
    """Run the graph. Give its last state, and its interrupts if it did not reach its end."""
    states: dict[Namespace, Mapping[str, Any]] = {(): {}}
    raised: dict[str, Raised] = {}
    interrupts: dict[str, Raised] | None = None
    async with aclosing(graph.astream(start, **options | _STREAMING)) as events:
        async for namespace, mode, data in events:
            if mode == "messages":
                stream.on_message(namespace, *data)
            elif mode == "tools":
                stream.on_tool(namespace, data)
            elif mode == "custom":
                stream.on_custom(data)
            elif data.__class__ is not dict:
                continue
            elif mode == "values":
                states[namespace] = data
                if not namespace:
                    stream.on_values(_messages_in(data))
            elif "__interrupt__" in data:
                # An interrupt shows first in the graph that raised it, and last in the outermost.
                messages = _messages_in(states.get(namespace, {}))
                for item in data["__interrupt__"]:
                    raised.setdefault(item.id, Raised(item, namespace, messages))
                if not namespace:
                    interrupts = interrupts or {}
                    interrupts.update((item.id, raised[item.id]) for item in data["__interrupt__"])
    # A node that changes a message in place sets off no event.
    stream.on_values(_messages_in(states[()]))
    return states[()], None if interrupts is None else [*interrupts.values()]


def _messages_in(state: Mapping[str, Any]) -> list[object]:
    messages: Any = state.get("messages")
    return messages if messages.__class__ is list else []


async def _in_own_task(work: Coroutine[Any, Any, T]) -> T:
    """Cancel once, as asyncio does. anyio cancels every wait, which would cut nodes' clean-up."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True):
                await asyncio.wait([task])


def _record(ctx: StageContext, message: Message) -> JsonObject:
    """Give what this stage remembered beside a message."""
    return ctx.recall_from(message) or {}


def _last_state(ctx: StageContext) -> Json:
    states = (_record(ctx, message).get("state") for message in reversed(ctx.messages))
    return next(filter(None, states), None)


def _conversation(ctx: StageContext, messages: list[Message]) -> list[Message]:
    """Give the stage's conversation, with earlier turns as this graph kept them."""
    kept = as_prompt(as_kept(m, _record(ctx, m).get("aside", ())) for m in ctx.messages)
    earlier = {message.id for message in ctx.messages}
    return kept + [message for message in messages if message.id not in earlier]
