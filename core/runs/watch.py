"""Keeps the members of a chat up to date: its history, and then each run as it happens."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import anyio

from ..chats.access import ChatInfo
from ..chats.audience import Audience, Member, span_for
from ..chats.chat import Chat, StoredMessage
from ..chats.tree import without_answers
from ..engine.log import as_refusal
from ..engine.writer import StreamWriter
from ..protocol.errors import Deleted, Refusal, Unavailable
from .node import Node
from .record import RunRecord
from .subscription import Subscription

if TYPE_CHECKING:
    from .open_chat import OpenChat

_PAUSE_BETWEEN_LOOKS = 0.02
_HEARTBEATS_BETWEEN_CHECKS = 4


class Watch:
    """Shows the members one run at a time, and looks at the store when the chat has changed.

    The caller of an async method holds the chat's lock, and passes the chat as it loaded it.
    """

    def __init__(self, node: Node, open_chat: "OpenChat", audience: Audience) -> None:
        self.audience = audience
        self._node = node
        self._open_chat = open_chat
        self._version = 0
        """The version of the chat that the members have been shown, or 0 if that is not known."""
        self._last_run: RunRecord | None = None
        """The run that the members are following, or followed last."""
        self._subscription: Subscription | None = None
        self._following = ExitStack()
        self._is_nudged = self._is_looking = False
        self._checked_at = 0.0
        self._info = ChatInfo(open_chat.id, None)
        """The chat as it was at the last join or check of access."""

    async def join(self, member: Member, chat: Chat) -> None:
        """Show a new member the history, who is present, and the live run."""
        if self.audience.members and chat.version != self._version:
            await self._refresh(chat := await self._load(member))
            if chat.deleted:
                raise Deleted
        live = self._open_chat.live_run(chat)
        if not self.audience.members:
            self._version, self._last_run = chat.version, None if live else chat.run
            self._checked_at = anyio.current_time()
        self._info = chat.info
        self.audience.show(history := self._history(chat), [member])
        if live and member.limit and all(message.is_post for message in history[-member.limit :]):
            member.is_past_answer = True
        self.audience.add(member)
        if self._subscription:
            self._subscription.add([member.watcher], "member")
        elif live and not self._has_shown(live):
            self._follow(live)

    async def prepare(self, chat: ChatInfo) -> None:
        """Get ready for the next run: finish showing the last, and check who may still read."""
        if self._subscription and self._last_run:
            await self._open_chat.catch_up(self._last_run.id)
            self._unfollow()
        await self._check_access(chat)

    def show_run(self, run: RunRecord, messages: Sequence[StoredMessage], version: int) -> None:
        """Show the members the history that a run answers, and from then on the run."""
        if self.audience.members and self._subscription is None:
            self._version = version
            self._show(without_answers(messages, [run.message_id]))
            self._follow(run)

    def dismiss_all(self, refusal: Refusal) -> None:
        """Send every member away."""
        self.audience.dismiss(list(self.audience.members.values()), refusal)

    def dismiss_user(self, user_id: str, refusal: Refusal) -> None:
        """Send one user's connections away."""
        members = self.audience.members.values()
        self.audience.dismiss([member for member in members if member.user.id == user_id], refusal)

    def check_if_due(self) -> bool:
        """Begin a check of the members' access if the last one is old, and return whether it did.

        Presence, broadcasts and a long answer reach the members without a change of the chat.
        """
        interval = _HEARTBEATS_BETWEEN_CHECKS * self._node.limits.heartbeat
        if is_due := anyio.current_time() - self._checked_at > interval:
            self._node.spawn(lambda: self._check_access(self._info))
        return is_due

    def on_leave(self, watcher: StreamWriter) -> None:
        """Stop showing the run to a member who has left."""
        if self._subscription:
            self._subscription.remove([watcher])
        if not self.audience.members:
            self._unfollow()

    def on_end(self, run_id: str) -> None:
        """Learn that a run has ended. Its answer is then shown as history."""
        if self._last_run and self._last_run.id == run_id:
            self._unfollow()
            self._version = 0
            self.audience.start_over_where_past_answer()
        self.nudge()

    def notice_version(self, version: int) -> None:
        """Look at the store if the chat has changed since the last look."""
        if version > self._version:
            self.nudge()

    def nudge(self) -> None:
        """Look at the store soon. Nudges during a look lead to one more."""
        # The lock's holder may be a new member, whose copy of the chat is older than this change.
        if self.audience.members or self._open_chat.lock.is_held:
            self._is_nudged = True
            if not self._is_looking:
                self._is_looking = True
                self._node.spawn(self._look_while_nudged)

    async def _look_while_nudged(self) -> None:
        while self._is_nudged:
            self._is_nudged = False
            try:
                async with self._open_chat.lock.ticket():
                    if self.audience.members and await self._has_changed():
                        await self._refresh(await self._load())
            except Unavailable:
                self._version = 0  # The poll then tries again.
            except Exception as error:
                self.dismiss_all(as_refusal(error))
            await anyio.sleep(_PAUSE_BETWEEN_LOOKS)
        self._is_looking = False

    async def _refresh(self, chat: Chat) -> None:
        if chat.deleted:
            self.dismiss_all(Deleted())
            return
        live, local = self._open_chat.live_run(chat), self._open_chat.local_run
        is_following = self._has_shown(live) or (local and self._has_shown(local.run))
        is_mid_run = self._subscription is not None and is_following
        self._version, run = chat.version, live or chat.run
        await (self._check_access if is_mid_run else self.prepare)(chat.info)
        # A run that began and ended between two looks is still shown as a run, from its journal.
        is_new = run and not self._subscription and not self._has_shown(run)
        if run and is_new and (live or _is_last_answer(run, chat)):
            self.show_run(run, chat.messages, chat.version)
        else:
            self._show(self._history(chat))

    async def _has_changed(self) -> bool:
        chat_id, store = self._open_chat.id, self._node.store
        return not self._version or (await store.versions([chat_id])).get(chat_id) != self._version

    async def _load(self, *joining: Member) -> Chat:
        span = span_for([*self.audience.members.values(), *joining])
        return await self._node.cache.load(self._open_chat.id, span)

    async def _check_access(self, chat: ChatInfo) -> None:
        self._checked_at, self._info = anyio.current_time(), chat
        await self.audience.check_access(lambda user: self._node.require(user, "read", chat))

    def _has_shown(self, run: RunRecord | None) -> bool:
        return run is not None and self._last_run is not None and self._last_run.id == run.id

    def _history(self, chat: Chat) -> list[StoredMessage]:
        """Return the chat's messages without the answer that the members get as a run."""
        runs = (self._open_chat.live_run(chat), self._subscription and self._last_run)
        return without_answers(chat.messages, {run.message_id for run in runs if run})

    def _show(self, messages: Sequence[StoredMessage]) -> None:
        self.audience.show(messages, list(self.audience.members.values()))

    def _follow(self, run: RunRecord) -> None:
        self._last_run = run
        self._subscription = self._following.enter_context(self._open_chat.subscribe(run.id))
        self._subscription.add([m.watcher for m in self.audience.members.values()], "member")

    def _unfollow(self) -> None:
        if subscription := self._subscription:
            self._subscription = None
            subscription.remove([member.watcher for member in self.audience.members.values()])
            self._following.close()


def _is_last_answer(run: RunRecord, chat: Chat) -> bool:
    turns = (message for message in reversed(chat.messages) if not message.is_post)
    return (last := next(turns, None)) is not None and last.id == run.message_id
