"""A run that the server itself started."""

from collections.abc import Sequence

import attrs

from ..chats.chat import Chat, Span, StoredMessage
from ..chats.serialization import decode_messages
from ..engine.hooks import RunResult
from ..engine.turn import User
from ..protocol.errors import Conflict, Deleted, PublicError
from ..protocol.usage import Usage
from .node import Node
from .registry import ChatRegistry

_AFTER_EVERY_ENTRY = (2**31, 0)


@attrs.frozen
class StartedRun:
    """What `runtime.chats.start` returns. The run is stored, and goes on without this object."""

    id: str
    chat_id: str
    _user: User
    _message_id: str
    _node: Node = attrs.field(repr=False)
    _registry: ChatRegistry = attrs.field(repr=False)

    async def result(self) -> RunResult:
        """Wait for the run to end, on whichever node, and return how it ended.

        `error` holds the text that clients got. This raises a `Refusal` if the message was refused
        in its turn, if the chat is gone, or if this node shuts down first.
        """
        await self._until_ended(self.id)
        while True:
            chat = await self._node.store.load(self.chat_id, Span())
            stored = self._up_to_answer(chat)
            if not (live := chat.live_run) or live.message_id != stored[-1].id:
                break
            # Somebody has continued or regenerated the answer since.
            await self._until_ended(live.id)
        messages = await decode_messages(stored)
        metadata = messages[-1].metadata
        has_failed = metadata["outcome"] == "failed"
        return RunResult(
            outcome=metadata["outcome"],
            message=messages[-1],
            messages=messages,
            error=PublicError(metadata["errorText"]) if has_failed else None,
            is_continuation=False,
            chat_id=self.chat_id,
            user=self._user,
            usage=Usage.from_wire(metadata.get("usage")),
        )

    async def _until_ended(self, run_id: str) -> None:
        if await self._node.store.journal(run_id, _AFTER_EVERY_ENTRY) is None:
            return  # The run has been swept, or deleted with its chat.
        with self._registry.hold(self.chat_id) as chat, chat.subscribe(run_id) as subscription:
            await subscription.ended.wait()
        if subscription.refusal:
            raise subscription.refusal

    def _up_to_answer(self, chat: Chat) -> Sequence[StoredMessage]:
        if chat.deleted:
            raise Deleted
        ids = [message.id for message in chat.messages[:-1]]
        if self._message_id not in ids:
            raise Conflict("The run's message is no longer in the chat's history.")
        return chat.messages[: ids.index(self._message_id) + 2]
