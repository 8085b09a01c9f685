"""What the parts of `runtime.chats` have in common."""

from typing import TYPE_CHECKING

from ..chats.access import Action
from ..chats.chat import Chat, Span
from ..engine.turn import User
from ..protocol.errors import Deleted, UsageError

if TYPE_CHECKING:
    from .supervisor import Supervisor


class ChatService:
    """A base class that reaches the node's store, open chats and worker."""

    def __init__(self, supervisor: "Supervisor") -> None:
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


def check_type(name: str, value: object, *kinds: type) -> None:
    """Raise `UsageError` unless an argument has one of these types."""
    if not isinstance(value, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"{name} is a {wanted}, not {type(value).__name__}.")


def check_chat_id(chat_id: str) -> None:
    """Raise `UsageError` unless a client could name a chat that has this id."""
    check_type("chat_id", chat_id, str)
    if not (0 < len(chat_id) <= 256 and chat_id.isprintable()):
        raise UsageError("A chat's id is 1 to 256 characters, with no control characters.")
