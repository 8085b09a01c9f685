"""Asks an installed manywire's demo in every dialect. `scripts/test-installs` runs it.

The argument says which extras are installed: `none`, `acp` or `all`. The clients use only what
manywire itself depends on.
"""

import asyncio
import importlib
import json
import pkgutil
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from manywire.transports.client import connect, spawn

MANYWIRE = str(Path(sys.executable).with_name("manywire"))
QUESTION, ANSWER = "What's the weather in Oslo?", "**Oslo** is"
TOKEN = "token"


@asynccontextmanager
async def running(*arguments):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(MANYWIRE, *arguments, stdin=pipe, stdout=pipe)
    try:
        yield process
    finally:
        process.terminate()
        await process.communicate()


async def events(http, path, **body):
    async with http.post(path, json=body) as response:
        return [json.loads(line[6:]) async for line in response.content if line[:7] == b"data: {"]


async def over_sse(http):
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": QUESTION}]}
    chunks = await events(http, "/api/chat", id=uuid.uuid4().hex, messages=[message])
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")


async def over_frames(connection):
    async with connection as client:
        return (await client.ask(uuid.uuid4().hex, QUESTION)).text


async def over_ag_ui(http, path):
    messages = [{"id": "m", "role": "user", "content": QUESTION}]
    seen = await events(http, path, threadId=uuid.uuid4().hex, runId="r", messages=messages)
    return "".join(event["delta"] for event in seen if event["type"] == "TEXT_MESSAGE_CONTENT")


async def over_chat_completions(http):
    body = {"model": "default", "messages": [{"role": "user", "content": QUESTION}], "stream": True}
    chunks = await events(http, "/v1/chat/completions", **body)
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)


async def over_acp():
    said = []

    async def call(method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        while (line := json.loads(await process.stdout.readline())).get("id") != method:
            update = line["params"]["update"]
            if update["sessionUpdate"] == "agent_message_chunk":
                said.append(update["content"]["text"])
        return line["result"]

    async with running("acp", "--store", "memory") as process:
        await call("initialize", protocolVersion=1)
        session = (await call("session/new", cwd=str(Path.cwd()), mcpServers=[]))["sessionId"]
        await call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": QUESTION}])
    return "".join(said)


async def expect_answer(name, asking):
    answer = await asking
    assert ANSWER in answer, f"{name} answered {answer!r}"
    print(f"  {name} answers")


async def ask_everywhere(has_acp):
    flags = ("--port", "0", "--token", TOKEN, "--store", "env/chats.db")
    async with asyncio.timeout(120), running("serve", *flags) as server:
        url = await anext(line.split()[-1] async for line in server.stdout if b"http://" in line)
        url, headers = url.decode(), {"Authorization": f"Bearer {TOKEN}"}
        async with aiohttp.ClientSession(url, headers=headers, raise_for_status=True) as http:
            for path in ("/", "/app.js"):
                assert await (await http.get(path)).read()
            dialects = {
                "SSE": over_sse(http),
                "WebSocket": over_frames(connect(url, token=TOKEN)),
                "sidecar": over_frames(spawn([MANYWIRE, "sidecar", "--store", "memory"])),
                "AG-UI": over_ag_ui(http, "/ag-ui"),
                "CopilotKit": over_ag_ui(http, "/copilotkit/agent/default/run"),
                "Chat Completions": over_chat_completions(http),
                **({"ACP": over_acp()} if has_acp else {}),
            }
            await asyncio.gather(*map(expect_answer, dialects, dialects.values()))


def import_everything():
    """Leave out the store's contract, which is for pytest."""
    for name in ("core", "transports", "adapters", "composition"):
        package = importlib.import_module(f"manywire.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".contract" not in module.name:
                importlib.import_module(module.name)
    print("  every module imports")


if __name__ == "__main__":
    [extras] = sys.argv[1:]
    asyncio.run(ask_everywhere(has_acp=extras != "none"))
    if extras == "all":
        import_everything()
