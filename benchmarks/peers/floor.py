"""The least that a Python server does for these workloads, on the libraries that manywire uses.

It relays text and tool calls between uvicorn and aiohttp. It has no store, limit, deadline, check
or message, so what it costs is a floor under manywire's figures and not a rival's figure.
"""

import functools
import os

import aiohttp
import orjson

from benchmarks.tools import INSTRUCTIONS, TOOLS

URL = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SPECS = [
    {"type": "function", "function": {"name": t.__name__, "parameters": SCHEMA}} for t in TOOLS
]
FUNCTIONS = {tool.__name__: tool for tool in TOOLS}


@functools.cache
def session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    pieces = [await receive()]
    while pieces[-1].get("more_body"):
        pieces.append(await receive())
    messages = [{"role": "system", "content": INSTRUCTIONS}]
    for message in orjson.loads(b"".join(piece["body"] for piece in pieces))["messages"]:
        messages.append({"role": message["role"], "content": message["parts"][-1]["text"]})

    async def write(chunk, more=True):
        event = b"data: %b\n\n" % orjson.dumps(chunk)
        await send({"type": "http.response.body", "body": event, "more_body": more})

    await send({"type": "http.response.start", "status": 200})
    while call := await take_step(messages, write):
        function = call["function"]
        result = await FUNCTIONS[function["name"]](**orjson.loads(function["arguments"]))
        await write({"type": "tool-output-available", "toolCallId": call["id"], "output": result})
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "content": orjson.dumps(result).decode()})
    await write({"type": "finish"}, more=False)


async def take_step(messages, write):
    """Relay the text of one model call, and return its tool call if it has one."""
    call, rest = None, b""
    body = orjson.dumps({"messages": messages, "tools": SPECS, "stream": True})
    async with session().post(URL, data=body) as response:
        async for data in response.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            found = (orjson.loads(event[6:]) for event in events if event != b"data: [DONE]")
            deltas = [choice["delta"] for event in found for choice in event["choices"]]
            for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
                if call:
                    call["function"]["arguments"] += piece["function"]["arguments"]
                call = call or piece
            if text := "".join(delta.get("content", "") for delta in deltas):
                await write({"type": "text-delta", "id": "text", "delta": text})
    return call
