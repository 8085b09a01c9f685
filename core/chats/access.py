"""Who is asking, and what they may do."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar, cast

import anyio
import attrs

from ..engine.limits import Limits
from ..engine.log import report
from ..engine.tasks import MaybeAwaitable, resolve
from ..engine.turn import User
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import Forbidden, Refusal, Unauthenticated, UsageError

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


Authenticate = Callable[[Credentials], MaybeAwaitable[User | None]]
"""Returns the user behind a request or frame, or `None` to refuse it with 401."""

Authorize = Callable[[User, Action, ChatInfo], MaybeAwaitable[bool]]
"""Says whether a user may do this to a chat. If not, they get 403."""

LoadUser = Callable[[str], MaybeAwaitable[User | None]]
"""Returns the user who has this id, or `None` to refuse to run anything for them."""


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
    if not await ask_hook("authorize", lambda: hook(user, action, chat), limits):
        raise Forbidden(f"You may not {action} this chat.")


async def _ask_for_user(name: str, hook: Callable[[], object], limits: Limits) -> User | None:
    if not (user := await ask_hook(name, hook, limits)):
        return None
    if not isinstance(user, User):
        wrong = UsageError(f"{name} must return a User or None, not {type(user).__name__}.")
        raise Refusal(report(f"{name} failed", wrong))
    return user


async def ask_hook(name: str, hook: Callable[[], MaybeAwaitable[T]], limits: Limits) -> T:
    """Return the answer of an app's hook. Any failure of the hook is raised as a `Refusal`."""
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
