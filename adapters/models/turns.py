"""Puts a chat in order for servers that want the user and the assistant to take turns."""

import re
from collections.abc import Iterable

import attrs

from ...core.protocol.messages import Message, TextPart

BAD_ORDER = re.compile(
    r"must alternate|successive user|unexpected role .+ after role"
    r"|must start with a user|first message must",
    re.I,
)
"""What such a server says of any other order."""

# Mistral refuses an empty assistant message too.
_NO_ANSWER = "[Interrupted]"
_NO_QUESTION = "[The chat begins.]"


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Join neighbours of one role, and put an answer between a tool's result and a user's turn.

    A failed turn leaves the first shape, and a stop or an ignored approval the second. A chat
    that opens with the assistant, as after a posted greeting, gets a user's turn before that.
    """
    turns: list[Message] = []
    for message in messages:
        last = turns[-1] if turns else None
        if message.role == "assistant" and (last is None or last.role == "system"):
            turns.append(Message(message.id, "user", [TextPart(_NO_QUESTION)]))
        elif last and last.tool_calls:
            if message.role != "assistant":
                turns.append(Message(last.id, "assistant", [TextPart(_NO_ANSWER)]))
        elif last and last.role == message.role:
            message = attrs.evolve(message, parts=[*turns.pop().parts, *message.parts])
        turns.append(message)
    return turns
