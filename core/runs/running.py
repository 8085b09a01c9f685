"""Runs an agent of the runtime on messages that the caller brings, and stores no chat."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from ..chats.access import ChatInfo
from ..chats.authors import written_by
from ..chats.commands import Append, Continue
from ..chats.send_hooks import SendInfo
from ..chats.serialization import encode_message, weigh
from ..engine.context import Handler
from ..engine.front_end import FrontEnd, pack_body
from ..engine.hooks import RunResult
from ..engine.pacing import in_turns
from ..engine.recovery import can_continue, reopen
from ..engine.turn import Turn, User
from ..engine.writer import StreamWriter
from ..protocol import codec
from ..protocol.codec import Json
from ..protocol.errors import NotFound, UsageError
from ..protocol.messages import Message, new_id
from .arguments import check_type
from .node import shutting_down
from .screening import screen
from .service import ChatService
from .unstored import UnstoredRun


class Running(ChatService):
    """The part of `runtime.chats` for callers who keep their own history."""

    _secret: bytes | None = None

    @property
    def agents(self) -> Mapping[str, Handler]:
        """The runtime's handlers, by name."""
        return self._node.agents

    async def run(
        self,
        messages: str | Sequence[Message],
        *,
        user: User,
        agent: str | None = None,
        body: Mapping[str, Json] | None = None,
        front_end: FrontEnd | None = None,
        continues: Message | None = None,
        writer: StreamWriter | None = None,
    ) -> RunResult:
        """Answer some messages, or the text of one, and store nothing but the usage.

        The checks, limits and hooks are those of a new chat's first run, and a `Refusal` is raised
        before anything is written. A failure of the handler is in the result. Cancelling this call
        stops the run.

        Approvals are denied and questions go unanswered. The run pauses only for the tools of
        `front_end`, and goes on when its message comes back as `continues`, with their results.
        `messages` and `continues` are trusted.
        """
        node = self._node
        check_type("user", user, User)
        check_type("messages", messages, str, Sequence)
        check_type("body", body or {}, Mapping)
        if continues and not can_continue(continues):
            raise UsageError("continues is an answer that was paused, stopped or cut short.")
        agent = node.default_agent if agent is None else agent
        if agent not in node.agents:
            raise NotFound(f"There is no such agent. The agents are: {', '.join(node.agents)}.")
        turn = Turn(
            messages=await _as_history(messages, user),
            chat_id=new_id(),
            user=user,
            body=codec.plain(dict(body or {})),
            front_end=front_end or FrontEnd(),
            continues=continues and reopen(continues),
        )
        with ExitStack() as held:
            await self._admit(turn, agent, held)
            run = UnstoredRun(
                node,
                node.agents[agent],
                turn,
                writer,
                hooks=node.options,
                limits=node.limits,
                account=node.ledger.account(turn, None, agent),
            )
            run.held.enter_context(held.pop_all())
        self._worker.start_unstored(run)
        return await run.result()

    async def secret(self) -> bytes:
        """Return 32 random bytes that every node on this store has, also after a restart.

        A dialect seals with them what it leaves in a client's keeping.
        """
        self._secret = self._secret or await self._node.store.secret()
        return self._secret

    async def _admit(self, turn: Turn, agent: str, held: ExitStack) -> None:
        """Count the run against its user until `held` is closed, or raise a `Refusal`."""
        node, user = self._node, turn.user
        size = await _weigh(turn)
        node.quotas.check_chat_size(size)
        node.ledger.check_room()
        node.quotas.check_runs(user)
        node.quotas.check_memory(user, size)
        held.enter_context(node.quotas.hold(user.id, size))
        await node.require(user, "write", chat := ChatInfo(turn.chat_id, None, agent))
        # The server has seen none of the messages before, so all of them count as new.
        send = SendInfo(
            user=user,
            chat=chat,
            agent=agent,
            command=Continue(turn.continues.id) if turn.continues else Append(turn.messages),
            messages=turn.messages,
            body=turn.body,
        )
        await screen(node, send, is_background=True)
        if node.is_closing:
            raise shutting_down()


async def _as_history(messages: str | Sequence[Message], user: User) -> list[Message]:
    history: list[Message] = []
    async for message in in_turns(
        [Message.user(messages)] if isinstance(messages, str) else messages
    ):
        check_type("Each of messages", message, Message)
        history.append(message if message.author else written_by(user, message))
    if not history:
        raise UsageError("messages is empty, so there is nothing to answer.")
    return history


async def _weigh(turn: Turn) -> int:
    size = await weigh(codec.dumps(pack_body(turn.body, turn.front_end)))
    async for message in in_turns(filter(None, (*turn.messages, turn.continues))):
        size += (await encode_message(message)).weight
    return size
