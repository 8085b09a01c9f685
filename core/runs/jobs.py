"""Gets a run ready to execute: its lease, its user, and the message that it starts from."""

from collections.abc import Sequence

import attrs

from ..chats.access import ChatInfo, load_user
from ..chats.changes import PreparedRun, merged_body, turn_of
from ..chats.chat import Chat, StoredMessage
from ..chats.serialization import decode_messages, encode_message
from ..chats.tree import index_of
from ..engine.context import Context, Handler
from ..engine.limits import Limits
from ..engine.log import logger, report
from ..engine.recovery import is_durable, progress, rewind, salvage
from ..engine.turn import Turn, User
from ..protocol import notes
from ..protocol.errors import Refusal, Unavailable
from ..protocol.messages import Message
from .lines import Base, fold_journal
from .node import Node
from .record import JournalEntry, Lease, RunRecord


@attrs.frozen(kw_only=True)
class Job:
    """All that an execution starts from."""

    run: RunRecord
    lease: Lease
    chat: ChatInfo
    """The chat as it was when the run began here."""
    handler: Handler
    turn: Turn
    base: Base
    stored_base: StoredMessage
    chat_size: int


def new_job(node: Node, chat: Chat, start: PreparedRun) -> Job:
    """Return the job of a run that starts for the first time."""
    run = start.run
    return Job(
        run=run,
        lease=Lease(chat.id, run.id, 1),
        chat=attrs.evolve(chat.info, owner=chat.owner or run.user_id, agent=run.agent),
        handler=node.agents.get(run.agent, _no_agent),
        turn=_with_lent_toolsets(node, start.turn),
        base=Base(start.base),
        stored_base=start.stored_base,
        chat_size=start.weight,
    )


async def take_over(node: Node, chat: Chat, run: RunRecord) -> Job | None:
    """Claim an orphaned run, to go on with it or to end it. `None` if another node was first."""
    index = index_of(chat, run.message_id or "")
    handler, stored = node.agents.get(run.agent, _no_agent), chat.messages[index]
    user, obstacle = stored_user(run), None
    if is_too_old(run, node.limits):
        obstacle = f"It was cut off longer ago than {node.limits.describe('resume_within')}."
    elif not is_durable(handler):
        obstacle = "Its handler is not durable."
    else:
        try:
            user = await rebuild_user(node, run)
            await node.require(user, "write", chat.info)
        except Refusal as refusal:
            obstacle = str(refusal)
    if not (lease := await node.store.take_over(run)):
        return None
    # The journal is read only now, when its old owner can no longer add to it.
    entries = await node.store.journal(run.id, private=True) or []
    base = _base_after(stored.decode(), entries, lease, node.limits, obstacle)
    turn = turn_of(
        chat, await decode_messages(chat.messages[:index]), user, merged_body(stored, {})
    )
    turn = attrs.evolve(turn, continues=base.message, is_resumed=True)
    return Job(
        run=attrs.evolve(run, state="running"),
        lease=lease,
        chat=chat.info,
        handler=handler,
        turn=_with_lent_toolsets(node, turn),
        base=base,
        stored_base=stored.with_content(await encode_message(base.message, stored.request_body)),
        chat_size=sum(message.weight for message in chat.messages),
    )


def is_too_old(run: RunRecord, limits: Limits) -> bool:
    """Whether an orphaned run was cut off so long ago that nobody expects it to go on."""
    return run.state == "orphaned" and run.idle_seconds > limits.resume_within


def stored_user(run: RunRecord) -> User:
    """Return a run's user as far as the record has it."""
    return User(run.user_id, run.user_name)


async def rebuild_user(node: Node, run: RunRecord) -> User:
    """Return a stored run's whole user, or raise a `Refusal`."""
    if hook := node.options.get("load_user"):
        return await load_user(hook, run.user_id, node.limits)
    if run.user_has_data:
        raise Unavailable("Its user has data, and the runtime has no load_user.")
    return stored_user(run)


def _with_lent_toolsets(node: Node, turn: Turn) -> Turn:
    if not (toolsets := node.lent_toolsets.get((turn.chat_id, turn.user.id))):
        return turn
    return attrs.evolve(turn, front_end=attrs.evolve(turn.front_end, toolsets=tuple(toolsets)))


def _base_after(
    stored: Message,
    entries: Sequence[JournalEntry],
    lease: Lease,
    limits: Limits,
    obstacle: str | None,
) -> Base:
    """Return the message to go on from or, if there is an obstacle, the one to end with."""
    journalled, is_whole = fold_journal(stored, entries)
    if obstacle is None and is_whole:
        try:
            return Base(_count_attempt(rewind(journalled), lease, limits))
        except _CannotGoOn as error:
            obstacle = str(error)
        except Exception as error:
            obstacle = report("rewinding a run failed", error)
    cause = obstacle or "Its journal is unreadable."
    logger().warning("a run cannot go on", cause=cause, chat=lease.chat_id, run=lease.run_id)
    return Base(salvage(journalled), only_ends=True)


class _CannotGoOn(Exception):
    """The text says why a run has to end as interrupted."""


def _count_attempt(message: Message | None, lease: Lease, limits: Limits) -> Message:
    """Note on the message how far the run has come, and under which fence it last got further."""
    if message is None:
        raise _CannotGoOn("A stage that is not durable was at work.")
    done = progress(message)
    match message.notes.get(notes.ATTEMPTS):
        case [lease.run_id, int(done_before), int(fence)]:
            last_useful_fence = fence if done_before == done else lease.fence - 1
        case _:
            last_useful_fence = 1
    if lease.fence - last_useful_fence > limits.resume_attempts:
        raise _CannotGoOn(f"It made no progress within {limits.describe('resume_attempts')}.")
    attempts = {notes.ATTEMPTS: [lease.run_id, done, last_useful_fence]}
    return attrs.evolve(message, notes={**message.notes, **attempts})


async def _no_agent(ctx: Context) -> None:
    """Stands for the handler of a run that this node takes only to end it."""
    raise Unavailable("This server does not have the chat's agent.")
