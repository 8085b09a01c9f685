"""One connection through the `mcp` package. Importing this module imports that package."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, Self

import mcp_types as types
from mcp import Client, MCPError
from mcp.shared.exceptions import (
    ConnectionClosedError,
    SessionNotFoundError,
    UrlElicitationRequiredError,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic_core import PydanticSerializationError, to_json

from ...core.engine.tasks import first_cause
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ToolError
from .connector import Connector
from .elicitation import Elicitation, InputRequired
from .endpoints import Endpoint
from .errors import ClosedAtStart, Disconnected, NeedsOlderProtocol, SessionExpired, UnknownAsker
from .repairs import repair_listing, repair_result
from .results import ListedTool, ToolRequest, text_of, with_files

_MOST_PAGES = 1000

Ask = Callable[[Elicitation], Awaitable[JsonObject]]


class Session:
    """An open connection. Its methods raise `Disconnected` once it is lost."""

    _client: Client

    def __init__(self, endpoint: Endpoint, ask: Ask) -> None:
        self.instructions = ""
        """What the server says about using its tools."""
        self.is_modern = False
        """Whether the protocol is 2026-07-28 or later."""
        self.connector = Connector(endpoint)
        self._ask = ask
        self._left_out: dict[str, str] = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls, endpoint: Endpoint, ask: Ask, *, offers_modern: bool
    ) -> AsyncGenerator[Self]:
        """Connect for the length of a block. Any failure comes out as `Disconnected`.

        `ask` answers the questions that the server asks during a call. Without `offers_modern`,
        only the protocol versions that begin with `initialize` are offered.
        """
        session, is_open = cls(endpoint, ask), False
        try:
            async with AsyncExitStack() as stack:
                client = Client(
                    await session.connector.transport(stack),
                    mode="auto" if offers_modern else "legacy",
                    cache=None,
                    # A result that is off its schema is still the result of a call that was made.
                    validate_tool_results=False,
                    elicitation_callback=session._on_elicitation,
                    middleware=[session._repair],
                )
                session._client, is_open = await stack.enter_async_context(client), True
                session.instructions = client.instructions or ""
                session.is_modern = client.protocol_version in MODERN_PROTOCOL_VERSIONS
                yield session
        except Exception as error:
            closed = not is_open and isinstance(first_cause(error), ConnectionClosedError)
            raise (ClosedAtStart if closed else Disconnected)(
                session.connector.explain(error)
            ) from None

    async def list_tools(self) -> tuple[list[ListedTool], dict[str, str]]:
        """Return the tools on every page, and by name why each of the others is left out."""
        self._left_out = {}
        tools: dict[str, ListedTool] = {}
        cursors: list[str | None] = [None]
        while page := await self._page(cursors[-1]):
            for tool in page.tools:
                description = tool.description or tool.title or ""
                tools[tool.name] = ListedTool(tool.name, description, tool.input_schema)
            if page.next_cursor in cursors:
                break
            if len(cursors) == _MOST_PAGES:
                raise OverflowError(f"its list of tools goes on past {_MOST_PAGES} pages")
            cursors.append(page.next_cursor)
        return list(tools.values()), self._left_out

    async def call(
        self, request: ToolRequest, show: Callable[[JsonObject], None]
    ) -> JsonObject | InputRequired:
        """Return a call's reply, and `show` its progress. Cancelling tells the server to stop."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            show({"progress": progress, "total": total, "message": message})

        try:
            # The transport encodes in a task of its own, where a failure ends the connection.
            to_json([request.arguments, request.answers])
        except PydanticSerializationError:
            raise ToolError("Invalid input: it holds text that is not valid Unicode") from None
        answers: types.InputResponses = {
            key: types.ElicitResult(**answer) for key, answer in request.answers.items()
        }
        try:
            with self._raising_disconnected():
                result = await self._client.session.call_tool(
                    request.name,
                    request.arguments,
                    progress_callback=on_progress,
                    input_responses=answers or None,
                    request_state=request.state,
                    allow_input_required=True,
                )
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:
                raise ToolError(f"Invalid input: {error.message}") from None
            # The Python package's servers say so when a tool calls their `ctx.elicit`.
            if self.is_modern and error.message.startswith("Cannot send 'elicitation/create'"):
                raise NeedsOlderProtocol from None
            if error.code == types.URL_ELICITATION_REQUIRED and (
                links := UrlElicitationRequiredError.from_error(error.error).elicitations
            ):
                questions = {str(n): _elicitation(link) for n, link in enumerate(links)}
                return InputRequired(questions, is_prerequisite=True)
            raise
        if isinstance(result, types.InputRequiredResult):
            return _input_required(result)
        output = result.model_dump(
            mode="json", by_alias=True, exclude_none=True, include={"content", "structured_content"}
        )
        output = with_files(output)
        if result.is_error:
            raise ToolError(text_of(output) or "The tool failed, and gave no reason.")
        return output

    async def _page(self, cursor: str | None) -> types.ListToolsResult | None:
        """Return a page of the list, or `None` if it turns out that there is no such page."""
        try:
            with self._raising_disconnected():
                return await self._client.list_tools(cursor=cursor)
        except MCPError:
            # An empty cursor is a valid one, but some servers mean "no more" by it. And some
            # have tools without declaring any.
            if cursor == "" or self._client.server_capabilities.tools is None:
                return None
            raise

    async def _repair(self, message: Any, call_next: Any) -> JsonObject:
        result = await call_next(message)
        if message.method == "tools/list":
            result, left_out = repair_listing(result, message.context.protocol_version)
            self._left_out |= left_out
        elif message.method == "tools/call":
            result = repair_result(result, message.context.protocol_version)
        return result

    async def _on_elicitation(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        try:
            return types.ElicitResult(**await self._ask(_elicitation(params)))
        except UnknownAsker as error:
            return types.ErrorData(code=types.INVALID_REQUEST, message=str(error))

    @contextmanager
    def _raising_disconnected(self) -> Generator[None]:
        try:
            yield
        except SessionNotFoundError:
            raise SessionExpired("it has forgotten the session") from None
        except ConnectionClosedError as error:
            raise Disconnected(self.connector.explain(error)) from None


def _elicitation(params: types.ElicitRequestParams) -> Elicitation:
    if isinstance(params, types.ElicitRequestURLParams):
        return Elicitation(params.message, url=params.url)
    return Elicitation(params.message, params.requested_schema)


def _input_required(result: types.InputRequiredResult) -> InputRequired:
    questions: dict[str, Elicitation] = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, types.ElicitRequest):
            raise ToolError(f"The tool needs {request.method}, which is not supported.")
        questions[key] = _elicitation(request.params)
    return InputRequired(questions, result.request_state)
