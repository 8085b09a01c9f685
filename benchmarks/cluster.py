"""Two nodes on PostgreSQL and Redis against one node on SQLite: delay, and CPU time per token.

Each stream has its sender, and in the second case also a viewer who has joined the chat. In the
cluster that viewer is on the other node. Run it as `benchmarks/run cluster`.
"""

import asyncio
import statistics
import uuid
from collections import defaultdict

import click

from benchmarks import harness
from benchmarks.load import Http, Socket, send_body
from support.services import Postgres, Redis

SPREAD = 1


async def stream(first, second, delay, count, rate):
    """Give the answer as its sender on `first` got it, and then as a viewer on `second` did."""
    await asyncio.sleep(delay)
    chat = uuid.uuid4().hex
    if second:
        viewer = await Socket.open(second.port)
        viewer.send("join", id=chat)
        await viewer.joined.wait()
    sender = await Http.fetch(first.port, send_body(f"tokens={count} rate={rate}", chat))
    if not second:
        return [sender]
    await viewer.done
    viewer.close()
    return [sender, viewer]


async def measure(first, second, services, streams, count, rate):
    """Give one round's figures: microseconds a token, and milliseconds of delay."""
    groups = {"nodes": {first, second} - {None}}
    for name, service in services.items():
        groups[name] = [harness.Server(process.pid, None) for process in service.processes()]
    before = {name: sum(each.cpu() for each in group) for name, group in groups.items()}
    clients = await asyncio.gather(
        *(stream(first, second, SPREAD * n / streams, count, rate) for n in range(streams))
    )
    figures = {
        name: (sum(each.cpu() for each in group) - before[name]) * 1e6 / (streams * count)
        for name, group in groups.items()
    }
    figures["total"] = sum(figures.values())
    delays = [[client.answer().check(count).delays for client in pair] for pair in clients]
    figures["p99"] = harness.percentile([delay for pair in delays for delay in pair[-1]], 99)
    if second:
        lags = [late - early for pair in delays for early, late in zip(*pair, strict=True)]
        figures["lag"] = harness.percentile(lags, 99)
    return figures


async def compare(postgres, redis, rounds, *load):
    flags = ("--store", postgres.new_database(), "--bus", redis.url())
    services = {"Redis": redis, "PostgreSQL": postgres}
    async with (
        harness.mock_model() as env,
        harness.manywire(env) as single,
        harness.manywire(env, *flags) as first,
        harness.manywire(env, *flags) as second,
    ):
        cases = {
            ("sender alone", "one node"): (single, None, {}),
            ("sender alone", "cluster"): (first, None, services),
            ("with a viewer", "one node"): (single, single, {}),
            ("with a viewer", "cluster"): (first, second, services),
        }
        for case in cases.values():
            await measure(*case, load[0], 20, 50)  # Warms up imports and connections.
        results = defaultdict(list)
        for _ in range(rounds):
            for name, case in cases.items():
                results[name].append(await measure(*case, *load))
    show(results)


def show(results):
    columns = ("nodes", "Redis", "PostgreSQL", "total", "p99", "lag")
    print("Medians. CPU is in µs a token; p99 is ms from the model to the last client, and lag is")
    print("the p99 of how many ms later the viewer has a token than the sender.\n")
    print(f"{'':26}" + "".join(f"{column:>11}" for column in columns))
    for name, rounds in results.items():
        cells = [
            f"{statistics.median(r[column] for r in rounds):.1f}" if column in rounds[0] else "-"
            for column in columns
        ]
        print(f"{', '.join(name):26}" + "".join(f"{cell:>11}" for cell in cells))
    for case in ("sender alone", "with a viewer"):
        pairs = list(zip(results[case, "cluster"], results[case, "one node"], strict=True))
        nodes, total = (
            statistics.median(many[key] / one[key] for many, one in pairs)
            for key in ("nodes", "total")
        )
        print(f"CPU ratio, {case}: {nodes:.2f} for the nodes, {total:.2f} with both services")


@click.command()
@click.option("--rounds", default=5, show_default=True)
@click.option("--streams", default=50, show_default=True)
@click.option("--tokens", default=300, show_default=True, help="In each answer.")
@click.option("--rate", default=50, show_default=True, help="Tokens a second in each stream.")
def main(rounds, streams, tokens, rate):
    with Postgres(fsync=True) as postgres, Redis() as redis:
        harness.run(compare(postgres, redis, rounds, streams, tokens, rate))


if __name__ == "__main__":
    main()
