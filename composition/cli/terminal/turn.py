"""One request and its answer, followed to the end over lost connections and restarts."""

from collections.abc import Collection, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Self

from ....core.protocol.chunks import Ending, Start
from ....core.protocol.errors import NotFound, Refusal, Unavailable
from ....core.protocol.messages import Message
from ....core.runs.replies import retell
from ....transports.client import Answer, Client, Disconnected
from ....transports.client.replies import Reply, with_replies
from .inputs import Leave, Lines
from .link import Link
from .progress import Progress
from .screen import RED, Screen

_RECENT_MESSAGES = 100


class Turn:
    """Shows one answer. Ctrl-C stops it, and a second leaves."""

    def __init__(self, screen: Screen, lines: Lines, link: Link, chat_id: str) -> None:
        self._screen = screen
        self._lines = lines
        self._link = link
        self._chat_id = chat_id
        self._progress = Progress(screen)
        self._known: Collection[str] = ()
        """The messages that were on the screen before."""
        self._asked_to_stop: Client | None = None

    @property
    def message(self) -> Message:
        """The answer so far."""
        return self._progress.message

    @property
    def ending(self) -> Ending | None:
        """The answer's last chunk, if there was an answer."""
        return self._progress.ending

    def send(self, message: Message, after: str | None) -> Self:
        """Send a message. The server knows a repeat by its id, and replays the answer to it."""
        with self._screen.holding_logs():
            self._link.retry(
                lambda client: self._show(client, client.send(self._chat_id, message, after=after))
            )
        return self

    def resume(self, known: Collection[str]) -> Self:
        """Take up the answer that follows the `known` messages, if there is one."""
        self._known = known
        with self._screen.holding_logs():
            self._link.retry(self._catch_up)
        return self

    def reply(self, paused: Message, replies: Sequence[Reply]) -> Self:
        """Answer a message's calls. A decision cannot be repeated, so a retry looks first."""
        replied, is_retry = with_replies(paused, replies), False
        self._progress.assume_shown(replied)

        def attempt(client: Client) -> None:
            nonlocal is_retry
            if is_retry:
                if not self._catch_up(client):
                    raise NotFound("The server no longer has this answer.")
                if _questions(self.message) != _questions(paused):
                    return
            is_retry = True
            self._show(client, client.reply(self._chat_id, paused, replies), base=replied)

        with self._screen.holding_logs():
            self._link.retry(attempt)
        return self

    def _catch_up(self, client: Client) -> bool:
        """Show the answer from its run, or else from the history. False if neither has it."""
        if self._show(client, client.resume(self._chat_id), only_own=True):
            return True
        for message in self._link.wait(
            lambda: client.history(self._chat_id, limit=_RECENT_MESSAGES)
        ):
            if message.role == "assistant" and self._is_own(message.id):
                self._progress.begin()
                for chunk in retell(message):
                    self._progress.show(chunk)
                return True
        return False

    def _is_own(self, message_id: str | None) -> bool:
        own_id = self.message.id
        return message_id == own_id if own_id else message_id not in self._known

    def _show(
        self,
        client: Client,
        stream: AbstractAsyncContextManager[Answer | None],
        *,
        base: Message | None = None,
        only_own: bool = False,
    ) -> bool:
        """Show a stream that goes on from `base`. False if it is none, or another answer's."""
        with self._link.enter(stream) as answer:
            if answer is None:
                return False
            next_chunk = partial(
                self._link.wait, lambda: anext(answer, None), lambda: self._stop(client)
            )
            start = next_chunk()
            message_id = start.message_id if isinstance(start, Start) else None
            if start is None or (only_own and not self._is_own(message_id)):
                return False
            self._screen.status("")
            self._progress.begin(base)
            self._progress.show(start)
            try:
                while chunk := next_chunk():
                    self._progress.show(chunk)
            except (Disconnected, Unavailable):
                self._link.end_outage()
                raise
        return True

    def _stop(self, client: Client) -> None:
        self._leave_if_pressed_again()
        if self._asked_to_stop is client:
            return
        self._asked_to_stop = client
        try:
            self._link.wait(lambda: client.stop(self._chat_id), self._leave_if_pressed_again)
        except Refusal as refusal:
            self._screen.note(f"Error: {refusal} Ctrl-C again leaves.", RED)

    def _leave_if_pressed_again(self) -> None:
        if self._lines.interrupts > 1:
            raise Leave


def _questions(message: Message) -> list[tuple[str, str | None]]:
    waiting = (call for call in message.tool_calls if call.is_waiting)
    return [(call.tool_call_id, call.approval and call.approval.id) for call in waiting]
