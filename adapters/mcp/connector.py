"""Opens the `mcp` package's transport to an endpoint, and explains its failures."""

import math
import os
from contextlib import AsyncExitStack

import httpx2
from mcp import MCPError, StdioServerParameters, stdio_client
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from ...core.engine.programs import why_not_started
from ...core.engine.tasks import first_cause
from ...core.protocol.errors import explain_invalid
from .endpoints import Child, Endpoint
from .errors import Disconnected

_LARGEST_EVENT = 32 << 20
# A call has its own deadline, and may be silent until then.
_HTTP_TIMEOUT = httpx2.Timeout(30, read=None)


class Connector:
    """Serves one connection to an endpoint."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._refused_with: int | None = None

    async def transport(self, stack: AsyncExitStack) -> Transport:
        """Return the transport for a `Client` to enter. `stack` closes what it needs."""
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
            case OSError() if isinstance(at := self._endpoint, Child) and error.strerror:
                return why_not_started(error, at.command, at.cwd, {**os.environ, **at.env})
            case ValidationError():
                return f"invalid {error.title}: {explain_invalid(error)}"
            case _:
                return f"{type(error).__name__}: {error}".removesuffix(": ")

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
