"""Each feature's server CPU at a usual size and at ten times that, with the ratio of the two."""

import argparse
import asyncio
import base64
import os
import statistics
import tempfile
import uuid
from contextlib import asynccontextmanager

import orjson

from benchmarks import harness, tokens
from benchmarks.load import Answer, Http, Socket, send_body, streams, user_message
from manywire.adapters.stores import SQLiteStore
from manywire.core.chats.chat import Change
from manywire.core.runs.record import RunRecord

APP = "benchmarks.feature_app:handler"
_RUNS = 5


class Bench:
    """The servers. A case does its measured part in `async with bench.timed()`."""

    def __init__(self, env, server, sidecar):
        self.env, self.server, self.port, self.sidecar = env, server, server.port, sidecar

    @asynccontextmanager
    async def timed(self, server=None):
        server = server or self.server
        # A search waits for the index, which would otherwise work on earlier messages meanwhile.
        await Http.fetch(self.port, path="/api/chat?q=x")
        before = server.cpu()
        yield
        await asyncio.sleep(0.02)
        self.cpu = server.cpu() - before

    async def ask(self, text, results=0, count=20, **body):
        """Time one send, and check its tool results and its text."""
        async with self.timed():
            request = await Http.fetch(self.port, send_body(f"{text} tokens={count}", **body))
        chunks = [chunk for _, chunk in request.answer().check(count).chunks]
        final = [
            c for c in chunks if c["type"] == "tool-output-available" and "preliminary" not in c
        ]
        if len(final) != results:
            raise AssertionError(f"{len(final)} tool results, not {results}")


async def sse(bench, size):
    await bench.ask("rate=200", count=size)


async def websocket(bench, size):
    socket = await Socket.open(bench.port)
    async with bench.timed():
        socket.send("send", **send_body(f"tokens={size} rate=200"))
        await socket.done
    socket.close()
    socket.answer().check(size)


async def stdio(bench, size):
    frame = {"type": "send", "requestId": "r", **send_body(f"tokens={size} rate=200")}
    chunks = []
    async with bench.timed(harness.Server(bench.sidecar.pid, None)):
        bench.sidecar.stdin.write(orjson.dumps(frame) + b"\n")
        while chunk := orjson.loads(await bench.sidecar.stdout.readline()).get("chunk"):
            chunks.append((0, chunk))
    Answer(0, chunks).check(size)


async def merges(bench, size):
    async with bench.timed():
        request = await Http.fetch(
            bench.port, send_body("tokens=20", handler="merged", sources=size)
        )
    parts = {}
    for _, chunk in request.answer().chunks:
        if chunk["type"] == "text-delta":
            parts[chunk["id"]] = parts.get(chunk["id"], "") + chunk["delta"]
    for text, _ in zip(parts.values(), range(size), strict=True):
        tokens.check(text, 20)


async def approvals(bench, size):
    body = send_body(f"calls={size} tokens=20", handler="approvals")
    async with bench.timed():
        await Http.fetch(bench.port, body)
        history = await Http.fetch(bench.port, path=f"/api/chat/{body['id']}/messages")
        paused = orjson.loads(history.body)[-1]
        for part in paused["parts"][1:]:
            part["state"], part["approval"]["approved"] = "approval-responded", True
        request = await Http.fetch(bench.port, body | {"messages": [paused]})
    request.answer().check(20)


async def replay(bench, size):
    body = send_body(f"tokens={size}")
    await Http.fetch(bench.port, body)
    async with bench.timed():
        request = await Http.fetch(bench.port, path=f"/api/chat/{body['id']}/stream")
    request.answer().check(size)


async def long_chat(bench, size):
    chat, messages = uuid.uuid4().hex, [user_message("word " * 50) for _ in range(size)]
    for message in messages[1::2]:
        message["role"] = "assistant"
    messages.append(user_message("tokens=20"))
    await Http.fetch(bench.port, {"id": chat, "messages": messages})
    await bench.ask("", chat=chat, messages=[*messages, user_message("tokens=20")])


async def attachment(bench, size):
    url = "data:image/png;base64," + base64.b64encode(os.urandom(size * 10**6)).decode()
    part = {"type": "file", "mediaType": "image/png", "url": url}
    await bench.ask("", messages=[user_message("tokens=20", part)])


def new_chat(chat_id):
    run = RunRecord(id=chat_id, chat_id=chat_id, user_id="local", agent="agent", state="ended")
    return Change(chat_id=chat_id, version=0, user_id="local", run=run, title=chat_id)


async def listing(bench, size):
    with tempfile.TemporaryDirectory() as folder:
        async with (store := SQLiteStore(f"{folder}/chats.db")).open():
            for start in range(0, size, 1000):
                ids = map(str, range(start, start + 1000))
                await asyncio.gather(*(store.commit(new_chat(id)) for id in ids))
        async with harness.manywire(bench.env, "--store", store.path) as server:
            await Http.fetch(server.port)
            async with bench.timed(server):
                page = orjson.loads((await Http.fetch(server.port)).body)
    if len(page["chats"]) != 50:
        raise AssertionError("the page is not full")


CASES = {
    "SSE, tokens one by one": (100, sse),
    "WebSocket, tokens one by one": (100, websocket),
    "stdio, tokens one by one": (100, stdio),
    "parallel tool calls": (25, lambda bench, n: bench.ask(f"calls={n}", n)),
    "steps with a call each": (20, lambda b, n: b.ask(f"calls=1 steps={n}", n, handler="steps")),
    "argument deltas": (10_000, lambda bench, n: bench.ask(f"calls=1 pieces={n}", 1)),
    "sub-agents": (10, lambda b, n: b.ask(f"calls={n} tool=helper", n, handler="sub-agents")),
    "merged agents": (10, merges),
    "approvals": (10, approvals),
    "MCP calls": (20, lambda b, n: b.ask(f"calls={n} tool=notes__add", n, handler="mcp")),
    "pydantic-ai, tokens": (500, lambda bench, n: bench.ask("", count=n, handler="pydantic-ai")),
    "LangGraph, tokens": (500, lambda bench, n: bench.ask("", count=n, handler="langgraph")),
    "replay, tokens": (20_000, replay),
    "a send, messages in the chat": (100, long_chat),
    "a send, MB attached": (2, attachment),
    "a page of the list, chats stored": (10_000, listing),
}


async def median_cpu(bench, case, size):
    samples = []
    for _ in range(1 if case is listing else _RUNS):
        await case(bench, size)
        samples.append(bench.cpu * 1e3)
    return statistics.median(samples)


async def main(words):
    async with harness.mock_model() as env, harness.manywire(env, app=APP) as server:
        pipe = asyncio.subprocess.PIPE
        sidecar = await asyncio.create_subprocess_exec(
            *(harness.MANYWIRE, "sidecar", "benchmarks.app:handler"),
            cwd=harness.ROOT,
            env=os.environ | env,
            stdin=pipe,
            stdout=pipe,
        )
        await sidecar.stdout.readline()
        await streams(server.port, 20, "tokens=20")
        bench = Bench(env, server, sidecar)
        print("| Feature | Size | CPU ms | At ten times | Ratio |\n|---|---|---|---|---|")
        for name, (size, case) in CASES.items():
            if not words or any(word in name for word in words):
                usual, large = [await median_cpu(bench, case, n) for n in (size, 10 * size)]
                print(f"| {name} | {size:,} | {usual:.1f} | {large:.1f} | {large / usual:.1f}x |")
        sidecar.stdin.close()
        await sidecar.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the features whose names have these")
    harness.run(main(parser.parse_args().words))
