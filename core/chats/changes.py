"""Turns an admitted command into what its run answers and what the store has to change."""

import bisect
from collections.abc import Mapping, Sequence

import attrs

from ..engine.front_end import unpack_body
from ..engine.hooks import Hooks
from ..engine.notices import notices_in
from ..engine.recovery import seal
from ..engine.run import first_draft
from ..engine.shared import SharedMessages
from ..engine.turn import Turn, User
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from ..protocol.messages import Message, TextPart
from ..runs.record import RunRecord
from .admission import Continuation, NewPosts, NewTurn
from .answers import expire
from .attachments import NOT_STORED
from .cache import Decoded
from .chat import Change, Chat, PathSwitch, StoredMessage, version_metadata
from .serialization import decode_messages, encode_message, encode_messages
from .tree import grow, index_of, next_version

_TITLE_LENGTH = 80


@attrs.frozen
class PreparedRun:
    """A run that is ready to start, once `change` is committed."""

    change: Change
    run: RunRecord
    turn: Turn
    base: Message
    """The answer as the run finds it."""
    stored_base: StoredMessage
    messages: Sequence[StoredMessage]
    """All that the chat shows after the change."""
    history: Decoded
    """Those before the answer that it had already."""

    @property
    def weight(self) -> int:
        """The sum of the weights of `messages`."""
        later = self.messages[len(self.history.stored) :]
        return self.history.weight + sum(message.weight for message in later)


async def prepare_start(
    chat: Chat,
    known: Decoded,
    plan: NewTurn | Continuation,
    run: RunRecord,
    user: User,
    body: Mapping[str, Json],
    hooks: Hooks,
) -> PreparedRun:
    """Work out how a run begins on an idle chat, of which all shown messages are loaded."""
    messages = list(chat.messages)
    if isinstance(plan, Continuation):
        index = index_of(chat, plan.message.id)
        history, body = await known.update(messages[:index]), merged_body(messages[index], body)
        shared = SharedMessages(history.messages, history.memo)
        turn = attrs.evolve(turn_of(chat, shared, user, body), continues=plan.message)
        base = first_draft(turn, hooks)
        stored_base = messages[index].with_content(await encode_message(base, codec.dumps(body)))
        messages[index], revised = stored_base, [stored_base]
        switch, added = None, []
    else:
        revised, keep = await _end_answers(chat, plan.answered), len(messages) - plan.hides
        for ended in revised:
            index = bisect.bisect_left(messages, ended.position, key=lambda m: m.position)
            if index < len(messages) and messages[index].position == ended.position:
                messages[index] = ended
        history, switch = await known.update(messages[:keep]), _switch(chat, plan)
        shared = SharedMessages([*history.messages, *plan.added], history.memo)
        turn = turn_of(chat, shared, user, body)
        base = first_draft(turn, hooks)
        version = version_metadata(None if plan.added else next_version(chat, keep))
        base = attrs.evolve(base, metadata=base.metadata | _notices(plan) | version)
        if "generate_id" in hooks and any(message.id == base.id for message in shared.originals):
            raise UsageError(f"generate_id gave {base.id!r}, which the chat already has.")
        new = await encode_messages(plan.added)
        added = grow(chat, keep, [*new, await encode_message(base, codec.dumps(body))])
        messages[keep:], stored_base = added, added[-1]
    running = attrs.evolve(run, state="running", message_id=base.id, command=b"", body=b"")
    change = attrs.evolve(
        Change.of_run(chat, running),
        title=title_of(plan.added) if isinstance(plan, NewTurn) else "",
        revised=revised,
        switch=switch,
        added=added,
        unblocks=bool(revised),
    )
    return PreparedRun(change, running, turn, base, stored_base, messages, history)


def turn_of(chat: Chat, history: Sequence[Message], user: User, packed: Mapping[str, Json]) -> Turn:
    """Return what a run answers, given its request's body as it is stored."""
    body, front_end = unpack_body(packed)
    return Turn(messages=history, chat_id=chat.id, user=user, body=body, front_end=front_end)


async def prepare_posts(chat: Chat, plan: NewPosts, user_id: str) -> Change:
    """Return the change that adds messages with no answer."""
    keep = len(chat.messages) - plan.hides
    posts = [attrs.evolve(message, is_post=True) for message in await encode_messages(plan.added)]
    # The pause of an answer that is hidden must hold up the queue no longer.
    hides_answer = bool(chat.unsaved_switch) or not all(m.is_post for m in chat.messages[keep:])
    return Change(
        chat_id=chat.id,
        version=chat.version,
        user_id=user_id,
        title=title_of(plan.added),
        revised=await _end_answers(chat) if hides_answer else (),
        switch=_switch(chat, plan),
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
    title = " ".join(text[: 4 * _TITLE_LENGTH].split())
    if not title.isprintable():
        title = " ".join("".join(c if c.isprintable() else " " for c in title).split())
    return title[:_TITLE_LENGTH]


def _notices(plan: NewTurn) -> JsonObject:
    """Return the metadata that tells of all that was left out of the new messages."""
    of_messages = (notice for message in plan.added for notice in notices_in(message.metadata))
    notices = [*plan.notices, *(item for item in of_messages if item.get("code") == NOT_STORED)]
    return {"notices": notices} if notices else {}


def _switch(chat: Chat, plan: NewTurn | NewPosts) -> PathSwitch | None:
    return PathSwitch(chat.messages[-plan.hides].position) if plan.hides else chat.unsaved_switch


async def _end_answers(chat: Chat, answered: Message | None = None) -> list[StoredMessage]:
    """Return the answers that could still go on, shown or hidden, as they are once they cannot."""
    last = next((message for message in reversed(chat.messages) if not message.is_post), None)
    answers = [*chat.unfinished, *([last] if last and last.role == "assistant" else ())]
    revised: list[StoredMessage] = []
    for stored, message in zip(answers, await decode_messages(answers), strict=True):
        latest = answered if answered and stored is last else message
        if (ended := seal(expire(latest))) is not message or stored.request_body:
            revised.append(stored.with_content(await encode_message(ended)))
    return revised
