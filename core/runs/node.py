"""What all the chats and runs of one process share."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol, TypeVarTuple, get_args
from weakref import WeakSet

import anyio
import attrs
from anyio.abc import TaskGroup

from ..agents.model import Model
from ..agents.tools import Toolset
from ..chats.access import Action, Authorize, ChatInfo, LoadUser, owner_and_members, require
from ..chats.bus import Bus
from ..chats.cache import ChatCache
from ..chats.chat import Chat, Span
from ..chats.commands import WhenBusy
from ..chats.file_service import FileService
from ..chats.send_hooks import BeforeSend, ShouldAnswer
from ..chats.store import Store
from ..engine.context import Handler
from ..engine.hooks import Hooks
from ..engine.limits import Limits
from ..engine.log import report
from ..engine.resources import Resources
from ..engine.turn import User
from ..protocol.errors import Unavailable, UsageError
from ..protocol.messages import new_id
from .ledger import Ledger
from .quotas import RunQuotas

Args = TypeVarTuple("Args")

DEFAULT_AGENT = "default"
"""The name of a runtime's only handler."""


class ChatOptions(Hooks, total=False):
    """The hooks of each run, and the rules for chats."""

    limits: Limits
    authorize: Authorize
    """Says who may read, write to, stop or delete a chat. By default its creator may, and the
    members whom the app has added may do all but delete it."""
    before_send: BeforeSend
    """Sees each command before anything of it is stored, and may raise a `Refusal`."""
    should_answer: ShouldAnswer
    """Says whether a message that a client sends is answered, or stored as a post."""
    load_user: LoadUser
    """Rebuilds a user from the id, for a run that is taken from the store."""
    title_model: Model
    """Names each chat after its first answer. Without it, a title is the start of a message."""
    on_busy: WhenBusy
    """What a message does on a busy chat. With `interrupt`, the default, it stops a run that its
    own user started and waits for anyone else's."""
    stop_unwatched_after: float | None
    """Seconds after which a run with no viewer is stopped, unless the server started it. By
    default it runs to its end."""


def check_options(options: ChatOptions) -> None:
    """Raise `UsageError` for a misspelt option, which would otherwise do nothing."""
    if unknown := options.keys() - ChatOptions.__optional_keys__:
        known = ", ".join(sorted(ChatOptions.__optional_keys__))
        raise UsageError(f"There is no option {min(unknown)!r}. The options are: {known}.")
    if options.get("on_busy", "queue") not in get_args(WhenBusy):
        raise UsageError("on_busy must be 'interrupt', 'steer', 'queue' or 'refuse'.")
    if (model := options.get("title_model")) is not None and not hasattr(model, "generate"):
        raise UsageError(f"title_model is a model, not {type(model).__name__}. Use load_model().")


def shutting_down() -> Unavailable:
    """Return the refusal of a node that is closing."""
    return Unavailable("The server is shutting down. Try again.")


class HasViewers(Protocol):
    """What the metrics read of a `Subscription`."""

    @property
    def viewer_count(self) -> int: ...


@attrs.define(kw_only=True)
class Node:
    """One process's settings, connections and tasks."""

    agents: Mapping[str, Handler]
    store: Store
    cache: ChatCache
    files: FileService
    bus: Bus | None
    options: ChatOptions
    limits: Limits
    quotas: RunQuotas
    tasks: TaskGroup
    resources: Resources
    ledger: Ledger = attrs.field(factory=Ledger)
    id: str = attrs.field(factory=new_id)
    is_closing: bool = False
    lent_toolsets: dict[tuple[str, str], list[Toolset]] = attrs.field(
        factory=dict[tuple[str, str], list[Toolset]]
    )
    """By the ids of the chat and the user whose runs get them."""
    titling: dict[str, anyio.Event] = attrs.field(factory=dict[str, anyio.Event])
    """The chats whose titles are yet to be generated. Each event is set after the attempt."""
    subscriptions: WeakSet[HasViewers] = attrs.field(factory=WeakSet[HasViewers])
    """For the count of viewers."""

    @property
    def is_closed(self) -> bool:
        """Whether its tasks have been cancelled. `spawn` then does nothing."""
        return self.tasks.cancel_scope.cancel_called

    @property
    def default_agent(self) -> str:
        """The agent of a new chat whose request names none."""
        return DEFAULT_AGENT if DEFAULT_AGENT in self.agents else next(iter(self.agents))

    async def require(self, user: User, action: Action, chat: ChatInfo) -> None:
        """Return if the user may do this, and otherwise raise a `Refusal`."""
        hook = self.options.get("authorize", owner_and_members)
        await require(hook, user, action, chat, self.limits)

    async def load_for(
        self, chat_id: str, user: User, action: Action, span: Span | None = None
    ) -> Chat:
        """Load a chat for a user's request. Access is checked before any message is read."""
        chat = await self.store.load(chat_id)
        await self.require(user, action, chat.info)
        return await self.cache.load(chat_id, span) if span and chat.version else chat

    def can_rebuild(self, user: User) -> bool:
        """Whether another node could run something for this user, from what is stored."""
        return user.data is None or "load_user" in self.options

    def spawn(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Start a task that ends with the node. Its failure is logged and harms no other task."""
        if not self.is_closed:
            self.tasks.start_soon(_logged, work, args)


async def _logged(work: Callable[[*Args], Awaitable[object]], args: tuple[*Args]) -> None:
    try:
        await work(*args)
    except Exception as error:
        report("a background task failed", error)
