"""The streams of requests that need no run."""

import attrs

from ..chats.chat import Chat
from ..chats.tree import index_of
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


def no_answer() -> list[Chunk]:
    """Return the stream of a message that was posted. With no id in it, a client adds no answer."""
    return [Start(), Finish("stop")]


def retell_from(chat: Chat, message_id: str | None) -> list[Chunk]:
    """Return the stream for a repeated command, which the message with this id has answered."""
    return retell(chat.messages[index_of(chat, message_id)].decode()) if message_id else no_answer()


def acknowledge(message: Message) -> tuple[Message, list[Chunk]]:
    """Return the message to store and the stream to send, for replies that start no run."""
    if any(call.is_waiting for call in message.tool_calls):
        return message, [Start(message.id), Finish("tool-calls")]
    # A client sends a message again for as long as its last step holds only finished calls.
    empty_step = [StartStep(), FinishStep(), MessageMetadata({})]
    message = attrs.evolve(message, parts=[*message.parts, StepStartPart()])
    return message, [Start(message.id), *empty_step, Finish("stop")]
