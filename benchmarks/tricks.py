"""What each trick gains: its workload on a server with it and on one without, in turn."""

import asyncio
import statistics
import time
import uuid
from contextlib import AsyncExitStack

import orjson

from benchmarks import harness, workloads
from benchmarks.load import Http, history, send_body, user_message

_RUNS = 5
_BUSY_SECONDS = 4
_NO_CACHE = ("--limit", "cache_memory=1")


async def history_when_busy(server, size=6000):
    """Load a long chat from the store while another run works in turns of a few milliseconds."""
    chat = uuid.uuid4().hex
    messages = [*history(size), user_message("tokens=20")]
    await Http.fetch(server.port, send_body("", chat, messages=messages))
    await asyncio.sleep(1.5)
    run = await Http.start(server.port, send_body("hi", busy_seconds=_BUSY_SECONDS))
    await run.started.wait()
    start = time.perf_counter()
    loaded = await Http.fetch(server.port, path=f"/api/chat/{chat}/messages")
    seconds = time.perf_counter() - start
    await run.done
    if len(orjson.loads(loaded.body)) != size + 2:
        raise AssertionError("the history is not whole")
    return {"ms/load": seconds * 1e3}


TRIALS = [
    ("send_now", workloads.paced, "µs/token", statistics.median),
    ("GIL pause", history_when_busy, "ms/load", max),
]


async def measure(trick, workload, unit, pick):
    """Return the figure that `pick` chooses of the runs with the trick, and of those without."""
    async with AsyncExitStack() as stack:
        samples = {}
        for without in ("", trick):
            env = await stack.enter_async_context(harness.mock_model()) | {"WITHOUT": without}
            start = harness.manywire(env, *_NO_CACHE, app="benchmarks.tricks_app:handler")
            samples[server := await stack.enter_async_context(start)] = []
            await workloads.turns(server)
        for _ in range(_RUNS):
            for server, figures in samples.items():
                figures.append((await workload(server))[unit])
        return [pick(figures) for figures in samples.values()]


async def main():
    print("| Trick | Unit | With it | Without |\n|---|---|---|---|")
    for trick, workload, unit, pick in TRIALS:
        ours, plain = await measure(trick, workload, unit, pick)
        print(f"| {trick} | {unit} | {ours:.4g} | {plain:.4g} ({plain / ours:.2f}x) |", flush=True)


if __name__ == "__main__":
    harness.run(main())
