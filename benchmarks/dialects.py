"""A token's CPU in each dialect, and its ratio to the AI SDK's: medians of interleaved runs.

One server speaks the HTTP dialects. ACP has a process of its own, with a session for each stream.
"""

import argparse
import asyncio
import itertools
import os
import statistics
import sys
import uuid
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial

import orjson

from benchmarks import harness, tokens
from benchmarks.load import Http, send_body

BASE = "AI SDK"
GOAL = 1.2
WORKLOADS = {"paced": (50, 500, 50, 1.02, 1), "unpaced": (8, 5000, 0, 0, 5)}
"""Streams, tokens in each, tokens a second, seconds over which they begin, and samples a run.

An unpaced sample is a tenth of a second of CPU, so a steady median needs more of them.
"""
_SETTLE = 0.2


def _events(request):
    return [orjson.loads(line[6:]) for line in request.body.split(b"\n") if line[:7] == b"data: {"]


async def ai_sdk(port, prompt):
    """Like each dialect's client, it returns a function that parses the text after the run."""
    request = await Http.fetch(port, send_body(prompt))
    return lambda: "".join(e["delta"] for e in _events(request) if e["type"] == "text-delta")


async def ag_ui(port, prompt):
    thread, run, message = (uuid.uuid4().hex for _ in range(3))
    messages = [{"id": message, "role": "user", "content": prompt}]
    body = {"threadId": thread, "runId": run, "messages": messages}
    request = await Http.fetch(port, body, "/ag-ui")
    kind = "TEXT_MESSAGE_CONTENT"
    return lambda: "".join(e["delta"] for e in _events(request) if e["type"] == kind)


async def chat_completions(port, prompt):
    body = {"model": "default", "stream": True, "messages": [{"role": "user", "content": prompt}]}
    request = await Http.fetch(port, body, "/v1/chat/completions")
    return lambda: "".join(e["choices"][0]["delta"].get("content", "") for e in _events(request))


class Editor:
    """An ACP client. It decodes replies at once, and keeps the updates for later."""

    def __init__(self, process):
        self._process, self._ids = process, itertools.count()
        self._replies, self._updates, self._texts = {}, [], defaultdict(list)

    async def read(self):
        try:
            async for line in self._process.stdout:
                if b'"session/update"' in line:
                    self._updates.append(line)
                else:
                    reply = orjson.loads(line)
                    self._replies.pop(reply["id"]).set_result(reply)
        finally:
            for reply in self._replies.values():
                reply.set_result({"error": "the agent has ended"})

    async def call(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._replies[request["id"]] = waiting = asyncio.get_running_loop().create_future()
        self._process.stdin.write(orjson.dumps(request) + b"\n")
        if "error" in (reply := await waiting):
            raise AssertionError(f"{method}: {reply['error']}")
        return reply["result"]

    async def ask(self, prompt):
        made = await self.call("session/new", cwd=str(harness.ROOT), mcpServers=[])
        session, blocks = made["sessionId"], [{"type": "text", "text": prompt}]
        await self.call("session/prompt", sessionId=session, prompt=blocks)
        return partial(self._text_of, session)

    def _text_of(self, session):
        for params in (orjson.loads(line)["params"] for line in self._updates):
            if params["update"]["sessionUpdate"] == "agent_message_chunk":
                self._texts[params["sessionId"]].append(params["update"]["content"]["text"])
        self._updates.clear()
        return "".join(self._texts.pop(session))


@asynccontextmanager
async def acp_agent(env):
    """Run `manywire acp`. Gives its process as a `Server`, and the function that asks it."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 1 << 24}
    command = (harness.MANYWIRE, "acp", "benchmarks.app:handler")
    process = await asyncio.create_subprocess_exec(
        *command, cwd=harness.ROOT, env=os.environ | env, **pipes
    )
    editor = Editor(process)
    reading = asyncio.create_task(editor.read())
    try:
        await editor.call("initialize", protocolVersion=1)
        yield harness.Server(process.pid, None), editor.ask
    finally:
        process.stdin.close()
        await reading
        await process.wait()


async def measure(server, ask, streams, count, rate, spread):
    """Return the microseconds of CPU for a token. Every stream's text is checked."""

    async def one(number):
        await asyncio.sleep(spread * number / streams)
        return await ask(f"tokens={count} rate={rate}")

    before = server.cpu()
    readers = await asyncio.gather(*map(one, range(streams)))
    await asyncio.sleep(_SETTLE)
    cpu = server.cpu() - before
    for read in readers:
        tokens.check(read(), count)
    return cpu * 1e6 / (streams * count)


async def main(workloads, runs):
    samples = defaultdict(list)
    async with (
        harness.mock_model() as env,
        harness.manywire(env) as server,
        # With a data folder of its own, so that the two processes do not share a store.
        acp_agent(env | {"XDG_DATA_HOME": f"{env['XDG_DATA_HOME']}/acp"}) as acp,
    ):
        over_http = {BASE: ai_sdk, "AG-UI": ag_ui, "Chat Completions": chat_completions}
        dialects = {name: (server, partial(ask, server.port)) for name, ask in over_http.items()}
        dialects["ACP"] = acp
        for dialect in dialects.values():
            await measure(*dialect, 50, 500, 0, 0)
        for workload in workloads:
            *sizes, repeats = WORKLOADS[workload]
            for _, name in itertools.product(range(runs * repeats), dialects):
                samples[name, workload].append(cost := await measure(*dialects[name], *sizes))
                print(workload, name, f"{cost:.1f}", file=sys.stderr)
    print_table(
        {key: statistics.median(values) for key, values in samples.items()}, dialects, workloads
    )


def print_table(medians, names, workloads):
    print(f"| Dialect | {' | '.join(f'{workload}, µs/token' for workload in workloads)} |")
    print("|---" * (len(workloads) + 1) + "|")
    for name in names:
        ratios = {w: medians[name, w] / medians[BASE, w] for w in workloads}
        cells = [f"{medians[name, w]:.3g} ({ratio:.2f}x)" for w, ratio in ratios.items()]
        print(f"| {name} | {' | '.join(cells)} |")
    worst = max(cost / medians[BASE, workload] for (_, workload), cost in medians.items())
    print(f"\nThe highest ratio is {worst:.2f}. The goal is at most {GOAL}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    harness.run(main(options.workloads or WORKLOADS, options.runs))
