"""What a long chat and a large store cost: `benchmarks/run history [CHATS]`.

Each request goes over HTTP to a server on each store, and its time is the median of several.
"""

import asyncio
import datetime
import itertools
import random
import statistics
import string
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from benchmarks.harness import manywire, run
from benchmarks.load import TOKEN
from manywire.composition import Runtime
from manywire.core import TextDelta, TextStart
from manywire.core.engine.turn import LOCAL_USER
from support.services import Postgres
from support.wire import http_client, user

_SHORT, _LONG = 100, 10_000
_REPEATS = 21
_RANDOM = random.Random(0)
_WORDS = ["".join(_RANDOM.choices(string.ascii_lowercase, k=7)) for _ in range(30_000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_QUERIES = {
    "a list page": "",
    "a word in most chats": _WORDS[0],
    "a word in 5% of them": _WORDS[100],
    "a word in 2% of them": _WORDS[250],
    "a word in 0.1% of them": _WORDS[5000],
    "a word in one": "needle",
    "a word in none": "nowhere",
    "one letter": _WORDS[0][0],
    "a common and a rare word": f"{_WORDS[0]} {_WORDS[5000]}",
    "two words, each in 5%": f"{_WORDS[100]} {_WORDS[101]}",
    "a Chinese word in 1%": "北京",
    "a word in only the oldest 10%": "bygone",
}


async def handler(ctx):
    """Begin an answer, and wait to be stopped."""
    ctx.write(TextStart("t"))
    ctx.write(TextDelta("t", "Well"))
    await asyncio.Event().wait()


def _turn(*extra):
    question = " ".join([*_RANDOM.choices(_WORDS, cum_weights=_ZIPF, k=10), *extra])
    answer = " ".join(_RANDOM.choices(_WORDS, cum_weights=_ZIPF, k=45))
    return [user(question), user(answer) | {"role": "assistant"}]


async def _fill(store, count):
    """Give one user `count` short chats and two longer ones. Another user has two such as well."""
    numbers, start = iter(range(count)), datetime.datetime(2020, 1, 1)

    async def add():
        for n in numbers:
            extra = ["needle"] * (n == 7) + ["我想去北京"] * (n % 100 == 0)
            turn = _turn(*extra, *["bygone"] * (n < count // 10))
            at, chat_id = start + datetime.timedelta(minutes=n), _RANDOM.randbytes(8).hex()
            await chats.import_chat(chat_id, turn, owner=LOCAL_USER, updated_at=at)

    async with Runtime(handler, store=store) as runtime:
        chats = runtime.chats
        for length, owner in itertools.product((_SHORT, _LONG), (LOCAL_USER.id, "other")):
            messages = [message for _ in range(length // 2) for message in _turn()]
            await chats.import_chat(f"{owner}-{length}", messages, owner=owner)
        await asyncio.gather(*(add() for _ in range(32)))
        await chats.list_chats(LOCAL_USER, query="needle")  # This waits for the index.


async def _timed(client, method, path, status=200, **options):
    began = time.perf_counter()
    response = await client.call(method, path, **options)
    await response.read()
    assert response.status == status, (path, response.status)
    return (time.perf_counter() - began) * 1000


async def _one_round(client, length):
    chat = f"{LOCAL_USER.id}-{length}"
    times = {"the last 50 messages": await _timed(client, "GET", f"/{chat}/messages?limit=50")}
    send = {"id": f"other-{length}", "messages": [user("hello")]}
    times["a refusal, 403"] = await _timed(client, "POST", "", 403, json=send)
    await (stream := await client.send(chat, "hello")).until("text-delta")
    send = {"id": chat, "messages": [user("hello")], "whenBusy": "refuse"}
    times["a refusal, 409"] = await _timed(client, "POST", "", 409, json=send)
    began = time.perf_counter()
    await (resumed := await client.resume(chat)).until("text-delta")
    times["a resume"] = (time.perf_counter() - began) * 1000
    times["a stop"] = await _timed(client, "POST", f"/{chat}/stop")
    await asyncio.gather(stream.rest(), resumed.rest())
    return times


async def _measure(name, store, count):
    await _fill(store, count)
    if name == "PostgreSQL":
        # Autovacuum would do this within minutes of such an import.
        with psycopg.connect(store, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
    async with (
        manywire({}, "--store", store, app="benchmarks.history:handler") as server,
        http_client(f"http://127.0.0.1:{server.port}", TOKEN) as client,
    ):
        print(f"\n| {name}, {count:,} chats of one user | ms | chats on the page |\n|---|---|---|")
        for title, query in _QUERIES.items():
            times = [await _timed(client, "GET", "", params={"q": query}) for _ in range(_REPEATS)]
            page = await (await client.call("GET", params={"q": query})).json()
            print(f"| {title} | {statistics.median(times):.1f} | {len(page['chats'])} |")
        rounds = {_SHORT: [], _LONG: []}
        for _, length in itertools.product(range(_REPEATS), rounds):
            rounds[length].append(await _one_round(client, length))
        print(f"\n| {name} | {_SHORT} messages, ms | {_LONG:,}, ms | ratio |\n|---|---|---|---|")
        for title in rounds[_SHORT][0]:
            short, long = (statistics.median(r[title] for r in each) for each in rounds.values())
            print(f"| {title} | {short:.1f} | {long:.1f} | {long / short:.2f} |", flush=True)


async def main(count=100_000):
    with tempfile.TemporaryDirectory() as folder:
        await _measure("SQLite", str(Path(folder, "chats.db")), count)
    with Postgres() as postgres:
        await _measure("PostgreSQL", postgres.new_database(), count)


if __name__ == "__main__":
    run(main(*map(int, sys.argv[1:])))
