"""The hooks that see a command before it is stored."""

from collections.abc import Callable, Mapping, Sequence

import attrs

from ..engine.limits import Limits
from ..engine.tasks import MaybeAwaitable
from ..engine.turn import User
from ..protocol.codec import Json
from ..protocol.errors import Forbidden
from ..protocol.messages import Message
from .access import ChatInfo, ask_hook
from .commands import Command


@attrs.frozen(kw_only=True)
class SendInfo:
    """What a user asks of a chat, before it is stored. `body` is the request's."""

    user: User
    chat: ChatInfo
    """For a chat's first send, its `owner` is already the sender."""
    agent: str
    """The name of the agent that would answer."""
    command: Command
    messages: Sequence[Message]
    """The new messages. A regeneration, a reply to a call and Continue have none."""
    body: Mapping[str, Json] = attrs.field(repr=False)
    wants_answer: bool = True
    """Whether the agent would run, which it does not for a post."""

    @property
    def text(self) -> str:
        """The text of all the new messages."""
        return "\n\n".join(message.text for message in self.messages)


BeforeSend = Callable[[SendInfo], MaybeAwaitable[object]]
"""Sees a request before it is stored. It refuses by raising a `Refusal`, or by returning False."""

ShouldAnswer = Callable[[SendInfo], MaybeAwaitable[bool]]
"""Says whether the agent answers a message. If not, the message is stored as a post."""


async def before_send(hook: BeforeSend, send: SendInfo, limits: Limits) -> None:
    """Return if the app takes a request, and otherwise raise a `Refusal`."""
    if await ask_hook("before_send", lambda: hook(send), limits) is False:
        raise Forbidden("This request was refused.")


async def should_answer(hook: ShouldAnswer, send: SendInfo, limits: Limits) -> bool:
    """Return whether the agent answers a message, or raise a `Refusal`."""
    return bool(await ask_hook("should_answer", lambda: hook(send), limits))
