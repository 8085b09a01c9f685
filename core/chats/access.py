"""Who is asking, and what they may do."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import anyio
import attrs

from ..engine.limits import Limits
from ..engine.log import report
from ..engine.tasks import MaybeAwaitable, resolve
from ..engine.turn import User
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import Forbidden, Refusal, Unauthenticated, UsageError
from ..protocol.messages import Message

if TYPE_CHECKING:
    from .commands import Command

T = TypeVar("T")
Action = Literal["read", "write", "stop", "delete"]
"""What `authorize` is asked about. Posting, renaming, rating and uploading count as `write`."""


@attrs.frozen(repr=False)
class Credentials:
    """What a request or a frame shows of its sender.

    `headers` has lower-case names. For a frame they are the handshake's, with the frame's
    `authorization`. Its other headers passed no proxy, which might have stripped or set them, so
    they are apart in `frame_headers`. `scope` is the ASGI scope, with what your middleware put
    there, and is empty on a plain `websockets` server.
    """

    headers: Mapping[str, str]
    scope: Mapping[str, Any] = attrs.field(factory=dict[str, Any])
    frame_headers: Mapping[str, str] = attrs.field(factory=dict[str, str])

    @property
    def token(self) -> str | None:
        """The bearer token, if there is one."""
        scheme, _, token = self.headers.get("authorization", "").strip().partition(" ")
        return (token.strip() or None) if scheme.lower() == "bearer" else None

    @property
    def cookies(self) -> dict[str, str]:
        """The cookies, by name."""
        from starlette.requests import cookie_parser

        return cookie_parser(self.headers.get("cookie", ""))

    def with_frame(self, headers: Mapping[str, str]) -> "Credentials":
        """Return the credentials of a frame on the connection that has these."""
        own = {name.lower(): value for name, value in headers.items()}
        renewed = {name: own[name] for name in own.keys() & {"authorization"}}
        return Credentials({**self.headers, **renewed}, self.scope, own)


@attrs.frozen
class ChatInfo:
    """The chat that is asked for. `owner` is its creator's id, or `None` while it is unused.

    `agent` is the name of the agent that answers in it. `metadata` and `members`, which are users'
    ids, are what the app has set through `runtime.chats`.
    """

    id: str
    owner: str | None
    agent: str | None = attrs.field(default=None, eq=False)
    metadata: Mapping[str, Json] = attrs.field(factory=JsonObject, eq=False)
    members: Collection[str] = attrs.field(default=(), eq=False)


@attrs.frozen(kw_only=True)
class SendInfo:
    """What a user asks of a chat, before it is stored. `body` is the request's."""

    user: User
    chat: ChatInfo
    """For a chat's first send, its `owner` is already the sender."""
    agent: str
    """The name of the agent that would answer."""
    command: "Command"
    messages: Sequence[Message]
    """The new messages. A regeneration, a reply to a call and Continue have none."""
    body: Mapping[str, Json] = attrs.field(repr=False)
    wants_answer: bool = True
    """Whether the agent would run, which it does not for a post."""

    @property
    def message(self) -> Message | None:
        """The last of the new messages."""
        return self.messages[-1] if self.messages else None

    @property
    def text(self) -> str:
        """The text of all the new messages."""
        return "\n\n".join(message.text for message in self.messages)


Authenticate = Callable[[Credentials], MaybeAwaitable[User | None]]
"""Returns the user behind a request or frame, or `None` to refuse it with 401."""

Authorize = Callable[[User, Action, ChatInfo], MaybeAwaitable[bool]]
"""Says whether a user may do this to a chat. If not, they get 403."""

LoadUser = Callable[[str], MaybeAwaitable[User | None]]
"""Returns the user who has this id, or `None` to refuse to run anything for them."""

BeforeSend = Callable[[SendInfo], MaybeAwaitable[object]]
"""Sees a request before it is stored. It refuses by raising a `Refusal`, or by returning False."""

ShouldAnswer = Callable[[SendInfo], MaybeAwaitable[bool]]
"""Says whether the agent answers a message. If not, the message is stored as a post."""


def owner_and_members(user: User, action: Action, chat: ChatInfo) -> bool:
    """Let anyone start a chat, its creator do all with it, and its members all but delete it."""
    return chat.owner in (None, user.id) or (action != "delete" and user.id in chat.members)


async def identify(hook: Authenticate, credentials: Credentials, limits: Limits) -> User:
    """Return the user behind a request, or raise a `Refusal`."""
    if user := await _ask_for_user("auth", lambda: hook(credentials), limits):
        return user
    raise Unauthenticated("The credentials are missing or wrong.")


async def load_user(hook: LoadUser, user_id: str, limits: Limits) -> User:
    """Return the user of a stored run, or raise a `Refusal`."""
    if user := await _ask_for_user("load_user", lambda: hook(user_id), limits):
        return user
    raise Forbidden("This user may no longer run anything.")


async def require(
    hook: Authorize, user: User, action: Action, chat: ChatInfo, limits: Limits
) -> None:
    """Return if the user may do this, and otherwise raise a `Refusal`."""
    if not await _ask("authorize", lambda: hook(user, action, chat), limits):
        raise Forbidden(f"You may not {action} this chat.")


async def before_send(hook: BeforeSend, send: SendInfo, limits: Limits) -> None:
    """Return if the app takes a request, and otherwise raise a `Refusal`."""
    if await _ask("before_send", lambda: hook(send), limits) is False:
        raise Forbidden("This request was refused.")


async def should_answer(hook: ShouldAnswer, send: SendInfo, limits: Limits) -> bool:
    """Return whether the agent answers a message, or raise a `Refusal`."""
    return bool(await _ask("should_answer", lambda: hook(send), limits))


async def _ask_for_user(name: str, hook: Callable[[], object], limits: Limits) -> User | None:
    if not (user := await _ask(name, hook, limits)):
        return None
    if not isinstance(user, User):
        wrong = UsageError(f"{name} must return a User or None, not {type(user).__name__}.")
        raise Refusal(report(f"{name} failed", wrong))
    return user


async def _ask(name: str, hook: Callable[[], MaybeAwaitable[T]], limits: Limits) -> T:
    try:
        answer = hook()
        if not hasattr(answer, "__await__"):
            return cast(T, answer)
        with anyio.fail_after(limits.hook_timeout):
            return await resolve(answer)
    except Refusal:
        raise
    except Exception as error:
        # Its text may hold the token, as a `KeyError` from a look-up does.
        without_text = UsageError(f"{name} raised {type(error).__name__}")
        raise Refusal(
            report(f"{name} failed", without_text.with_traceback(error.__traceback__))
        ) from None
