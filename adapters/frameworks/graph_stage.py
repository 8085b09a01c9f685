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
from typing import Any, TypeVar

import anyio
from langchain_core.runnables.config import merge_configs
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from ...core.agents.prompt import as_prompt, as_steps, steps_of
from ...core.agents.stage import AgentResult, Stage
from ...core.engine.context import Context
from ...core.engine.usage import Usage
from ...core.protocol import notes
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import UsageError
from ...core.protocol.messages import Message, ToolPart
from .graph_callbacks import Watcher
from .graph_history import to_langchain
from .graph_interrupts import Declined, ask, read_answers
from .graph_saver import RunSaver
from .graph_stream import GraphStream, Progress
from .options import PerRun, options_for
from .refusals import explaining_refusals

T = TypeVar("T")
Interrupts = dict[str, Interrupt[Any]]

_MODES = ["messages", "tools", "custom", "values", "updates"]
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

    async def perform(self, ctx: Context, messages: list[Message]) -> AgentResult[str] | None:
        saver = RunSaver(getattr(self._graph.checkpointer, "serde", None))
        watcher = Watcher()
        if pause := _record(ctx, ctx.message).get("pause"):
            # However this run ends, those checkpoints are spent.
            ctx.remember({})
            saver.restore(pause["checkpoints"])
            stream = GraphStream(ctx, watcher, pause["progress"])
            try:
                answers = read_answers(stream.calls, pause["questions"], self._resume)
            except Declined:
                stream.calls.close("The user declined to go on, so this call has no result.")
                text = pause["progress"]["text"]
                return AgentResult(text, text, Usage.from_wire(pause["usage"]))
            start: object = Command(resume=answers) if answers else None
        else:
            history = to_langchain(_without_asides(ctx, messages))
            seen = [message.id for message in history if message.id]
            before = Progress(seen=seen, pending={}, aside={}, placed=[], text="")
            stream = GraphStream(ctx, watcher, before)
            if self._lasting and (earlier := _last_state(ctx)):
                saver.start_from(ctx.chat_id, self._lasting_in(saver.unpack(earlier)))
            start = {"messages": history, **await options_for(ctx, self._state)}

        options = await options_for(ctx, self._options)
        options["config"] = merge_configs(
            options.get("config"),
            {"callbacks": [watcher], "configurable": {"thread_id": ctx.chat_id}},
        )
        graph = self._graph.copy({"checkpointer": saver})
        try:
            with explaining_refusals(ctx, messages):
                values, interrupts = await _in_own_task(_follow(graph, start, options, stream))
            if interrupts is not None:
                checkpoints, questions = saver.dump(), ask(stream.calls, [*interrupts.values()])
                stream.calls.hold_the_rest()
            else:
                checkpoints, questions = None, None
                stream.calls.close()
            stream.close()
        finally:
            ctx.source.draft.add_usage(watcher.usage, watcher.model)

        usage = watcher.usage + Usage.from_wire(pause and pause["usage"])
        progress = stream.progress()
        if questions:
            ctx.source.draft.finish_reason = "tool-calls"
            pause = {"checkpoints": checkpoints, "questions": questions, "progress": progress}
            ctx.remember({"pause": {**pause, "usage": usage}})
            return None
        ctx.source.draft.finish_reason = "length" if watcher.was_cut else "stop"
        record: JsonObject = {"aside": stream.aside()}
        if self._lasting and (state := saver.pack(self._lasting_in(values))) != _last_state(ctx):
            record["state"] = state
        ctx.remember(record)
        return AgentResult(progress["text"], progress["text"], usage)

    def _lasting_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in self._lasting}


async def _follow(
    graph: Any, start: object, options: JsonObject, stream: GraphStream
) -> tuple[Mapping[str, Any], Interrupts | None]:
    """Run the graph. Give its last state, and its interrupts if it did not reach its end."""
    values: Mapping[str, Any] = {}
    interrupts: Interrupts | None = None
    events = graph.astream(start, stream_mode=_MODES, subgraphs=True, durability="exit", **options)
    async with aclosing(events):
        async for namespace, mode, data in events:
            if mode == "messages":
                stream.on_message(*data)
            elif mode == "tools":
                stream.on_tool(data)
            elif mode == "custom":
                stream.on_custom(data)
            elif namespace or data.__class__ is not dict:
                continue
            elif mode == "values":
                values = data
                if (messages := data.get("messages")).__class__ is list:
                    stream.on_values(messages)
            elif "__interrupt__" in data:
                interrupts = interrupts or {}
                interrupts.update((item.id, item) for item in data["__interrupt__"])
    return values, interrupts


async def _in_own_task(work: Coroutine[Any, Any, T]) -> T:
    """Cancel once, as asyncio does. anyio cancels every wait, which would cut nodes' clean-up."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True):
                await asyncio.wait([task])


def _record(ctx: Context, message: Message) -> JsonObject:
    """Give what this stage remembered beside a message."""
    return message.notes.get(notes.memory(ctx.source.key)) or {}


def _last_state(ctx: Context) -> Json:
    states = (_record(ctx, message).get("state") for message in reversed(ctx.messages))
    return next(filter(None, states), None)


def _without_asides(ctx: Context, messages: list[Message]) -> list[Message]:
    """Give the stage's conversation, less what this graph said aside in earlier turns."""
    kept: list[Message] = []
    for message in ctx.messages:
        if aside := set(_record(ctx, message).get("aside", ())):
            steps = steps_of(message.parts, message.notes, lambda key, out=aside: key not in out)
            kept += as_steps(message, steps)
        else:
            kept += as_prompt([message])
    earlier = {message.id for message in ctx.messages}
    return kept + [message for message in messages if message.id not in earlier]
