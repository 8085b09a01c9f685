"""An app with users, two agents and tools that ask. A user's token or cookie is their id.

Run it with a port. Its agent `tools` calls the tool that a message names, and repeats the result.
"""

import sys
from contextlib import asynccontextmanager
from typing import Literal

from agent_app import gate, handler
from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.routing import Mount

from manywire.adapters.mcp.elicitation import Elicitation, ask_user
from manywire.adapters.models import Call, ScriptedModel
from manywire.composition import ChatPage, Runtime
from manywire.composition.server import Server
from manywire.core import Agent, Context, File, Limits, ModelError, User, tool
from manywire.core.agents.prompting.conversation import result_text

USERS = {name.lower(): User(name.lower(), name) for name in ("Ann", "Bob", "Cy")}
CHART = (
    b'<svg xmlns="http://www.w3.org/2000/svg" width="120" height="60">'
    b'<path d="M0 60V30h35v30zM42 60V0h35v60zM85 60V18h35v42z" fill="#6558ee"/></svg>'
)


class Address(BaseModel):
    city: str


class Order(BaseModel):
    count: int = Field(ge=1, description="How many shirts")
    size: Literal["S", "M"]
    colours: list[Literal["red", "blue"]]
    address: Address
    gift: bool = False
    note: str | None = None


async def ask(ctx: Context, kind: str):
    """Ask for one kind of answer."""
    kinds = {"text": str, "yes": bool, "size": Literal["S", "M"], "order": Order}
    return {"got": await ctx.ask("What will it be?", kinds.get(kind, dict[str, int]))}


async def elicit(ctx: Context, kind: str):
    """Ask as an MCP server does."""
    seat = {"type": "string", "oneOf": [{"const": "w", "title": "Window"}, {"const": "a"}]}
    form = Elicitation("Which seat?", {"type": "object", "properties": {"seat": seat}})
    link = Elicitation("Sign in.", url="https://shop.example/in")
    return ask_user(ctx, "shop", "first", link if kind == "url" else form)


@tool(needs_approval=True, editable=True)
async def refund(kind: str):
    """Pay money back."""
    return f"refunded {kind}"


async def slow(ctx: Context, kind: str):
    """Wait at the chat's gate."""
    await gate(ctx)
    return "finished"


async def draw(kind: str):
    """Make two files."""
    return [File(CHART, "image/svg+xml", "chart.svg"), File(b"a,b", "text/csv", "data.csv")]


def script(request):
    # A tool's files follow its result in a user's message, which starts with a note in brackets.
    last = next(one for one in reversed(request.messages) if not one.text.startswith("["))
    if last.tool_calls:
        return f"`{result_text(last.tool_calls[0])}`"
    name, _, kind = last.text.partition(" ")
    if name == "fail":
        return ModelError("the provider's words", kind=kind)
    return Call(name, {"kind": kind}) if kind else "All right."


runtime = Runtime(
    {
        "default": handler,
        "tools": Agent(ScriptedModel(script), tools=[ask, elicit, refund, slow, draw]),
    },
    store="memory",
    authorize=lambda user, action, chat: chat.id != "secret",
    limits=Limits(file_size=3_000_000),
    page=ChatPage(title="Acme <help>", prompts=["echo Where is my order?"]),
)


def identify(credentials):
    return USERS.get(credentials.token or credentials.cookies.get("user"))


def turn(number):
    text = f"Turn {number}" + ("\n\n- one **two**\n- `three`" if number % 2 else "")
    role = "assistant" if number % 2 else "user"
    return {"id": f"m{number}", "role": role, "parts": [{"type": "text", "text": text}]}


@asynccontextmanager
async def lifespan(app):
    """Give Cy more chats than a page of the list has. The oldest is a long one."""
    async with runtime:
        chats = runtime.chats
        await chats.import_chat("long", [*map(turn, range(1000))], owner="cy", title="The oldest")
        for number in range(55):
            await chats.import_chat(f"c{number}", [turn(0)], owner="cy", title=f"Topic {number}")
        print(f"http://127.0.0.1:{sys.argv[1]}/", flush=True)
        yield


if __name__ == "__main__":
    chat = runtime.asgi(auth=identify, page=True)
    app = Starlette(routes=[Mount("/help", chat)], lifespan=lifespan)
    Server(app, runtime, port=int(sys.argv[1]), log_level="warning").run()
