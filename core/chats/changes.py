"""Turns an admitted request into the run's input and the store's change."""

from collections.abc import Sequence

from ..engine.context import Turn, User
from ..engine.draft import now
from ..engine.hooks import Hooks
from ..engine.run import first_draft
from ..protocol.errors import UsageError
from ..protocol.messages import Message, new_id
from .admission import Continuation, NewTurn, SendRequest
from .store import Change, Chat, RunInfo, StoredMessage

_TITLE_LENGTH = 80


def prepare(
    chat: Chat, plan: NewTurn | Continuation, request: SendRequest, user: User, hooks: Hooks
) -> tuple[Turn, Message, Change]:
    """Give what the run answers, the message that it starts from, and what to commit first."""
    continues = plan.message if isinstance(plan, Continuation) else None
    if isinstance(plan, Continuation):
        plan = NewTurn(keep=len(chat.messages) - 1)
    history = [message.decode() for message in chat.messages[: plan.keep]]
    if plan.revised:
        history[-1] = plan.revised
    history += plan.added
    turn = Turn(
        messages=history, chat_id=chat.id, user=user, body=request.body, continues=continues
    )
    base = first_draft(turn, hooks)
    if any(message.id == base.id for message in history):
        raise UsageError(f"generate_id gave {base.id!r}, which the chat already has.")
    revised = base if continues else plan.revised
    hides = not continues and plan.keep < len(chat.messages)
    change = Change(
        chat_id=chat.id,
        version=chat.version,
        owner=user.id,
        title="" if chat.version else _title(history),
        hide_from=chat.messages[plan.keep].id if hides else None,
        revised=revised and StoredMessage.of(revised),
        added=[] if continues else [StoredMessage.of(m) for m in (*plan.added, base)],
        run=RunInfo(_new_run_id(), base.id, user.id, plan.key),
    )
    return turn, base, change


def history_after(chat: Chat, change: Change) -> list[StoredMessage]:
    """Give the messages that precede the answer of the change's run."""
    messages = list(chat.messages)
    if change.hide_from:
        del messages[[message.id for message in messages].index(change.hide_from) :]
    if change.revised:
        messages[-1] = change.revised
    return [*messages, *change.added][:-1]


def _new_run_id() -> str:
    """Ids in the order of time keep live runs together in an index, so a commit has few pages."""
    return f"{now():011x}{new_id()}"


def _title(history: Sequence[Message]) -> str:
    text = next((message.text for message in history if message.role == "user"), "")
    words = "".join(c if c.isprintable() else " " for c in text[: 4 * _TITLE_LENGTH]).split()
    return " ".join(words)[:_TITLE_LENGTH]
