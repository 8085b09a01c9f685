"""What the parts of `runtime.chats` have in common."""

from ..chats.access import Action
from ..chats.chat import Chat, Span
from ..engine.turn import User
from ..protocol.errors import Deleted
from .supervisor import Supervisor


class ChatService:
    """A base class that reaches the node's store, open chats and worker."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._node = supervisor.node
        self._supervisor = supervisor
        self._registry = supervisor.registry
        self._worker = supervisor.worker

    async def _allowed(
        self, chat_id: str, user: User, action: Action, span: Span | None = None
    ) -> Chat:
        """Load a chat, or raise a `Refusal` if the user may not do this or it is deleted."""
        if (chat := await self._node.load_for(chat_id, user, action, span)).deleted:
            raise Deleted
        return chat
