"""Runs a graph, and passes the events of its stream on."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

import anyio

from ....core.agents.stage_context import StageContext
from ....core.protocol.codec import JsonObject
from ....core.protocol.json_shapes import as_list
from .interrupts import Namespace, Raised
from .refitting import Refitter
from .stream import GraphStream

Ending = tuple[Mapping[str, Any], list[Raised] | None]
"""A graph's last state, and its interrupts if it did not reach its end."""

_STREAMING = {
    "stream_mode": ["messages", "tools", "custom", "values", "updates"],
    "subgraphs": True,
    "durability": "exit",
}
_CANCEL_TIMEOUT = 5


class Outdated(Exception):
    """Ends a run that was stopped before a model call, to be given a new prompt."""


async def run_graph(
    ctx: StageContext,
    graph: Any,
    start: object,
    options: JsonObject,
    stream: GraphStream,
    refitter: Refitter,
) -> Ending:
    """Run the graph until it ends or is interrupted, or raise `Outdated`.

    It gets a task of its own, which is cancelled once. anyio would cancel every wait, and so cut
    the nodes' clean-up short.
    """
    is_outdated = False

    async def before_model() -> None:
        nonlocal is_outdated
        if await refitter.is_due() and not is_outdated:
            # A node or middleware could catch an exception, and answer with its text.
            is_outdated = task.cancel()
        if is_outdated:
            await anyio.sleep_forever()

    async def follow() -> Ending:
        stream.gate.open(before_model, refitter.prompt.has_window)
        try:
            return await _follow(ctx, graph, start, options, stream)
        except asyncio.CancelledError:
            if is_outdated:
                raise Outdated from None
            raise

    task = asyncio.create_task(follow())
    try:
        return await asyncio.shield(task)
    finally:
        stream.gate.close()
        if task.cancel():
            with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True):
                await asyncio.wait([task])


async def _follow(
    ctx: StageContext, graph: Any, start: object, options: JsonObject, stream: GraphStream
) -> Ending:
    states: dict[Namespace, Mapping[str, Any]] = {(): {}}
    raised: dict[str, Raised] = {}
    interrupts: dict[str, Raised] | None = None
    async with aclosing(graph.astream(start, **options | _STREAMING)) as events:
        async for namespace, mode, data in events:
            if ctx.stopped:
                # What is read from here on would count as shown, and Continue would not show it.
                raise asyncio.CancelledError
            if mode == "messages":
                await stream.on_message(namespace, *data)
            elif mode == "tools":
                stream.on_tool(namespace, data)
            elif mode == "custom":
                stream.on_custom(data)
            elif data.__class__ is not dict:
                continue
            elif mode == "values":
                states[namespace] = data
                if not namespace:
                    await stream.on_values(_messages_in(data))
            elif "__interrupt__" in data:
                # An interrupt shows first in the graph that raised it, and last in the outermost.
                messages = _messages_in(states.get(namespace, {}))
                for item in data["__interrupt__"]:
                    raised.setdefault(item.id, Raised(item, namespace, messages))
                if not namespace:
                    interrupts = interrupts or {}
                    interrupts.update((item.id, raised[item.id]) for item in data["__interrupt__"])
    # A node that changes a message in place sets off no event.
    await stream.on_values(_messages_in(states[()]))
    return states[()], None if interrupts is None else [*interrupts.values()]


def _messages_in(state: Mapping[str, Any]) -> list[object]:
    return as_list(state.get("messages"))
