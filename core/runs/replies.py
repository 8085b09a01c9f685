"""The streams of requests that need no run."""

import attrs

from ..engine.endings import ending_for
from ..protocol.chunks import Chunk, Finish, FinishStep, MessageMetadata, Start, StartStep
from ..protocol.codec import JsonObject
from ..protocol.errors import ChunkError
from ..protocol.messages import Message, StepStartPart
from ..protocol.replay import replay


def retell(message: Message) -> list[Chunk]:
    """Return the whole stream of an answer that has ended."""
    metadata: JsonObject = message.metadata if message.metadata.__class__ is dict else {}
    try:
        ending = ending_for(metadata).frozen()
    except (KeyError, ChunkError):
        # An answer that 0.1.0 imported has whatever metadata its client gave it.
        ending = Finish()
    return [*replay(message), ending]


def acknowledge(message: Message) -> tuple[Message, list[Chunk]]:
    """Return the message to store and the stream to send, for replies that start no run."""
    if any(call.is_waiting for call in message.tool_calls):
        return message, [Start(message.id), Finish("tool-calls")]
    # A client sends a message again for as long as its last step holds only finished calls.
    empty_step = [StartStep(), FinishStep(), MessageMetadata({})]
    message = attrs.evolve(message, parts=[*message.parts, StepStartPart()])
    return message, [Start(message.id), *empty_step, Finish("stop")]
