"""One HTTP request from a known user: what a dialect's route works with."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ...core.engine.turn import User
from ...core.protocol.errors import BadRequest, TooLarge
from ..gate import Gate
from ..quotas import Upload
from ..requests import Fields, RequestTooLarge, read_fields
from .response import BufferedResponse


class Exchange:
    """A request, its user and its response, within that user's limits."""

    def __init__(self, gate: Gate, user: User, request: Request, out: BufferedResponse) -> None:
        self.gate = gate
        self.chats = gate.chats()
        self.user = user
        self.request = request
        self.out = out
        self._quotas = gate.quotas
        self._account = gate.quotas.account(user)
        self._has_more_body = True

    async def answer(
        self, act: Callable[["Exchange"], Awaitable[Response | None]], has_body: bool
    ) -> Response | None:
        """Count the request against its user, and carry out its route."""
        account = self._account
        account.count_request()
        with account.connection(), self._quotas.downloads.track(self.out.outbox, account):
            # A body is read before the turn, since uvicorn drops that of a client that has left.
            if not has_body:
                await account.take_turn()
            return await act(self)

    def read_url(self, kind: type[Fields]) -> Fields:
        """Validate the parameters in the path and the query string."""
        params = self.request.path_params
        if self.request.scope["query_string"]:
            params = {**self.request.query_params, **params}
        return read_fields(kind, params)

    @asynccontextmanager
    async def body(self, *, may_trim: bool = False) -> AsyncGenerator[Upload]:
        """Receive a JSON body, which counts against the limits until its `release`.

        Leaving the block releases it too. `may_trim` is for the AI SDK's sends: see `Trimmer`.
        """
        upload = self._quotas.upload(self._account)
        try:
            upload.expect(_declared_size(self.request), may_trim=may_trim)
            while not upload.refusal and (piece := await self._next_piece()):
                await upload.add(piece)
            await self._account.take_turn()
            yield upload
        except RequestTooLarge as refusal:
            raise (refusal if may_trim else TooLarge(refusal.reason)) from None
        finally:
            upload.release()

    @asynccontextmanager
    async def file_body(self) -> AsyncGenerator[AsyncGenerator[bytes]]:
        """Receive a body that is a file, in pieces. As much as is held at a time is counted."""
        await self._account.take_turn()
        upload = self._quotas.upload(self._account)
        try:
            async with aclosing(self._file_pieces(upload)) as pieces:
                yield pieces
        finally:
            upload.release()

    def loading(self) -> AbstractAsyncContextManager[None]:
        """Wait until there is room for a result of unknown size, which the block then loads."""
        return self._quotas.downloads.loading(self.out.outbox, self._account)

    async def _file_pieces(self, upload: Upload) -> AsyncGenerator[bytes]:
        self.chats.limits.check_file_size(_declared_size(self.request))
        received = 0
        while piece := await self._next_piece():
            received += len(piece)
            await upload.count(min(received, self.chats.upload_buffer))
            yield piece

    async def _next_piece(self) -> bytes:
        """Return more of the body, or nothing at its end."""
        if not self._has_more_body:
            return b""
        limits, piece = self.chats.limits, b""
        with anyio.move_on_after(limits.receive_timeout):
            while self._has_more_body and not piece:
                event = await self.request.receive()
                if event["type"] == "http.disconnect":
                    raise ClientDisconnect
                piece, self._has_more_body = event.get("body", b""), event.get("more_body", False)
            return piece
        raise BadRequest(f"The body stalled for longer than {limits.describe('receive_timeout')}.")


def _declared_size(request: Request) -> int:
    declared = request.headers.get("content-length", "")
    return int(declared) if declared.isdecimal() else 0
