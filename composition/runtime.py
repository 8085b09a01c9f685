"""An app's agents, with their chats, offered over any transport."""

import sys
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from ..core.chats.access import Authenticate
from ..core.chats.bus import Bus
from ..core.chats.file_store import Contents
from ..core.engine.context import Handler
from ..core.engine.limits import DEFAULT_LIMITS, Limits
from ..core.protocol.content import Data
from ..core.protocol.errors import UsageError
from ..core.runs.node import DEFAULT_AGENT, ChatOptions, check_options
from ..core.runs.orchestrator import Orchestrator
from ..core.runs.supervisor import Supervisor, open_supervisor
from ..transports.gate import Gate
from .chat_page import ChatPage
from .storage import StoreSpec, app_store_path, load_bucket, load_bus, load_store

if TYPE_CHECKING:
    from starlette.types import ASGIApp
    from websockets.asyncio.server import Server


class Runtime:
    """Owns an app's runs, store and connections, from entering it to leaving it.

    `handler` is one handler, or several by name. A new chat gets the one that its request names, or
    else the one named `default`, or else the first.

    `store` is `memory`, a SQLite file, a `postgresql://` URL or a `Store`. The default is a SQLite
    file in the user's data folder, separate for each app. `bus` is a `redis://` URL or a `Bus`.
    `files` is an `s3://` URL for the bytes of files, which by default are kept in the store.
    `page` has the chat page's title and suggested prompts.
    Leaving hands durable runs over. The others are interrupted after `Limits.shutdown_grace`.
    """

    def __init__(
        self,
        handler: Handler | Mapping[str, Handler],
        *,
        store: StoreSpec | None = None,
        bus: Bus | str | None = None,
        files: Contents | str | None = None,
        page: ChatPage | None = None,
        **options: Unpack[ChatOptions],
    ) -> None:
        self.agents = _named(handler)
        check_options(options)
        if not isinstance(cast(object, page), ChatPage | None):
            raise UsageError("page is a ChatPage. To serve the page, use asgi(page=True).")
        self.handler = handler
        self.store = store
        self.bus = bus
        self.files = files
        self.page = page or ChatPage()
        self.options = options
        self._module = sys._getframe(1).f_globals  # pyright: ignore[reportPrivateUsage]
        self._session: AbstractAsyncContextManager[Supervisor] | None = None
        self._chats: Orchestrator | None = None

    async def __aenter__(self) -> Self:
        if self._session is not None:
            raise UsageError("This Runtime is already entered.")
        store = self.store
        if store is None:
            store = app_store_path(self._module, self.handler, self)
        bus = load_bus(self.bus) if self.bus else None
        bucket = load_bucket(self.files) if self.files else None
        session = open_supervisor(self.agents, load_store(store), bus, self.options, bucket)
        self._chats, self._session = Orchestrator(await session.__aenter__()), session
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        assert self._session
        try:
            return await self._session.__aexit__(kind, error, traceback)
        finally:
            self._chats = self._session = None

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncGenerator[None]:
        """Enter the runtime as an app's lifespan: `FastAPI(lifespan=runtime.lifespan)`."""
        async with self:
            yield

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self.options.get("limits", DEFAULT_LIMITS)

    @property
    def chats(self) -> Orchestrator:
        """Lists, searches, posts to and erases chats, and starts runs from the server."""
        if self._chats is None:
            raise UsageError(
                "The Runtime has not been entered. Use `async with runtime`. A mounted app gets no "
                "lifespan, so give the outer app `lifespan=runtime.lifespan`."
            )
        return self._chats

    def broadcast(self, chat_id: str, data: Data) -> None:
        """Show data to all who have joined a chat, with or without a run. It is not stored.

        Call it on the runtime's event loop.
        """
        self.chats.broadcast(chat_id, data)

    def asgi(
        self,
        *,
        auth: Authenticate,
        origins: Collection[str] = (),
        hosts: Collection[str] | None = None,
        dialects: Collection[str] = ("ai-sdk",),
        page: bool = False,
    ) -> "ASGIApp":
        """Return the app with the routes of these `dialects`, and with `page` the chat page.

        The dialects are `ai-sdk`, which has the WebSocket too, `ag-ui`, `copilotkit` and
        `chat-completions`.

        `auth` returns the user behind each request and frame, or `None` for a 401.
        Pages on other origins need to be in `origins`. With `hosts`, other `Host` names are
        refused. Served by itself, the app enters the runtime in its own lifespan.
        """
        from .app import build_app

        gate = Gate(lambda: self.chats, auth, origins, hosts)
        return build_app(gate, self._ensure_entered, dialects, self.page if page else None)

    def serve_websockets(
        self,
        host: str,
        port: int,
        *,
        auth: Authenticate,
        origins: Collection[str] = (),
        hosts: Collection[str] | None = None,
        **options: Any,
    ) -> "AbstractAsyncContextManager[Server]":
        """Return a plain `websockets` server to enter with `async with`. It answers on any path.

        `origins` and `hosts` are as for `asgi`. The `options` go to `websockets`.
        """
        from ..transports.websocket.server import serve_rooms

        return serve_rooms(Gate(lambda: self.chats, auth, origins, hosts), host, port, **options)

    async def serve_stdio(self) -> None:
        """Serve frames on stdin and stdout until stdin ends, then shut the chats down.

        From this call on, prints go to stderr. `sidecar_main` also guards your app's import, and
        sets a deadline for the exit.
        """
        from ..transports.ipc.pipes import claim_stdio
        from ..transports.ipc.sidecar import serve_pipes

        await serve_pipes(self.chats, claim_stdio())

    def _ensure_entered(self, app: object) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self._session else self.lifespan()


def _named(handlers: Handler | Mapping[str, Handler]) -> dict[str, Handler]:
    given: Any = handlers
    named: dict[Any, Any] = {**given} if isinstance(handlers, Mapping) else {DEFAULT_AGENT: given}
    if not named:
        raise UsageError("A Runtime needs at least one handler.")
    for name, handler in named.items():
        if not (isinstance(name, str) and name and name.isprintable()):
            raise UsageError(f"An agent's name is printable text, not {name!r}.")
        if not callable(handler):
            raise UsageError(
                f"A handler is an async callable, not {type(handler).__name__}. For another "
                "framework's agent, use from_pydantic_ai or from_langgraph."
            )
    return named
