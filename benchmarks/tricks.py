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


async def history_when_busy(server, size=1000):
    """Load a long chat while another run never lets the event loop rest."""
    chat, busy = uuid.uuid4().hex, uuid.uuid4().hex
    messages = [*history(size), user_message("tokens=20")]
    await Http.fetch(server.port, send_body("", chat, messages=messages))
    await asyncio.sleep(1.5)
    run = await Http.start(server.port, send_body("hi", busy, busy=True))
    await run.started.wait()
    start = time.perf_counter()
    for _ in range(5):
        loaded = await Http.fetch(server.port, path=f"/api/chat/{chat}/messages")
    seconds = (time.perf_counter() - start) / 5
    await Http.fetch(server.port, path=f"/api/chat/{busy}/stop", method="POST")
    await run.done
    if len(orjson.loads(loaded.body)) != size + 2:
        raise AssertionError("the history is not whole")
    return {"ms/load": seconds * 1e3}


TRIALS = [
    ("send_now", workloads.paced, "µs/token"),
    ("frames", workloads.room, "µs/delivered token"),
    ("GIL pause", history_when_busy, "ms/load"),
    ("row packing", history_when_busy, "ms/load"),
]


async def measure(trick, workload, unit):
    """Return the median figure with the trick, and without."""
    async with AsyncExitStack() as stack:
        samples = {}
        for without in ("", trick):
            env = await stack.enter_async_context(harness.mock_model()) | {"WITHOUT": without}
            start = harness.manywire(env, app="benchmarks.tricks_app:handler")
            samples[server := await stack.enter_async_context(start)] = []
            await workloads.turns(server)
        for _ in range(_RUNS):
            for server, figures in samples.items():
                figures.append((await workload(server))[unit])
        return [statistics.median(figures) for figures in samples.values()]


async def main():
    print("| Trick | Unit | With it | Without |\n|---|---|---|---|")
    for trick, workload, unit in TRIALS:
        ours, plain = await measure(trick, workload, unit)
        print(f"| {trick} | {unit} | {ours:.3g} | {plain:.3g} ({plain / ours:.2f}x) |", flush=True)


if __name__ == "__main__":
    harness.run(main())
