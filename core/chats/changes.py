"""Turns an admitted command into what its run answers and what the store has to change."""

from collections.abc import Mapping, Sequence

import attrs

from ..engine.context import Turn, User
from ..engine.hooks import Hooks
from ..engine.recovery import seal
from ..engine.run import first_draft
from ..protocol import codec
from ..protocol.codec import Json
from ..protocol.errors import UsageError
from ..protocol.messages import Message, TextPart
from ..runs.record import RunRecord
from .admission import Continuation, NewTurn
from .answers import expire
from .serialization import decode_messages, encode_message, weigh_messages
from .store import Change, Chat, StoredMessage

_TITLE_LENGTH = 80


@attrs.frozen
class Start:
    """A run that is ready to start, once `change` is committed."""

    change: Change
    turn: Turn
    base: Message
    """The answer as the run finds it."""
    messages: Sequence[StoredMessage]
    """The chat after the change, with that answer last."""
    size: int
    """How much memory those messages take."""


async def prepare_start(
    chat: Chat,
    plan: NewTurn | Continuation,
    run: RunRecord,
    user: User,
    body: Mapping[str, Json],
    hooks: Hooks,
) -> Start:
    """Work out how a run begins on an idle chat."""
    messages, last = list(chat.messages), chat.messages[-1] if chat.messages else None
    if isinstance(plan, Continuation):
        history = await decode_messages(messages := messages[:-1])
        body = merged_body(chat.messages[-1], body)
        turn = Turn(messages=history, chat_id=chat.id, user=user, body=body, continues=plan.message)
        base = first_draft(turn, hooks)
        messages.append(revised := await encode_message(base, codec.dumps(body)))
        hide_from, added = None, []
    else:
        if revised := last and await _ended_for_good(last):
            messages[-1] = revised
        hide_from = messages[plan.keep].id if plan.keep < len(messages) else None
        del messages[plan.keep :]
        history = [*await decode_messages(messages), *plan.added]
        turn = Turn(messages=history, chat_id=chat.id, user=user, body=body)
        base = first_draft(turn, hooks)
        base = attrs.evolve(base, metadata=base.metadata | plan.metadata)
        if any(message.id == base.id for message in history):
            raise UsageError(f"generate_id gave {base.id!r}, which the chat already has.")
        added = [await encode_message(message) for message in plan.added]
        added.append(StoredMessage.of(base, codec.dumps(body)))
        messages += added
    change = Change(
        chat_id=chat.id,
        version=chat.version,
        run=attrs.evolve(run, state="running", message_id=base.id, command=b"", body=b""),
        title="" if chat.version else title_of(history),
        revised=revised,
        hide_from=hide_from,
        added=added,
        unblocks=revised is not None,
    )
    return Start(change, turn, base, messages, await weigh_messages(messages))


def merged_body(answer: StoredMessage, update: Mapping[str, Json]) -> dict[str, Json]:
    """Return the body of the request that began an answer, updated by a later request's."""
    return {**codec.loads(answer.request_body or b"{}"), **update}


def title_of(messages: Sequence[Message]) -> str:
    """Return the title of a chat that begins with these messages."""
    parts = next((message.parts for message in messages if message.role == "user"), ())
    text = " ".join(part.text[: 4 * _TITLE_LENGTH] for part in parts if isinstance(part, TextPart))
    words = "".join(c if c.isprintable() else " " for c in text[: 4 * _TITLE_LENGTH]).split()
    return " ".join(words)[:_TITLE_LENGTH]


async def _ended_for_good(last: StoredMessage) -> StoredMessage | None:
    """Return the last message without what it kept for going on, or `None` if it kept nothing."""
    if last.role != "assistant":
        return None
    (message,) = await decode_messages([last])
    ended = seal(expire(message))
    return await encode_message(ended) if ended is not message or last.request_body else None
