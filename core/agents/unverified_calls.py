"""Keeps a model from taking a result that a client gave for that of one of the server's tools.

Such a call has `UNVERIFIED` before its name. Chat Completions marks every call in a caller's
history. A stored chat knows who made each call, so only those whose name is in doubt are marked.
"""

from collections.abc import Callable, Collection, Sequence

import attrs

from ..engine.memo import Memo
from ..protocol.messages import Message, ToolPart
from .tools import Tool

UNVERIFIED = "client--"


async def mark_name_clashes(
    messages: Sequence[Message], own: Sequence[Tool], memo: Memo
) -> list[Message]:
    """Mark the calls that a front end answered under the name of a tool that the server runs.

    The name was free at that time: another agent was at work, or the tool was added later.
    """
    names = frozenset(tool.name for tool in own if tool.execute)

    def name_of(call: ToolPart) -> str:
        is_front_ends = call.dynamic and not call.provider_executed and call.approval is None
        has_clash = is_front_ends and call.tool_name in names
        return UNVERIFIED + call.tool_name if has_clash else call.tool_name

    return await memo.convert(
        (mark_name_clashes, names), messages, lambda m: [_renamed(m, name_of)]
    )


async def unmark(
    messages: Sequence[Message], offered: Collection[str], memo: Memo
) -> list[Message]:
    """Take the mark off the calls of the front end's tools that the model is `offered`."""

    def name_of(call: ToolPart) -> str:
        return name_for_model(call.tool_name, offered)

    key = unmark, frozenset(offered)
    return await memo.convert(key, messages, lambda m: [_renamed(m, name_of)])


def name_for_model(name: str, offered: Collection[str]) -> str:
    """Return a call's name without its mark, if it is that of an `offered` front-end tool."""
    bare = name.removeprefix(UNVERIFIED)
    return bare if bare in offered else name


def _renamed(message: Message, name_of: Callable[[ToolPart], str]) -> Message:
    if all(name_of(call) == call.tool_name for call in message.tool_calls):
        return message
    parts = [
        attrs.evolve(part, tool_name=name_of(part)) if isinstance(part, ToolPart) else part
        for part in message.parts
    ]
    return attrs.evolve(message, parts=parts)
