"""What all the chats of one process share."""

from typing import Literal

import attrs
from anyio.abc import TaskGroup

from ..engine.context import Handler, User
from ..engine.hooks import Hooks
from ..engine.limits import DEFAULT_LIMITS, Limits
from ..engine.resources import Resources
from ..protocol.errors import Unavailable, UsageError
from ..protocol.messages import new_id
from .access import Action, Authorize, ChatInfo, owner_only, require
from .bus import Bus
from .store import Store
from .upkeep import Upkeep

OnBusy = Literal["interrupt", "queue", "refuse"]


class ChatOptions(Hooks, total=False):
    """The hooks of each run, and the rules for chats."""

    limits: Limits
    authorize: Authorize
    """Says who may read, write to, stop or delete a chat. By default only its creator may."""
    on_busy: OnBusy
    """What a message does on a busy chat. With `interrupt`, the default, it stops a run that its
    own user started and waits for anyone else's."""
    stop_unwatched_after: float | None
    """Seconds after which a run with no viewer is stopped. By default it runs to its end."""


def check_options(options: ChatOptions) -> None:
    """Raise `UsageError` for a misspelt option, which would otherwise do nothing."""
    if unknown := options.keys() - ChatOptions.__optional_keys__:
        known = ", ".join(sorted(ChatOptions.__optional_keys__))
        raise UsageError(f"There is no option {min(unknown)!r}. The options are: {known}.")
    if options.get("on_busy", "queue") not in ("interrupt", "queue", "refuse"):
        raise UsageError("on_busy must be 'interrupt', 'queue' or 'refuse'.")


def shutting_down() -> Unavailable:
    """Give the refusal of a node that is closing."""
    return Unavailable("The server is shutting down. Try again.")


@attrs.define(kw_only=True)
class Node:
    """The parts that rooms and sends work with."""

    handler: Handler
    store: Store
    bus: Bus | None
    options: ChatOptions
    tasks: TaskGroup
    resources: Resources
    upkeep: Upkeep
    id: str = attrs.field(factory=new_id)
    is_closing: bool = False

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self.options.get("limits", DEFAULT_LIMITS)

    async def require(self, user: User, action: Action, chat_id: str, owner: str | None) -> None:
        """Return if the user may do this, and otherwise raise a `Refusal`."""
        hook = self.options.get("authorize", owner_only)
        await require(hook, user, action, ChatInfo(chat_id, owner), self.limits)
