"""Keeps the members of a chat up to date: its history, and then each run as it happens."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import anyio

from ..chats.audience import Audience, Member
from ..chats.store import Chat, StoredMessage
from ..engine.log import as_refusal
from ..engine.writer import StreamWriter
from ..protocol.errors import Deleted, Refusal, Unavailable
from .node import Node
from .record import RunRecord
from .subscription import Subscription

if TYPE_CHECKING:
    from .open_chat import OpenChat

_PAUSE_BETWEEN_LOOKS = 0.02


class Watch:
    """Shows the members one run at a time, and looks at the store between runs.

    The caller of an async method holds the chat's lock, and passes the chat as it loaded it.
    """

    def __init__(self, node: Node, open_chat: "OpenChat", audience: Audience) -> None:
        self.audience = audience
        self._node = node
        self._open_chat = open_chat
        self._version = 0
        self._last_run: RunRecord | None = None
        """The run that the members are following, or followed last."""
        self._subscription: Subscription | None = None
        self._following = ExitStack()
        self._is_nudged = self._is_looking = False

    @property
    def is_between_runs(self) -> bool:
        """Whether it has members and no run to show them."""
        return bool(self.audience.members) and self._subscription is None

    async def join(self, member: Member, chat: Chat) -> None:
        """Show a new member the history, who is present, and the live run."""
        if self.audience.members:
            await self._refresh(chat)
        live = self._open_chat.live_run(chat)
        if not self.audience.members:
            self._version, self._last_run = chat.version, None if live else chat.run
        self.audience.show(self._history(chat), [member])
        self.audience.add(member)
        if self._subscription:
            self._subscription.add([member.watcher], "member")
        elif live and not self._has_shown(live):
            self._follow(live)

    async def prepare(self, owner: str | None) -> None:
        """Get ready for the next run: finish showing the last, and check who may still read."""
        if self._subscription and self._last_run:
            await self._open_chat.catch_up(self._last_run.id)
            self._unfollow()
        chat_id = self._open_chat.id
        await self.audience.check_access(lambda u: self._node.require(u, "read", chat_id, owner))

    def show_run(self, run: RunRecord, messages: Sequence[StoredMessage]) -> None:
        """Show the members the history that a run answers, and from then on the run."""
        if self.is_between_runs:
            self._show([message for message in messages if message.id != run.message_id])
            self._follow(run)

    def dismiss_all(self, refusal: Refusal) -> None:
        """Send every member away."""
        self.audience.dismiss(list(self.audience.members.values()), refusal)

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
        self.nudge()

    def notice_version(self, version: int) -> None:
        """Look at the store if the chat has changed since the last look."""
        if version > self._version:
            self.nudge()

    def nudge(self) -> None:
        """Look at the store soon. Nudges during a look lead to one more."""
        # The lock's holder may be a new member, whose copy of the chat is older than this change.
        if self.is_between_runs or self._open_chat.lock.is_held:
            self._is_nudged = True
            if not self._is_looking:
                self._is_looking = True
                self._node.spawn(self._look_while_nudged)

    async def _look_while_nudged(self) -> None:
        while self._is_nudged:
            self._is_nudged = False
            try:
                async with self._open_chat.lock.ticket():
                    if self.is_between_runs:
                        await self._refresh(await self._node.store.load(self._open_chat.id))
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
        if self._subscription and is_following:
            return
        await self.prepare(chat.owner)
        self._version, run = chat.version, live or chat.run
        # A run that began and ended between two looks is still shown as a run, from its journal.
        if run and not self._has_shown(run) and chat.messages[-1].id == run.message_id:
            self.show_run(run, chat.messages)
        else:
            self._show(self._history(chat))

    def _has_shown(self, run: RunRecord | None) -> bool:
        return run is not None and self._last_run is not None and self._last_run.id == run.id

    def _history(self, chat: Chat) -> list[StoredMessage]:
        """Return the chat's messages, up to the answer that the members get as a run."""
        runs = (self._open_chat.live_run(chat), self._subscription and self._last_run)
        answers = {run.message_id for run in runs if run}
        return list(itertools.takewhile(lambda message: message.id not in answers, chat.messages))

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
