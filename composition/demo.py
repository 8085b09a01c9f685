"""The demo: status events, parallel tools, a merged background task and an approval.

It needs no key or network. Its tools make up their answers and touch nothing.
"""

import re
import zlib
from collections.abc import AsyncIterator

import anyio

from ..adapters.models.scripted import Call, Item, Reasoning, ScriptedModel, Step
from ..core import (
    Agent,
    Context,
    Data,
    Handler,
    Message,
    ModelRequest,
    ToolPart,
    durable,
    tool,
)
from ..core.agents.prompting.conversation import GO_ON
from .chat_page import ChatPage

PAGE = ChatPage(
    title="manywire",
    prompts=[
        "What's the weather in Paris and Tokyo?",
        "Clean up my old drafts",
        "Show me some Markdown",
    ],
)

_DRAFTS = ["launch-plan-v1.md", "launch-plan-v2-final.md", "untitled-7.md"]
_SKIES = ["sunny", "cloudy", "rainy", "windy"]
_BETWEEN_CITIES = re.compile(r"(?i)[,&]|\b(?:and|in|today|tomorrow|right now|now|please)\b")

_INTRODUCTION = """\
I am a **scripted model**, so I only know a few tricks. Try one of these:

- *What's the weather in Paris and Tokyo?* runs tools in parallel, beside a background task.
- *Clean up my old drafts* waits for your approval.
- *Show me some Markdown* gives a long answer to stop, reload or watch in a second tab.

For a real model, start me with `--model openai:NAME`."""

_MARKDOWN = """\
## One handler, three wires

This comes from a scripted model, but it streams as a real answer does. In a browser, **reload**
now, or open a second tab: the answer goes on, and nothing is doubled.

```python
async def handler(ctx: Context) -> None:
    ctx.write_transient(Data("agent-state", {"text": "Thinking"}))
    await agent(ctx)
```

| Transport | Serves | Command |
|---|---|---|
| SSE | a web page | `manywire serve` |
| WebSocket | a shared room | `manywire serve` |
| stdio | a desktop app | `manywire sidecar` |

The runtime takes care of the parts that are easy to get wrong:

1. A run belongs to the server, so a dropped connection stops nothing.
2. Stop works from any tab, and the partial answer is kept.
3. An approval survives a restart, and is decided once.

> Open the inspector to see each chunk as it arrives."""


@tool(idempotent=True)
async def get_weather(city: str) -> dict[str, object]:
    """Return made-up weather for a city.

    Args:
        city: The city's name.
    """
    seed = zlib.crc32(city.encode(errors="replace"))
    await anyio.sleep(0.4 + seed % 5 / 10)
    return {"city": city, "celsius": 8 + seed % 20, "sky": _SKIES[seed % len(_SKIES)]}


@tool(needs_approval=True)
async def delete_drafts(names: list[str]) -> dict[str, object]:
    """Pretend to delete drafts.

    Args:
        names: The drafts' file names.
    """
    await anyio.sleep(0.3)
    return {"deleted": len(names)}


async def index_notes() -> AsyncIterator[Data]:
    """Stand in for slow work that runs beside the agent. One id keeps it to one part."""
    for done in range(1, 6):
        await anyio.sleep(0.2)
        yield Data("task", {"title": "Indexing your notes", "done": done, "total": 5}, id="index")


def make_demo() -> Handler:
    """Return the demo's handler."""
    agent = Agent(
        ScriptedModel(_script, delay=0.025),
        tools=[get_weather, delete_drafts],
    )

    @durable
    async def demo(ctx: Context) -> None:
        ctx.write_transient(Data("agent-state", {"text": "Building the agent"}))
        shows_task = len(ctx.messages) == 1 or "weather" in ctx.messages[-1].text.lower()
        if shows_task and not ctx.is_continuation:
            ctx.merge(index_notes())
        await anyio.sleep(0.2)
        ctx.write_transient(Data("agent-state", {"text": "Thinking"}))
        await agent(ctx)

    return demo


def _script(request: ModelRequest) -> Step:
    """Return the next step, without what a stopped answer has already said of it."""
    messages, said = [message for message in request.messages if message.text != GO_ON], ""
    while messages[-1].role == "assistant" and not messages[-1].tool_calls:
        said = messages.pop().text + said
    step = _step_after(messages)
    items = step if isinstance(step, list) else [step]
    return [item.removeprefix(said) if isinstance(item, str) else item for item in items]


def _step_after(messages: list[Message]) -> str | list[Item]:
    last = messages[-1]
    if last.tool_calls:
        return "\n".join(map(_describe, last.tool_calls)) + "\n\n(I am a scripted model.)"
    text = last.text.lower()
    if "draft" in text:
        return ["I found three old drafts.", Call("delete_drafts", {"names": _DRAFTS})]
    if "markdown" in text:
        return _MARKDOWN
    if "weather" not in text and len(messages) > 1:
        return _INTRODUCTION
    cities = _find_cities(last.text) if "weather" in text else []
    return [
        Reasoning("The cities do not depend on each other, so I can look them up at once."),
        *([] if "weather" in text else [_INTRODUCTION + "\n\nHere is the first one."]),
        *(Call("get_weather", {"city": city}) for city in cities or ["Paris", "Tokyo"]),
    ]


def _find_cities(text: str) -> list[str]:
    """Read "weather in oslo, New York and Lima today?" as three cities."""
    found = re.search(r"(?i)\b(?:in|for) ([^.?!\n]{1,200})", text)
    names = filter(None, map(str.strip, _BETWEEN_CITIES.split(found[1] if found else "")))
    return [name.title() if name.islower() else name for name in names][:4]


def _describe(call: ToolPart) -> str:
    if call.state == "output-error":
        return f"The call of {call.tool_name} did not finish."
    if call.state != "output-available":
        return "All right, I left things as they are."
    if call.tool_name == "delete_drafts":
        return f"Done: {call.output['deleted']} pretend drafts are gone."
    return "- **{city}** is {sky}, at {celsius} °C.".format(**call.output)
