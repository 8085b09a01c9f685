"""Whatever one node begins, another can join, stop or go on with."""

import asyncio
import json
import os
import random
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import pytest
import redis as redis_driver
from structlog.testing import capture_logs

from manywire.adapters.buses.redis import RedisBus
from manywire.composition import Runtime
from manywire.core import Data, Reducer, UsageError, parse_chunk
from support.cluster import decided, eventually, is_ending, says, summary
from support.cluster_app import handler
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
only_with_a_bus = pytest.mark.parametrize("kind", ["bus"])
SEEDS = range(int(os.environ.get("CLUSTER_SEEDS", 1)))  # Raise it for a longer search.


@pytest.fixture(params=["bus", "sqlite"])
def kind(request):
    """With SQLite there is no bus, so all news comes from the store."""
    return request.param


@pytest.fixture
def pair(kind, postgres, redis, tmp_path, monkeypatch):
    """Gives what opens two nodes, in this process, on which all users may do everything."""
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    store = postgres.new_database() if kind == "bus" else tmp_path / "chats.db"

    @asynccontextmanager
    async def open_pair(new_bus=RedisBus, **options):
        options |= {"store": store, "authorize": lambda *_: True}
        async with AsyncExitStack() as stack:
            buses = [new_bus(redis.url()) if kind == "bus" else None for _ in range(2)]
            yield [await stack.enter_async_context(live(handler, bus=b, **options)) for b in buses]

    return open_pair


def phases(chunks):
    return [chunk["data"] for chunk in chunks if chunk["type"] == "data-phase"]


async def joined(socket, chat="c", **fields):
    member = await socket.request("join", id=chat, **fields)
    await member.frame("history")
    return member


async def until_shown(member, history):
    while True:
        shown = []
        for frame in member.frames:
            if frame["type"] == "history":
                shown[frame["from"] :] = frame["messages"]
        if shown == history:
            return
        await member.frame("history")


def answers(chunks):
    """Fold whole streams, one after another. A gap or an overlap raises or changes the text."""
    reducer = None
    for chunk in chunks:
        assert (chunk["type"] == "start") == (reducer is None), chunk
        reducer = Reducer() if reducer is None else reducer
        reducer.apply(parse_chunk(chunk))
        if is_ending(chunk):
            yield reducer.message.to_wire()
            reducer = None
    assert reducer is None


async def test_a_resume_gets_the_whole_answer_and_no_old_transient_data(pair, tmp_path, oracle):
    async with pair() as (a, b):
        sent = await a.send("c", "hold go")
        await sent.until(says("before"))
        assert summary(await b.history("c")) == ["hold go"]
        resumed = await b.resume("c")
        await resumed.until(says("before"))
        (tmp_path / "go").touch()
        here, there = await oracle.fold([await sent.rest(), await resumed.rest()])
        assert here["messages"][-1] == there["messages"][-1] == (await b.history("c"))[-1]
        assert text_of(resumed.seen) == "before after" and "first" not in phases(resumed.seen)


async def test_resumes_at_any_moment_have_no_gap_and_no_repeat(pair):
    async with pair() as (a, b):
        sent, views = await a.send("c", "count"), []
        for number in range(5, 120, 8):
            await sent.until(says(f"{number} "))
            views.append(await b.resume("c"))
            if number < 80:  # The next one then needs a new mirror.
                await views[-1].until(says(f"{number} "))
                assert text_of(views[-1].seen).split()[:number] == [*map(str, range(number))]
                views.pop().drop()
        assert await b.stop("c")
        whole = text_of(await sent.rest())
        assert [text_of(await view.rest()) for view in views] == [whole] * 5
        assert summary(await b.history("c")) == ["count", (whole, "stopped")]


async def test_a_member_sees_every_turn_as_a_run(pair, kind):
    async with pair() as (a, b), b.socket() as socket:
        member = await joined(socket)
        for text in ("one", "two"):
            member.seen.clear()
            await a.ask("c", text)
            assert (await member.until(is_ending))["type"] == "finish"
            assert text_of(member.seen) == f"You said: {text}"
        await until_shown(member, await a.history("c"))
        if kind == "bus":
            member.seen.clear()
            await a.send("c", "hold never")
            assert (await member.until("data-phase"))["data"] == "first"


async def test_a_stop_returns_once_the_answer_is_saved(pair):
    async with pair() as (a, b):
        sent = await a.send("c", "hold never")
        await sent.until(says("before"))
        assert await b.stop("c")
        assert summary(await b.history("c")) == ["hold never", ("before ", "stopped")]
        assert (await sent.rest())[-1]["type"] == "abort"
        assert not await b.stop("c")


async def test_a_user_interrupts_their_own_run_and_another_waits(pair, tmp_path):
    async with pair() as (a, b):
        first = await a.send("c", "hold never")
        await first.until(says("before"))
        second = await b.send("c", "hold go")
        assert (await first.rest())[-1]["type"] == "abort"
        await second.until(says("before"))
        third = await a.as_user("bob").send("c", "mine")
        (tmp_path / "go").touch()
        await third.rest()
        assert summary(await b.history("c"))[1::2] == [
            ("before ", "stopped"),
            ("before after", "completed"),
            ("You said: mine", "completed"),
        ]


@only_with_a_bus
async def test_a_stop_overtakes_the_users_message_that_waits_on_another_node(pair):
    async with pair() as (a, b):
        sent = await a.send("c", "hold never")
        await sent.until(says("before"))
        bobs = await a.as_user("bob").send("c", "two")
        cats = await a.as_user("cat").send("c", "three")
        assert await b.as_user("bob").stop("c")
        endings = [(await stream.rest())[-1]["type"] for stream in (sent, bobs, cats)]
        assert endings == ["abort", "abort", "finish"]
        assert summary(await b.history("c"))[2:4] == ["two", ("", "stopped")]


async def test_sends_at_once_all_get_their_turn(pair):
    async with pair(on_busy="queue") as servers:
        texts = [f"n{number}" for number in range(8)]
        await asyncio.gather(*(servers[n % 2].ask("c", text) for n, text in enumerate(texts)))
        history = summary(await servers[0].history("c"))
        assert sorted(history[::2]) == texts
        assert history[1::2] == [(f"You said: {text}", "completed") for text in history[::2]]


async def test_a_repeated_send_starts_one_run(pair, tmp_path):
    async with pair() as (a, b):
        message = user("hold go")
        streams = await asyncio.gather(*(server.send("c", message) for server in (a, b, a, b)))
        (tmp_path / "go").touch()
        views = [*[await stream.rest() for stream in streams], await b.ask("c", message)]
        assert {(chunks[0]["messageId"], text_of(chunks)) for chunks in views} == {
            ((await a.history("c"))[1]["id"], "before after")
        }
        assert len(await a.history("c")) == 2


async def test_an_approval_decided_on_two_nodes_at_once_runs_once(pair, tmp_path):
    async with pair() as (a, b):
        await a.ask("c", "wipe disk")
        answer = decided((await b.history("c"))[-1])
        streams = await asyncio.gather(a.send("c", answer), b.send("c", answer))
        assert sorted(stream.status for stream in streams) == [200, 409]
        (tmp_path / "disk").touch()
        await min(streams, key=lambda stream: stream.status).rest()
        assert summary(await a.history("c"))[-1] == ("It is gone.", "completed")
        assert (tmp_path / "disk.calls").read_text() == "called\n"


async def test_deleting_ends_the_run_and_the_members_elsewhere(pair):
    async with pair() as (a, b), a.socket() as socket:
        member = await joined(socket)
        sent = await a.send("c", "hold never")
        await sent.until(says("before"))
        assert (await b.call("DELETE", "/c")).status == 204
        assert (await sent.rest())[-1]["type"] == "abort"
        assert (await member.frame("error"))["code"] == "deleted"
        assert (await a.send("c", "again")).status == 410


async def until_present(member, names):
    present = {}
    while True:
        for frame in member.frames:
            if frame["type"] == "presence":
                present |= {entry["connection"]: entry["name"] for entry in frame["joined"]}
                present = {key: name for key, name in present.items() if key not in frame["left"]}
        if sorted(present.values()) == names:
            return
        await member.frame("presence")


@only_with_a_bus
async def test_presence_and_broadcasts_cross_nodes(pair):
    async with pair() as (a, b), a.socket() as socket:
        member = await joined(socket, name="Ann")
        for name in ("Bob", "Bob again"):
            async with b.socket() as other:
                await until_present(await joined(other, name=name), ["Ann", name])
                await until_present(member, ["Ann", name])
        await until_present(member, ["Ann"])
        b.runtime.broadcast("c", Data("notice", "hello\nall"))
        assert (await member.until("data-notice"))["data"] == "hello\nall"


@only_with_a_bus
async def test_an_abort_spares_a_run_that_is_watched_elsewhere(pair, tmp_path):
    async with pair() as (a, b), a.socket() as socket, b.socket() as other:
        member = await joined(other)
        sent = await socket.send("c", "hold go")
        await member.until(says("before"))
        await socket.send_raw(json.dumps({"type": "abort", "requestId": sent.id}))
        await (await socket.request("history", id="c")).frame("result")
        (tmp_path / "go").touch()
        assert (await member.until(is_ending))["type"] == "finish"


@only_with_a_bus
async def test_a_run_is_on_the_bus_only_while_another_node_follows_it(pair, redis, tmp_path):
    def published():
        return server.info("commandstats")["cmdstat_publish"]["calls"]

    with redis_driver.Redis.from_url(redis.url()) as server:
        async with pair() as (a, b):
            sent, counting = await a.send("c", "hold go"), await a.send("d", "count")
            await counting.until(says("90 "))
            before = published()
            await counting.until(says("140 "))
            assert published() - before < 20
            resumed = await b.resume("c")
            await resumed.until(says("before"))
            watching = await b.resume("d")
            await watching.until(says("200 "))
            assert published() - before > 30
            (tmp_path / "go").touch()
            assert phases(await resumed.rest()) == ["second"]
            for stream in (sent, counting, watching):
                stream.drop()


class LossyBus(RedisBus):
    """Drops each message for which `loses` is true."""

    def __init__(self, url, loses):
        super().__init__(url)
        self.loses = loses

    def publish(self, topic, message):
        if not self.loses(message):
            super().publish(topic, message)


@only_with_a_bus
async def test_a_viewer_ends_although_the_last_messages_were_dropped(pair, tmp_path):
    gate = tmp_path / "go"
    async with pair(lambda url: LossyBus(url, lambda _: gate.exists())) as (a, b):
        sent = await a.send("c", "hold go")
        resumed = await b.resume("c")
        await resumed.until(says("before"))
        gate.touch()
        with anyio.fail_after(10):
            assert (await resumed.rest())[-2:] == (await sent.rest())[-2:]
        assert text_of(resumed.seen) == "before after" and "second" not in phases(resumed.seen)


@pytest.mark.parametrize(("kind", "loss"), [("bus", 0), ("bus", 0.3), ("sqlite", 1)])
@pytest.mark.parametrize("seed", SEEDS)
async def test_under_random_use_every_view_is_the_stored_answer(pair, loss, seed):
    chance = random.Random(seed)

    async def use(servers, chat):
        async with servers[0].socket() as first, servers[1].socket() as second:
            members, streams = [await joined(first, chat), await joined(second, chat)], []
            for _ in range(8):
                server = chance.choice(servers)
                match chance.choice(["count", "count", "hello", "resume", "resume", "stop"]):
                    case "resume":
                        streams.append(await server.resume(chat))
                    case "stop":
                        await server.stop(chat)
                    case text:
                        streams.append(await server.send(chat, text))
                await anyio.sleep(chance.choice([0, 0.01, 0.2]))
            # Queued sends begin in any order, so one that counts may still be to come.
            reading = asyncio.gather(*(s.rest() for s in streams if s.status != 204))
            while not reading.done():
                await chance.choice(servers).stop(chat)
                await asyncio.wait([reading], timeout=0.1)
            history = await servers[0].history(chat)
            for member in members:
                await until_shown(member, history)
            for chunks in (*reading.result(), *(member.seen for member in members)):
                assert all(answer in history for answer in answers(chunks))

    with capture_logs() as logs:
        async with pair(lambda url: LossyBus(url, lambda _: chance.random() < loss)) as servers:
            await asyncio.gather(*(use(servers, f"c{number}") for number in range(8)))
    assert logs == []


@only_with_a_bus
async def test_nothing_is_left_in_redis(pair, redis):
    async def is_unsubscribed():
        return not server.pubsub_channels("*:c")

    with redis_driver.Redis.from_url(redis.url()) as server:
        async with pair() as (a, b):
            async with b.socket() as first, b.socket() as second:
                members = [await joined(first), await joined(second)]
                await a.ask("c", "hello")
                for member in members:
                    await member.until("finish")
                assert server.pubsub_numsub("manywire:0:run:c") == [(b"manywire:0:run:c", 1)]
            await eventually(is_unsubscribed)
            assert server.dbsize() == 0


@pytest.mark.parametrize("store", ["memory", "chats.db"])
async def test_a_bus_without_a_shared_store_is_refused(store, redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="postgresql://"):
        async with Runtime(handler, store=store, bus=redis.url()):
            pass
