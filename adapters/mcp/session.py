"""One connection through the `mcp` package. No other module imports it."""

import math
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Self

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import INVALID_PARAMS
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from ...core.engine.tasks import first_cause
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ToolError, explain_invalid
from .endpoints import Child, Endpoint
from .link import Disconnected, SessionExpired
from .results import ListedTool, text_of, with_files

_MOST_PAGES = 1000
_LARGEST_EVENT = 32 << 20
# A call has its own deadline, and may be silent until then.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)


class Session:
    """An open connection. Its methods raise `Disconnected` once it is lost."""

    _client: Client

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._refused_with: int | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, endpoint: Endpoint) -> AsyncGenerator[Self]:
        """Connect for the length of a block. Any failure comes out as `Disconnected`."""
        session = cls(endpoint)
        try:
            async with AsyncExitStack() as stack:
                # A result that is off its schema is still the result of a call that was made.
                client = Client(
                    await session._transport(stack), cache=None, validate_tool_results=False
                )
                session._client = await stack.enter_async_context(client)
                yield session
        except Exception as error:
            raise Disconnected(session.explain(error)) from None

    async def list_tools(self) -> list[ListedTool]:
        """Read every page of the list."""
        if self._client.server_capabilities.tools is None:
            return []
        tools: dict[str, ListedTool] = {}
        cursor = None
        for _ in range(_MOST_PAGES):
            with self._watching():
                page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                description = tool.description or tool.title or ""
                tools[tool.name] = ListedTool(tool.name, description, tool.input_schema)
            if not (cursor := page.next_cursor):
                return list(tools.values())
        raise OverflowError(f"its list of tools goes on past {_MOST_PAGES} pages")

    async def call(
        self, name: str, arguments: JsonObject, show: Callable[[JsonObject], None]
    ) -> JsonObject:
        """Return a call's result, and `show` its progress. Cancelling tells the server to stop."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            show({"progress": progress, "total": total, "message": message})

        try:
            # The transport encodes in a task of its own, where a failure ends the connection.
            to_json(arguments)
        except PydanticSerializationError:
            raise ToolError("Invalid input: it holds text that is not valid Unicode") from None
        try:
            with self._watching():
                result = await self._client.call_tool(name, arguments, None, on_progress)
        except MCPError as error:
            if error.code == INVALID_PARAMS:
                raise ToolError(f"Invalid input: {error.message}") from None
            raise
        output = result.model_dump(
            mode="json", by_alias=True, exclude_none=True, include={"content", "structured_content"}
        )
        output = with_files(output)
        if result.is_error:
            raise ToolError(text_of(output) or "The tool failed, and gave no reason.")
        return output

    def explain(self, error: BaseException) -> str:
        """Say what went wrong without the URL or the headers, which may hold a key."""
        error = first_cause(error)
        if isinstance(error, ConnectionClosedError) and error.__cause__:
            error = error.__cause__
        match error:
            case Disconnected():
                return str(error)
            case httpx2.HTTPStatusError():
                return _explain_status(error.response.status_code)
            case MCPError() if self._refused_with:
                return _explain_status(self._refused_with)
            case ConnectionClosedError() if isinstance(self._endpoint, Child):
                return f"{self._endpoint.command} exited; what it printed is on standard error"
            case OSError() if isinstance(self._endpoint, Child) and error.strerror:
                return f"{error.filename or self._endpoint.command}: {error.strerror}"
            case ValidationError():
                return f"invalid {error.title}: {explain_invalid(error)}"
            case _:
                return f"{type(error).__name__}: {error}".removesuffix(": ")

    @contextmanager
    def _watching(self) -> Generator[None]:
        try:
            yield
        except SessionNotFoundError:
            raise SessionExpired("it has forgotten the session") from None
        except ConnectionClosedError as error:
            raise Disconnected(self.explain(error)) from None

    async def _transport(self, stack: AsyncExitStack) -> Transport:
        at = self._endpoint
        if isinstance(at, Child):
            # The package adds PATH, HOME and the like to `env`, and nothing else of ours.
            return stdio_client(
                StdioServerParameters(
                    command=at.command, args=list(at.args), env=dict(at.env), cwd=at.cwd
                )
            )
        if at.sse:
            return sse_client(
                at.url, dict(at.headers), 30, math.inf, max_sse_event_size=_LARGEST_EVENT
            )
        http = httpx2.AsyncClient(
            headers=at.headers,
            timeout=_HTTP_TIMEOUT,
            # Each running call holds a connection, and the runtime limits the runs.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [self._note_status]},
        )
        return streamable_http_client(
            at.url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=_LARGEST_EVENT,
            keep_open_on_network_error=True,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        # The package reports every refusal in the same words.
        if response.request.method == "POST":
            self._refused_with = response.status_code if response.is_error else None


def _explain_status(status: int) -> str:
    if status in (401, 403):
        return f"HTTP {status}; check the credentials in its headers"
    if status in (404, 405):
        return f"HTTP {status}; check its url, and whether its type is http or sse"
    return f"HTTP {status}"
