"""One prompt turn, which lasts over all the runs and pauses of its answer."""

from collections.abc import Collection

import anyio

from ....core.chats.commands import Answer, Append, ApprovalReply, Command, SendRequest, ToolReply
from ....core.delivery.outbox import Outbox
from ....core.delivery.viewer import Viewer
from ....core.engine.log import as_refusal
from ....core.engine.tasks import background
from ....core.engine.turn import LOCAL_USER
from ....core.protocol import codec
from ....core.protocol.chunks import Chunk, Error, Finish, Start
from ....core.protocol.errors import Refusal
from ....core.protocol.messages import Message, TextPart, ToolPart
from ....core.protocol.raw import RawChunk
from ....core.protocol.records import UNSET
from ....core.protocol.tool_chunks import Decision, ToolOutputAvailable, ToolOutputError
from ....core.runs.replies import retell
from ..forms import Form
from ..questions import question_in
from .encoder import UpdateEncoder
from .errors import failed, refused
from .session_state import SessionState

Reply = ApprovalReply | ToolReply

_NO_CLIENT_TOOLS = "This tool runs in a front end, and the user's editor does not have it."


class Turn:
    """Streams an answer, and asks the user at each pause. `prompt` or `follow` runs it once."""

    def __init__(self, session: SessionState, encoder: UpdateEncoder) -> None:
        self.ended = anyio.Event()
        self._session = session
        self._encoder = encoder
        self._viewer: Viewer | None = None
        self._has_sent = False
        """Whether it has sent a message or a reply. Until then it only watches another's run."""
        self._cancelled = anyio.Event()
        self._asking = anyio.CancelScope()
        self._may_ask = True

    def cancel(self) -> None:
        """Stop the run, or withdraw the open question. A call that waits is not made."""
        self._cancelled.set()
        self._stop_asking()

    def leave(self) -> None:
        """Cancel, but let a run that another client began go on."""
        if self._viewer and not self._has_sent:
            self._viewer.end()
        self.cancel()

    def on_newer_message(self) -> None:
        """Withdraw the open question, since a newer message lets a pause lapse."""
        if self._viewer and self._viewer.ended:
            self._stop_asking()

    async def prompt(self, message: Message, earlier: Collection["Turn"]) -> str:
        """Have a message answered. Return the stop reason, or raise the failure."""
        try:
            await self._session.ensure_chat()
            for turn in earlier:
                if turn._cancelled.is_set():
                    # The earlier turn's stop could otherwise reach this turn's run.
                    await turn.ended.wait()
            if reply := await self._as_reply(message):
                await self._reply(reply)
            else:
                await self._submit(Append([message]), earlier=earlier)
            await self._answer_pauses()
        except Refusal as refusal:
            self._encoder.ending = refusal
        if self._cancelled.is_set():
            return "cancelled"
        if isinstance(ending := self._encoder.ending, Error):
            raise failed(ending.error_text, self._encoder.error_code)
        if isinstance(ending, Refusal):
            raise refused(ending)
        return self._encoder.stop_reason

    async def follow(
        self, shown: Collection[str], caught_up: anyio.Event, loaded: anyio.Event
    ) -> None:
        """Follow a loaded chat's live run, and ask for what its last answer waits for.

        The client has the messages in `shown`. `caught_up` is set once it has the live one so far.
        Nothing is asked until `loaded` is set. No prompt is open, so a failure becomes a notice.
        """
        session, encoder = self._session, self._encoder
        self._viewer = viewer = _Follower(session.peer.outbox, encoder, shown)
        encoder.ending = None
        try:
            async with session.chats.resume(session.id, LOCAL_USER, viewer) as is_found:
                if not is_found:
                    viewer.end()
                caught_up.set()
                await self._until_sent(viewer)
            with self._asking:
                await loaded.wait()
            await self._answer_pauses()
        except Exception as error:
            encoder.ending = as_refusal(error)
        finally:
            caught_up.set()
        if isinstance(ending := encoder.ending, Error | Refusal):
            text = ending.error_text if isinstance(ending, Error) else str(ending)
            session.write(encoder.notice(text, "error"))

    async def _as_reply(self, message: Message) -> ToolReply | None:
        """Return a message as the answer to the question that was put in words, if it is one."""
        session = self._session
        if session.client.has_forms or not all(isinstance(p, TextPart) for p in message.parts):
            return None
        for body in await session.chats.history(session.id, LOCAL_USER, limit=1):
            last = Message.from_wire(codec.loads(body))
            call = next((call for call in last.tool_calls if call.is_waiting), None)
            if call is None or (question := question_in(call)) is None:
                return None
            if (value := Form(question[1]).read_text(message.text)) is not UNSET:
                for chunk in retell(last):
                    self._encoder.encode(chunk)  # The client has these updates already.
                return ToolReply(call.tool_call_id, value)
        return None

    async def _answer_pauses(self) -> None:
        encoder = self._encoder
        while isinstance(encoder.ending, Finish | None) and (call := encoder.calls.waiting):
            reply = None
            with anyio.CancelScope() as self._asking:
                if self._may_ask:
                    reply = await self._ask(call)
            if not self._may_ask:
                self._cancelled.set()
                self._session.write(encoder.give_up_calls("The call was cancelled."))
            elif reply:
                await self._reply(reply)
                continue
            return

    async def _ask(self, call: ToolPart) -> Reply | None:
        """Return the reply to a call, or `None` if this turn gets none."""
        session, calls = self._session, self._encoder.calls
        if call.state == "approval-requested":
            reply = await session.asker.ask_permission(call, calls)
        elif question := question_in(call):
            text, form = question[0], Form(question[1])
            if not session.client.has_forms:
                session.write(self._encoder.say(f"{text} {form.hint}".strip()))
                return None
            reply = await session.asker.ask_question(call, calls, text, form)
        else:
            # Merely opening a chat must not fail a call that another front end will answer.
            failure = ToolReply(call.tool_call_id, error_text=_NO_CLIENT_TOOLS)
            return failure if self._has_sent else None
        if reply is None:
            self._may_ask = False
        return reply

    async def _reply(self, reply: Reply) -> None:
        """Submit a reply, and show it: the run's stream does not repeat what its sender said."""
        if isinstance(reply, ApprovalReply):
            chunk = Decision(reply.approval_id, reply.approved)
        elif reply.error_text is None:
            chunk = ToolOutputAvailable(reply.tool_call_id, reply.output)
        else:
            chunk = ToolOutputError(reply.tool_call_id, reply.error_text)
        self._session.write(self._encoder.encode(chunk))
        try:
            await self._submit(Answer(self._encoder.message_id, [reply]))
        except Refusal as refusal:
            self._session.write(self._encoder.give_up_calls(str(refusal)))
            raise

    async def _submit(self, command: Command, earlier: Collection["Turn"] = ()) -> None:
        session, self._has_sent = self._session, True
        self._viewer = viewer = Viewer(session.peer.outbox, self._encoder)
        request = SendRequest(session.id, command, body={"cwd": session.cwd}, agent=session.agent)
        with session.chats.send(request, LOCAL_USER, viewer) as submission:
            await submission.accepted()
            for turn in earlier:
                turn.on_newer_message()
            await self._until_sent(viewer)

    async def _until_sent(self, viewer: Viewer) -> None:
        """Wait until a stream has ended and is with the client. A cancel stops its run."""

        async def stop_on_cancel() -> None:
            await self._cancelled.wait()
            try:
                if not viewer.ended:
                    await self._session.chats.stop(self._session.id, LOCAL_USER)
            except Refusal as refusal:
                viewer.end(b"".join(self._encoder.notice(str(refusal), "error")))

        async with background() as tasks:
            tasks.start_soon(stop_on_cancel)
            await viewer.done.wait()

    def _stop_asking(self) -> None:
        self._may_ask = False
        self._asking.cancel()


class _Follower(Viewer):
    """Ends at once if the run's answer is one that the client has from the history."""

    def __init__(self, outbox: Outbox, encoder: UpdateEncoder, shown: Collection[str]) -> None:
        super().__init__(outbox, encoder)
        self._shown = shown

    def write(self, chunk: Chunk | RawChunk) -> None:
        if isinstance(chunk, Start) and chunk.message_id in self._shown:
            self.end()
        super().write(chunk)
