"""What one hostile client costs another user. Name cases to run only those.

`single` names all that make one request at a time. Their goal is a pause of at most 50 ms.

Each case gets a new server with default limits, which is killed past 1 GB of resident memory, as a
container would be. Meanwhile another user reads a stream of 50 tokens a second, and keeps starting
short chats and loading their history.
"""

import asyncio
import itertools
import os
import re
import signal
import sys
import uuid
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path

import aiohttp

from benchmarks import harness, tokens
from benchmarks.isolation_cases import CASES
from benchmarks.load import Http, send_body
from benchmarks.stalls import GOAL_MS
from support.wire import http_client, text_of

MEMORY_CAP = 1000
LONGEST_CASE = 180


def peak_memory(server):
    """Return the most resident megabytes so far, or `None` once the process has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else None


async def enforce_cap(server, figures):
    while peak := peak_memory(server):
        figures["peak"] = peak
        if peak > MEMORY_CAP:
            os.kill(server.pid, signal.SIGKILL)
            break
        await asyncio.sleep(0.01)
    figures["up"] = False


async def keep_chatting(http, figures):
    while True:
        figures["turns"] += 1
        try:
            assert text_of(await http.ask(chat := uuid.uuid4().hex, "hi")) == "ok"
            assert len(await http.history(chat)) == 2
        except (AssertionError, aiohttp.ClientError):
            figures["failed"] += 1
        await asyncio.sleep(0.25)


async def longest_stall(http):
    with suppress(aiohttp.ClientError):
        return await (await http.session.get(f"{http.url}/stall")).json()
    return {"ms": float("nan"), "where": ""}


async def measure(name, server, http):
    kind = "flood" if CASES[name][1] else "single"
    figures = {"up": True, "turns": 0, "failed": 0}
    tasks = [asyncio.create_task(enforce_cap(server, figures))]
    # The hostile client has its own process, so that its work is no part of the pause.
    command = (sys.executable, "-m", "benchmarks.isolation_cases", name, str(server.port))
    hostile = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        is_prepared = await hostile.stdout.readline() == b"begin\n"
        if not figures["up"]:
            return [name, kind, "", "", f"{figures['peak']:.0f}", "NO", "", "", "while preparing"]
        if not is_prepared:
            raise RuntimeError(f"{name} could not be prepared")
        stream = await Http.start(server.port, send_body("hi", do="pace"))
        await stream.started.wait()
        await longest_stall(http)
        tasks.append(asyncio.create_task(keep_chatting(http, figures)))
        answers, _ = await asyncio.wait_for(hostile.communicate(b"\n"), LONGEST_CASE)
        await asyncio.sleep(0.5)
        arrivals = [when for when, _ in stream.pieces] + [tokens.clock()]
        stall = await longest_stall(http)
    finally:
        for task in tasks:
            task.cancel()
        if hostile.returncode is None:
            hostile.kill()
    stream.done.cancel() or stream.done.exception()
    stream.transport.close()
    pause = max(after - before for before, after in itertools.pairwise(arrivals)) / 1000
    return [
        name,
        kind,
        f"{pause:.0f}" if figures["up"] else "",
        f"{stall['ms']:.0f}" if figures["up"] else "",
        f"{figures['peak']:.0f}",
        "yes" if figures["up"] else "NO",
        f"{figures['failed']} of {figures['turns']}",
        "its client failed" if hostile.returncode else answers.decode().strip(),
        stall["where"] if stall["ms"] > GOAL_MS else "",
    ]


async def print_cases(cases, names, columns, measure):
    """Measure the named cases, or all, each on a new server, and print a row for each."""
    if unknown := set(names) - cases.keys():
        sys.exit(f"There is no case {min(unknown)}. The cases are: {', '.join(cases)}.")
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for name in names or cases:
        command = (sys.executable, "-m", "benchmarks.isolation_app", "PORT")
        async with (
            harness.mock_model() as env,
            harness.server(*command, env=env) as server,
            http_client(f"http://127.0.0.1:{server.port}", "bob") as http,
        ):
            print(f"| {' | '.join(await measure(name, server, http))} |", flush=True)


async def main(names):
    if names == ["single"]:
        names = [name for name, (_, is_flood) in CASES.items() if not is_flood]
    columns = ["Case", "Kind", "Longest pause, ms", "Longest turn, CPU ms", "Peak MB", "Stayed up"]
    columns += ["Other's chats that failed", "Hostile client got", "Where the turn went, ms"]
    await print_cases(CASES, names, columns, measure)


if __name__ == "__main__":
    harness.run(main(sys.argv[1:]))
