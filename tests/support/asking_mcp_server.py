"""An MCP server whose tools ask the user, in each way that the official package offers."""

from collections import defaultdict
from contextlib import suppress
from typing import Annotated

import anyio
from mcp import MCPError
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp_types import ElicitRequestURLParams
from pydantic import BaseModel


class Size(BaseModel):
    size: int


def ask_size(item: str) -> Elicit[Size]:
    return Elicit(f"Size of {item}?", Size)


def make_server():
    """`begun` lists each time that a tool's body began. `gates` hold tools until they are set."""
    server = MCPServer("shop", log_level="CRITICAL")
    begun = server.begun = []
    gates = server.gates = defaultdict(anyio.Event)

    @server.tool()
    def order(item: str, answer: Annotated[Size, Resolve(ask_size)]) -> str:
        begun.append(item)
        return f"{item} in {answer.size}"

    @server.tool()
    async def fit(ctx: Context, item: str, times: int = 1, gate: str = "") -> str:
        begun.append(item)
        with anyio.CancelScope(shield=bool(gate)):
            if gate:
                await ctx.report_progress(0)
                await gates[gate].wait()
            try:
                answers = [await ctx.elicit(f"Size of {item}?", Size) for _ in range(times)]
            finally:
                gates[f"asked {item}"].set()
        return " ".join(str(a.data.size) if a.action == "accept" else a.action for a in answers)

    @server.tool()
    async def nag(ctx: Context, gate: str) -> str:
        async def ask_again():
            await gates[gate].wait()
            with suppress(MCPError):
                await ctx.elicit("And your other size?", Size)
            gates["nagged"].set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask_again)
            answer = await ctx.elicit("Your size?", Size)
        return str(answer.data.size)

    @server.tool()
    async def work(ctx: Context, gate: str) -> str:
        await ctx.report_progress(0)
        await gates[gate].wait()
        return "worked"

    @server.tool()
    async def visit(ctx: Context, url: str) -> str:
        return (await ctx.elicit_url("Sign in.", url, "e1")).action

    @server.tool()
    def private() -> str:
        begun.append("private")
        if len(begun) == 1:
            link = {"message": "Sign in.", "url": "https://shop.example/in", "elicitation_id": "e"}
            raise UrlElicitationRequiredError([ElicitRequestURLParams(**link)])
        return "signed in"

    return server
