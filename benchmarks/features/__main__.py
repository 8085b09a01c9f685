"""Each feature's server CPU and longest pause, through each interface and at two sizes.

A cell has the CPU milliseconds at the usual size and at ten times that. The pause is the longest
turn of the event loop at the larger size, in whichever interface was worst. Each is the least of
up to five tries, since whatever else runs on the machine can only add to it. The first row of a
kind also loads its code, so the usual size always has two.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import orjson

from benchmarks import harness, tokens
from benchmarks.features.clients import over_frames, over_http
from benchmarks.features.jobs import EVERY as INTERFACES
from benchmarks.stalls import GOAL_MS
from support.ports import reserved_port
from support.services import Postgres
from support.wire import Frames, http_client, text_of

_MOST_TRIES = 5


class App:
    """A running `app.py`, with a client for each of its interfaces."""

    def __init__(self, process, http, socket):
        async def write(line):
            process.stdin.write(line.encode() + b"\n")

        self._server, self._http = harness.Server(process.pid, None), http
        self._frames = {"WebSocket": socket, "stdio": Frames(write, process.stdout.readline)}

    async def ask(self, method, **arguments):
        return await _ask(self._http, method, **arguments)

    async def measure(self, job, interface):
        """Carry the job out, check its results, and return its CPU seconds and its stall."""
        await self.ask("settle")
        if interface == "runtime.chats":
            cpu, stall, results = (await self.ask("perform")).values()
        else:
            before = self._server.cpu()
            if interface == "HTTP":
                results = await over_http(self._http, job["work"])
            else:
                results = await over_frames(self._frames[interface], job["work"])
            cpu, stall = self._server.cpu() - before, await self.ask("settle")
        if (count := (found := orjson.dumps(results).decode()).count(job["text"])) != job["count"]:
            raise AssertionError(f"{job['text']} came {count} times in ...{found[-500:]}")
        if job["tokens"]:
            tokens.check(text_of(results[0]), job["tokens"])
        return cpu, stall


async def _ask(http, method, **arguments):
    url = f"{http.url}/bench/{method}"
    async with http.session.post(url, json=arguments, raise_for_status=True) as response:
        return orjson.loads(await response.read())


@asynccontextmanager
async def run_app(env, store):
    async with AsyncExitStack() as stack:
        port = stack.enter_context(reserved_port())
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.features.app", str(port), store),
            cwd=harness.ROOT,
            env=os.environ | env,
            stdin=PIPE,
            stdout=PIPE,
            limit=1 << 28,
        )
        stack.push_async_callback(process.wait)
        stack.callback(process.kill)
        http = await stack.enter_async_context(http_client(f"http://127.0.0.1:{port}", None))
        await process.stdout.readline()
        while process.returncode is None:
            with suppress(aiohttp.ClientConnectorError):
                await _ask(http, "cases")
                break
            await asyncio.sleep(0.05)
        yield App(process, http, await stack.enter_async_context(http.socket(compression=None)))


async def measure_row(app, name, case, size, seconds, least):
    """Return the least CPU milliseconds by interface, and the worst interface's stall."""
    job, cpus, stalls = None, {}, []
    for interface in case["interfaces"]:
        samples = []
        deadline = time.monotonic() + seconds
        while len(samples) < least or (len(samples) < _MOST_TRIES and time.monotonic() < deadline):
            if not (job and case["repeats"]):
                job = await app.ask("prepare", name=name, size=size)
            samples.append(await app.measure(job, interface))
        cpus[interface] = min(cpu for cpu, _ in samples) * 1e3
        stalls.append(min((stall for _, stall in samples), key=_held))
    return cpus, max(stalls, key=_held)


def _held(stall):
    return stall["held_ms"]


def format_row(name, size, usual, large, stall):
    def figure(ms):
        return f"{ms:.{int(ms < 10)}f}"

    cells = [f"{figure(usual[i])} → {figure(large[i])}" if i in usual else "" for i in INTERFACES]
    growth = max(large[interface] / usual[interface] for interface in usual)
    cause = f" ({stall['where']})" if _held(stall) > GOAL_MS else ""
    cells += [f"{growth:.1f}x", f"{_held(stall):.0f}{cause}"]
    return f"| {name} | {size:,} | {' | '.join(cells)} |"


async def main(words, seconds, postgres):
    async with AsyncExitStack() as stack:
        if postgres:
            store = stack.enter_context(Postgres()).new_database()
        else:
            store = f"{stack.enter_context(tempfile.TemporaryDirectory())}/chats.db"
        env = await stack.enter_async_context(harness.mock_model())
        app = await stack.enter_async_context(run_app(env, store))
        columns = ["Feature", "Size", *INTERFACES, "Growth", "Pause, ms"]
        print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        for name, case in (await app.ask("cases")).items():
            if not words or any(word.lower() in name.lower() for word in words):
                usual, _ = await measure_row(app, name, case, case["size"], seconds, 2)
                large, stall = await measure_row(
                    app, name, case, 10 * case["size"], seconds, 1 + case["repeats"]
                )
                print(format_row(name, case["size"], usual, large, stall), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("features", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the features whose names have these")
    parser.add_argument("--seconds", type=float, default=0.15, help="how long to try each figure")
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL, not SQLite")
    harness.run(main(**vars(parser.parse_args())))
