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
from .admission import Continuation, NewPosts, NewTurn
from .answers import expire
from .chat import Change, Chat, StoredMessage, version_metadata
from .serialization import decode_messages, encode_message
from .tree import grow, index_of, next_version

_TITLE_LENGTH = 80


@attrs.frozen
class Start:
    """A run that is ready to start, once `change` is committed."""

    change: Change
    run: RunRecord
    turn: Turn
    base: Message
    """The answer as the run finds it."""
    stored_base: StoredMessage
    messages: Sequence[StoredMessage]
    """All that the chat shows after the change."""


async def prepare_start(
    chat: Chat,
    plan: NewTurn | Continuation,
    run: RunRecord,
    user: User,
    body: Mapping[str, Json],
    hooks: Hooks,
) -> Start:
    """Work out how a run begins on an idle chat, of which all shown messages are loaded."""
    messages = list(chat.messages)
    if isinstance(plan, Continuation):
        index = index_of(chat, plan.message.id)
        history, body = await decode_messages(messages[:index]), merged_body(messages[index], body)
        turn = Turn(messages=history, chat_id=chat.id, user=user, body=body, continues=plan.message)
        base = first_draft(turn, hooks)
        revised = messages[index].with_content(await encode_message(base, codec.dumps(body)))
        stored_base = messages[index] = revised
        hide_from, added = None, []
    else:
        revised, keep = await _end_last_answer(messages), len(messages) - plan.hides
        hide_from = messages[keep].position if plan.hides else None
        history = [*await decode_messages(messages[:keep]), *plan.added]
        turn = Turn(messages=history, chat_id=chat.id, user=user, body=body)
        base = first_draft(turn, hooks)
        version = version_metadata(None if plan.added else next_version(chat, keep))
        base = attrs.evolve(base, metadata=base.metadata | plan.metadata | version)
        if any(message.id == base.id for message in history):
            raise UsageError(f"generate_id gave {base.id!r}, which the chat already has.")
        new = [await encode_message(message) for message in plan.added]
        added = grow(chat, keep, [*new, await encode_message(base, codec.dumps(body))])
        messages[keep:], stored_base = added, added[-1]
    running = attrs.evolve(run, state="running", message_id=base.id, command=b"", body=b"")
    change = attrs.evolve(
        Change.of_run(chat, running),
        title=title_of(plan.added) if isinstance(plan, NewTurn) else "",
        revised=revised,
        hide_from=hide_from,
        added=added,
        unblocks=revised is not None,
    )
    return Start(change, running, turn, base, stored_base, messages)


async def prepare_posts(chat: Chat, plan: NewPosts, user_id: str) -> Change:
    """Return the change that adds messages with no answer."""
    keep = len(chat.messages) - plan.hides
    posts = [attrs.evolve(await encode_message(message), is_post=True) for message in plan.added]
    # An edit may hide a pause, which must then hold up the queue no longer.
    hides_answer = any(not message.is_post for message in chat.messages[keep:])
    return Change(
        chat_id=chat.id,
        version=chat.version,
        user_id=user_id,
        title=title_of(plan.added),
        revised=await _end_last_answer(list(chat.messages)) if hides_answer else None,
        hide_from=chat.messages[keep].position if plan.hides else None,
        added=grow(chat, keep, posts),
        unblocks=hides_answer,
    )


async def revise(chat: Chat, answer: Message, body: Mapping[str, Json]) -> StoredMessage:
    """Return an answer of the chat's for storing, after a request with this body has changed it."""
    stored = chat.messages[index_of(chat, answer.id)]
    kept = stored.request_body and codec.dumps(merged_body(stored, body))
    return stored.with_content(await encode_message(answer, kept))


def merged_body(answer: StoredMessage, update: Mapping[str, Json]) -> dict[str, Json]:
    """Return the body of the request that began an answer, updated by a later request's."""
    return {**codec.loads(answer.request_body or b"{}"), **update}


def title_of(messages: Sequence[Message]) -> str:
    """Return the title of a chat that begins with these messages."""
    parts = next((message.parts for message in messages if message.role == "user"), ())
    text = " ".join(part.text[: 4 * _TITLE_LENGTH] for part in parts if isinstance(part, TextPart))
    words = "".join(c if c.isprintable() else " " for c in text[: 4 * _TITLE_LENGTH]).split()
    return " ".join(words)[:_TITLE_LENGTH]


async def _end_last_answer(messages: list[StoredMessage]) -> StoredMessage | None:
    """Replace the last answer by one that cannot go on, and return that. `None` if it could not."""
    index = next((i for i in reversed(range(len(messages))) if not messages[i].is_post), None)
    if index is None or (last := messages[index]).role != "assistant":
        return None
    (message,) = await decode_messages([last])
    if (ended := seal(expire(message))) is message and not last.request_body:
        return None
    messages[index] = last.with_content(await encode_message(ended))
    return messages[index]
