"""Stops a chat's runs, and waits until the live one is saved."""

from contextlib import ExitStack
from typing import Literal

import anyio

from ..chats.chat import Chat, Span
from ..engine.turn import User
from ..protocol.errors import Unavailable
from . import inbox
from .node import Node
from .open_chat import OpenChat
from .record import InboxEntry
from .subscription import Subscription
from .worker import Worker

_TIMEOUT = 15


async def stop_runs(
    node: Node,
    worker: Worker,
    open_chat: OpenChat,
    user: User,
    action: Literal["stop", "delete"],
    turn: str | None = None,
) -> bool:
    """Stop the live run and the user's queued messages. Return whether there were any.

    Before a deletion, everyone's queued runs are stopped. With `turn`, only a live answer to the
    user's message of that id is.
    """
    stopping: list[Subscription] = []
    with ExitStack() as following:
        async with open_chat.lock.ticket():
            if local := None if turn else open_chat.local_run:
                # A run on this node stops at once, even if the store is slow to answer.
                stopping.append(following.enter_context(open_chat.subscribe(local.run.id)))
                await open_chat.require(user, action)
                local.receive("stop")
            chat = await node.store.load(open_chat.id, Span(last=1, ids=[turn]) if turn else None)
            if not local:
                await node.require(user, action, chat.info)
            everyones = [run.id for run in chat.queue]
            run_ids = everyones if action == "delete" else inbox.waiting_messages_of(chat, user.id)
            if turn:
                if turn != _last_turn(chat):
                    return False
                run_ids = []
            if live := chat.live_run:
                run_ids.append(live.id)
                stopping.append(following.enter_context(open_chat.subscribe(live.id)))
            await inbox.post(node.store, open_chat, dict[str, InboxEntry].fromkeys(run_ids, "stop"))
            if live and live.state == "orphaned":
                worker.wake(chat.id)
        with anyio.move_on_after(_TIMEOUT):
            for subscription in stopping:
                await subscription.ended.wait()
            if not any(isinstance(each.refusal, Unavailable) for each in stopping):
                return bool(stopping or run_ids)
    raise Unavailable("The run was told to stop, but has not been saved yet.")


def _last_turn(chat: Chat) -> str | None:
    asked = (m.id for m in reversed(chat.messages) if m.role == "user" and not m.is_post)
    return next(asked, None)
