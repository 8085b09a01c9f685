"""One frame from a known user, and what each type of frame does."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any

import anyio
import attrs

from ...core.chats.audience import Identify
from ...core.delivery.outbox import Outbox
from ...core.engine.turn import User
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import BadRequest
from ...core.runs.orchestrator import Orchestrator
from ...core.runs.submit import Submission
from ..dialects.ai_sdk.requests import read_send
from ..files import FILE_FRAMES
from ..operations import OPERATIONS, Operation, Result
from ..quotas import Account, Quotas, Upload
from ..requests import ChatRequest, Fields, Incoming, JoinRequest, read_fields
from .writer import FrameWriter


@attrs.define
class FrameRequest:
    """An open request. The public methods after `close` are the types of frame."""

    _chats: Orchestrator
    _quotas: Quotas
    _outbox: Outbox
    writer: FrameWriter
    _user: User
    account: Account
    _frame: JsonObject
    upload: Upload
    _identify: Identify | None = None
    """Asks `auth` again, for a join."""
    _submission: Submission | None = None
    _is_aborted: bool = False

    def answer(self) -> Awaitable[None]:
        """Do what the frame asks. A stream is followed to its end."""
        return REQUEST_TYPES[self._frame["type"]](self)

    def close(self, *, abort: bool) -> None:
        """Detach the client. With `abort`, a send's run stops unless someone else watches it."""
        self.writer.end()
        self._is_aborted = abort
        if self._submission and abort:
            self._submission.abandon()

    async def send(self) -> None:
        """Submit a message, and stream its answer."""
        frame, self._frame = self._frame, {}
        limits, takes_agent = self._chats.limits, self._chats.has_named_agents
        asked = read_send(frame, limits, is_frame=True, takes_agent=takes_agent)
        wants_receipt = frame.get("acknowledge") is True
        with self._chats.send(asked, self._user, self.writer) as submission:
            del frame, asked  # They hold the client's copy of the whole chat.
            self._submission = submission
            if self._is_aborted:
                submission.abandon()
            await submission.accepted()
            if wants_receipt:
                self.writer.acknowledge()
            self.upload.accept_send()
            await self.writer.done.wait()

    async def resume(self) -> None:
        """Stream the chat's run from its start, or say that it has none."""
        has_cursor = self._frame.get("lastSequence") is not None
        chat_id, writer = self._read(ChatRequest).id, self.writer
        if has_cursor:
            raise BadRequest(
                "lastSequence: there is no cursor. Resume without it, for a compact replay."
            )
        async with AsyncExitStack() as following:
            async with self._loading():
                resuming = self._chats.resume(chat_id, self._user, writer)
                if not await following.enter_async_context(resuming):
                    writer.end(writer.frames.frame("no-active"))
            await writer.done.wait()

    async def join(self) -> None:
        """Stream the chat's history, its presence and all its runs."""
        join, writer = self._read(JoinRequest), self.writer
        writer.frames.is_join = True
        async with AsyncExitStack() as following:
            async with self._loading():
                joining = self._chats.join(
                    join.id,
                    self._user,
                    writer,
                    join.name,
                    limit=join.limit,
                    identify=self._identify,
                )
                await following.enter_async_context(joining)
            await writer.done.wait()

    async def ping(self) -> None:
        """Answer with `null`."""
        self._read(Incoming)
        self._end_with(None)

    async def perform(self, operation: Operation[Any]) -> None:
        """Answer with an operation's result."""
        if operation.is_read:
            asked = self._read(operation.fields)
            async with self._loading():
                self._end_with(await operation.call(self._chats, self._user, asked))
            return
        # The upload still counts, since the fields of a change may be as large as their frame.
        frame, self._frame = self._frame, {}
        asked = read_fields(operation.fields, frame)
        # As over HTTP, a change is carried out even if its sender leaves.
        with anyio.CancelScope(shield=True):
            self._end_with(await operation.call(self._chats, self._user, asked))

    def _end_with(self, result: Result) -> None:
        self.writer.end_with_result(*(result or [b"null"]))

    def _read(self, kind: type[Fields]) -> Fields:
        """Return the request's fields, and let go of its frame, which may be large."""
        frame, self._frame = self._frame, {}
        self.upload.release()
        return read_fields(kind, frame)

    def _loading(self) -> AbstractAsyncContextManager[None]:
        return self._quotas.downloads.loading(self._outbox, self.account)


REQUEST_TYPES: Mapping[str, Callable[[FrameRequest], Awaitable[None]]] = {
    "send": FrameRequest.send,
    "resume": FrameRequest.resume,
    "join": FrameRequest.join,
    "ping": FrameRequest.ping,
    **{op.frame: partial(FrameRequest.perform, operation=op) for op in (*OPERATIONS, *FILE_FRAMES)},
}
"""The frames that open a request."""
