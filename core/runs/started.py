"""A run that the server itself started."""

import attrs

from ..chats.changes import decode_messages
from ..engine.context import User
from ..engine.hooks import RunResult
from ..protocol.errors import Conflict, Deleted, PublicError
from .node import Node
from .registry import ChatRegistry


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
        store = self._node.store
        with self._registry.hold(self.chat_id) as open_chat:
            if await store.journal(self.id, (2**31, 0)) is not None:
                with open_chat.subscribe(self.id) as subscription:
                    await subscription.ended.wait()
                if subscription.refusal:
                    raise subscription.refusal
        if (chat := await store.load(self.chat_id)).deleted:
            raise Deleted
        ids = [message.id for message in chat.messages[:-1]]
        if self._message_id not in ids:
            raise Conflict("The run's message is no longer in the chat's history.")
        messages = await decode_messages(chat.messages[: ids.index(self._message_id) + 2])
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
        )
