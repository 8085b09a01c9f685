"""Puts a chat in order for servers that want the user and the assistant to take turns."""

import itertools
from collections.abc import Iterable

import attrs

from ...core.agents.prompting.portable import OPENING
from ...core.protocol.messages import Message, TextPart
from .wordings import Wordings

BAD_ORDER = Wordings(
    r"must alternate|successive user|unexpected role .+ after role",
    r"must start with a user|first message must|function call turn comes immediately",
    r"system messages? (must|can only|should only)",
)
"""What such a server says of any other order."""

# Mistral refuses an empty assistant message too.
_NO_ANSWER = "[Interrupted]"


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Join neighbours of one role, and put an answer between a tool's result and a user's turn.

    A failed turn leaves two user's messages in a row, and a stop or an ignored approval leaves a
    result with no answer. A chat that opens with the assistant, as after a posted greeting, gets a
    user's turn before that. System messages become one, at the start.
    """
    turns: list[list[Message]] = []
    for message in sorted(messages, key=lambda message: message.role != "system"):
        last = turns[-1][-1] if turns else None
        if message.role == "assistant" and (last is None or last.role == "system"):
            turns.append([OPENING])
        elif last and last.tool_calls:
            if message.role != "assistant":
                turns.append([Message(last.id, "assistant", [TextPart(_NO_ANSWER)])])
        elif last and last.role == message.role:
            turns[-1].append(message)
            continue
        turns.append([message])
    return [turn[0] if len(turn) == 1 else _joined(turn) for turn in turns]


def _joined(turn: list[Message]) -> Message:
    return attrs.evolve(turn[-1], parts=itertools.chain.from_iterable(m.parts for m in turn))
