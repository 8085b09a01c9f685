"""A server for the environment that has `mcp` 1.8.1."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("old", instructions="Use add for every sum.", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


server.run()
