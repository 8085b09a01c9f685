"""A process that is an editor's agent."""

import functools
from typing import Any

from ..adapters.extras import needs_extra
from ..adapters.mcp import MCPServer
from .runtime import Runtime
from .sidecar import run_on_stdio

with needs_extra("acp"):
    from ..transports.dialects.acp.server import serve_acp
    from ..transports.dialects.acp.session import ServerConnection


def run_acp(runtime: Runtime) -> None:
    """Speak ACP until the editor closes standard input or sends SIGTERM, and then exit promptly."""
    run_on_stdio(runtime, functools.partial(serve_acp, connect=_connect))


def _connect(name: str, **address: Any) -> ServerConnection:
    return MCPServer(name, **address).connected()
