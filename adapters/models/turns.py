"""Puts a chat in order for servers that want the user and the assistant to take turns."""

import re
from collections.abc import Iterable

import attrs

from ...core.protocol.messages import Message, TextPart

BAD_ORDER = re.compile(r"must alternate|successive user|unexpected role .+ after role", re.I)
"""What such a server says of any other order."""

# Mistral refuses an empty assistant message too.
_NO_ANSWER = "[Interrupted]"


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Join neighbours of one role, and put an answer between a tool's result and a user's turn.

    A failed turn leaves the first shape, and a stop or an ignored approval the second.
    """
    turns: list[Message] = []
    for message in messages:
        last = turns[-1] if turns else None
        if last and last.tool_calls:
            if message.role != "assistant":
                turns.append(Message(last.id, "assistant", [TextPart(_NO_ANSWER)]))
        elif last and last.role == message.role:
            message = attrs.evolve(message, parts=[*turns.pop().parts, *message.parts])
        turns.append(message)
    return turns
