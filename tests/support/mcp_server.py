"""An MCP server for the tests, on the official package. Run as a program, it speaks stdio."""

import os

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ListToolsResult, ToolAnnotations


class Paged(MCPServer):
    """Lists its tools six at a time."""

    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 6) if start + 6 < len(tools) else None
        return ListToolsResult(tools=tools[start : start + 6], next_cursor=more)


def make_server():
    server = Paged("test", log_level="CRITICAL")
    cancelled = []

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def echo(text: str) -> str:
        """Say it back."""
        return text

    @server.tool()
    def whoami() -> dict[str, object]:
        return {"pid": os.getpid(), "env": dict(os.environ)}

    @server.tool()
    def refuse() -> str:
        raise ToolError("No such city.")

    @server.tool()
    def picture():
        return Image(data=b"\x89PNG\r\n\x1a\n" * 150_000, format="png")

    @server.tool()
    async def hang(ctx: Context) -> str:
        await ctx.report_progress(1, 4, "Working")
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(True)

    @server.tool()
    async def was_cancelled() -> str:
        with anyio.fail_after(10):
            while not cancelled:
                await anyio.sleep(0.01)
        return "yes"

    @server.tool()
    def grow(names: list[str]) -> str:
        for name in names:
            server.add_tool(naming(name), name=name)
        return "grown"

    @server.tool()
    def die() -> str:
        os._exit(1)

    return server


def naming(name):
    return lambda: f"I am {name}"


if __name__ == "__main__":
    make_server().run()
