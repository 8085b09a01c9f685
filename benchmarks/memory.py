"""Resident memory of `manywire serve`: with 1,000 streams open, and over 20,000 turns."""

import asyncio

from benchmarks import harness
from benchmarks.load import Http, send_body, streams


async def open_streams(server, count):
    requests = []
    for _ in range(count):
        requests.append(await Http.start(server.port, send_body("tokens=200 rate=10")))
        await requests[-1].started.wait()
    if any(request.done.done() for request in requests):
        raise AssertionError("a stream ended before all were open")
    finished, peak = asyncio.gather(*(request.done for request in requests)), 0
    while not finished.done():
        peak = max(peak, server.memory())
        await asyncio.sleep(0.2)
    for request in requests:
        request.answer().check(200)
    return peak


async def main():
    async with harness.mock_model() as env:
        async with harness.manywire(env) as server:
            await streams(server.port, 1, "tokens=20")
            idle, peak = server.memory(), await open_streams(server, 1000)
            print(f"idle: {idle:.0f} MB; 1,000 open streams: {peak:.0f} MB ({peak / idle:.2f}x)")
        async with harness.manywire(env) as server:
            sizes = []
            for batch in range(1, 401):
                for request in await streams(server.port, 50, "tokens=20"):
                    request.answer().check(20)
                if batch % 40 == 0:
                    sizes.append(server.memory())
            print("every 2,000 turns, MB:", " ".join(f"{size:.1f}" for size in sizes))
            print(f"after 20,000 turns: {sizes[-1] / sizes[0]:.2f}x the size after 2,000")


if __name__ == "__main__":
    harness.run(main())
