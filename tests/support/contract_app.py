"""Handlers that know nothing of any dialect. A message's first word picks one."""

from pathlib import Path

import anyio

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    Context,
    Data,
    ModelError,
    SourceUrl,
    TextDelta,
    TextEnd,
    TextStart,
    ToolError,
    tool,
)

ODD_TEXT = 'Grüße, 你好 🌍 "quoted" \\ \u2028\n\ndata: [DONE]\n'


@tool
async def weather(ctx: Context, city: str):
    """Look the weather up."""
    ctx.progress("Looking")
    if city == "Atlantis":
        raise ToolError("No such city.")
    return {"sky": "clear"}


@tool(needs_approval=True)
def wipe(folder: str):
    """Pretend to empty a folder."""
    return "wiped"


def script(request):
    last = request.messages[-1]
    if last.tool_calls:
        return " ".join(call.state.removeprefix("output-") for call in last.tool_calls)
    match last.text.split()[0]:
        case "tools":
            cities = (Call("weather", {"city": city}) for city in ("Oslo", "Atlantis"))
            return [Reasoning("Two at once."), "Looking.", *cities, Call("scout", {"task": "Go"})]
        case "approval":
            return ["May I?", Call("wipe", {"folder": "/old"})]
        case _:
            return ["So far", ModelError("The key sk-secret is wrong.", kind="auth")]


scout = Agent(ScriptedModel(lambda _: "Found.")).as_tool(name="scout", description="Scouts.")
agent = Agent(ScriptedModel(script), tools=[weather, wipe, scout])


async def handler(ctx):
    match ctx.messages[-1].text.split(" ", 1):
        case ["chunks"]:
            ctx.write_transient(Data("agent-state", {"text": "Thinking"}))
            for chunk in (
                *(TextStart("a"), TextStart("b"), TextDelta("a", ODD_TEXT[:9])),
                *(TextDelta("b", "Beside."), Data("task", {"done": 1}, id="task")),
                *(TextDelta("a", ODD_TEXT[9:]), TextEnd("a"), TextEnd("b")),
                SourceUrl("s", "https://example.com"),
            ):
                ctx.write(chunk)
        case ["wait", path]:
            ctx.write(TextStart("t"))
            ctx.write(TextDelta("t", "Waiting"))
            try:
                await anyio.sleep_forever()
            finally:
                Path(path).touch()
        case _:
            await agent(ctx)
