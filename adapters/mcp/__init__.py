"""Tools from Model Context Protocol servers. Needs the `mcp` extra."""

from .config import load_mcp_config
from .server import MCPServer

__all__ = ["MCPServer", "load_mcp_config"]
