import asyncio
import random
import threading
from contextlib import AsyncExitStack

import anyio
import psycopg
import pytest
from structlog.testing import capture_logs

from manywire.adapters.stores import schema
from manywire.adapters.stores.postgres import PostgresStore
from manywire.core import Message, UsageError
from manywire.core.chats.chat import Change, StoredMessage
from manywire.core.protocol.errors import Unavailable
from manywire.core.runs.record import JournalEntry, Lease, RunRecord
from support.cluster import eventually, readiness, until_ready
from support.cluster_app import handler
from support.servers import live
from support.services import PASSWORD
from support.wire import text_of

pytestmark = pytest.mark.anyio
ANSWER = StoredMessage.of(Message("m", "assistant"))


def begin(chat, version=0, run=None):
    run = RunRecord(id=run or chat, chat_id=chat, agent="a", user_id="ann", state="running")
    return Change(
        chat_id=chat, user_id=run.user_id, version=version, run=run, added=[ANSWER], unblocks=True
    )


def query(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


async def test_nodes_that_start_together_migrate_once(postgres):
    url = postgres.new_database()

    async def start():
        async with (store := PostgresStore(url)).open():
            return await store.versions(["c"])

    assert await asyncio.gather(*(start() for _ in range(8))) == [{}] * 8
    assert query(url, "SELECT version FROM manywire_schema ORDER BY 1") == [(1,), (2,)]
    query(url, "INSERT INTO manywire_schema VALUES (3)")
    with pytest.raises(UsageError, match="schema version 3, from a newer manywire"):
        await start()


async def test_a_migration_may_take_longer_than_any_other_call(postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["SELECT pg_sleep(8.2)"]])

    async def start():
        async with PostgresStore(url).open():
            return query(url, "SELECT MAX(version) FROM manywire_schema")

    assert await asyncio.gather(start(), start()) == [[(3,)], [(3,)]]


async def test_only_a_migration_needs_the_right_to_create(postgres):
    url = postgres.new_database()
    limited = url.replace("manywire:", "app:")
    query(url, f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
    query(url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(UsageError, match="permission denied"):
        async with PostgresStore(limited).open():
            pass
    async with PostgresStore(url).open():
        query(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
    async with live(handler, store=limited) as server:
        assert text_of(await server.ask("c", "hello")) == "You said: hello"


async def test_a_restart_fails_no_later_call(postgres):
    async with (store := PostgresStore(postgres.new_database())).open():
        for turn in "ab":
            names = [f"{turn}{number}" for number in range(12)]
            assert all(await asyncio.gather(*(store.commit(begin(name)) for name in names)))
            assert all(chat.version for chat in await asyncio.gather(*map(store.load, names)))
            assert await store.checkpoint([Lease(name, name, 1) for name in names], []) == {}
            postgres.restart()


async def test_a_frozen_server_gives_every_caller_503_in_time(postgres):
    async with live(handler, store=postgres.new_database()) as server:
        await server.ask("c", "hello")
        with postgres.frozen(), anyio.fail_after(15):
            sends = [server.send(chat, "lost") for chat in ["c"] * 15 + [*map(str, range(200))]]
            reads = [server.call("GET", "/c/messages") for _ in range(30)]
            assert {answer.status for answer in await asyncio.gather(*sends, *reads)} == {503}
            assert (await readiness(server))[0] == 503
        await until_ready([server], store=True)
        assert text_of(await server.ask("c", "again")) == "You said: again"
        assert len(await server.history("c")) == 4


async def test_a_node_that_stalls_in_a_transaction_loses_its_locks(postgres):
    url, locked, resume = postgres.new_database(), threading.Event(), threading.Event()

    def stall(db):
        db.count("UPDATE {p}chats SET title = 'stalled'")
        locked.set()
        resume.wait(20)

    async with (first := PostgresStore(url)).open(), (second := PostgresStore(url)).open():
        await second.commit(begin("c"))
        stalled = asyncio.ensure_future(first.write(stall))
        await anyio.to_thread.run_sync(locked.wait)
        assert await second.finish(Lease("c", "c", 1), ANSWER, [], False) == "idle"
        resume.set()
        with pytest.raises(Unavailable):
            await stalled
        assert [chat.title for chat in await first.list_chats("ann", 9)] == [""]


async def test_a_lock_that_is_never_released_fails_its_waiters_in_time(postgres):
    async with (store := PostgresStore(url := postgres.new_database())).open():
        with psycopg.connect(url) as admin, anyio.fail_after(10):
            admin.execute("LOCK manywire_chats")
            commits = [store.commit(begin(str(number))) for number in range(100)]
            results = await asyncio.gather(*commits, return_exceptions=True)
        assert all(isinstance(result, Unavailable) for result in results)
        assert await store.commit(begin("0"))


async def test_writers_on_the_same_chats_never_deadlock(postgres):
    url, chance, leases = postgres.new_database(), random.Random(3), []
    chats = [f"c{number}" for number in range(12)]

    async def work(store, name):
        for turn in range(25):
            chat, run = await store.load(chance.choice(chats)), f"{chance.random()}{name}"
            if await store.commit(begin(chat.id, chat.version, run)):
                leases.append(Lease(chat.id, run, 1))
            some = chance.sample(leases[-12:], min(len(leases), 8))
            await store.checkpoint(some, [JournalEntry(s.run_id, 1, turn, [b"1"]) for s in some])
            for lease in some[:2]:
                await store.post({lease.run_id: "stop"})
                await store.finish(lease, ANSWER, [], True)
            await store.rename(chat.id, f"Turn {turn}", f"user{name}")
            await store.set_member(chat.id, f"user{turn % 9}", turn % 2)
            await store.list_chats(f"user{name}", 9, query="turn")
            if turn % 8 == 7:
                await store.erase_user(f"user{name}")
            await store.write(age_ended_runs)
            await (store.delete(chat.id) if turn == 20 else store.sweep())

    def age_ended_runs(db):
        db.count(
            """UPDATE {p}runs SET ended_at = 1
            WHERE id IN (SELECT id FROM {p}runs WHERE ended_at > 1 {skip_locked})"""
        )

    async with AsyncExitStack() as stack:
        for store in (stores := [PostgresStore(url) for _ in range(3)]):
            await stack.enter_async_context(store.open())
        # A deadlock would come out as Unavailable.
        await asyncio.gather(*(work(stores[number % 3], number) for number in range(9)))
    assert len(leases) > 20


async def test_it_keeps_to_its_connections_and_closes_them(postgres):
    url = postgres.new_database()
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'"

    async def are_closed():
        return query(url, count) == [(0,)]

    async with (store := PostgresStore(f"{url}?application_name=counted")).open():
        calls = (call for n in range(50) for call in (store.load("c"), store.commit(begin(str(n)))))
        await asyncio.gather(*calls)
        assert 2 <= query(url, count)[0][0] <= 8
    await eventually(are_closed)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://manywire:sesame@{}/postgres", "password authentication failed"),
        (f"postgresql://manywire:{PASSWORD}@{{}}/missing", 'database "missing" does not exist'),
        ("postgresql://manywire:open@sesame@{}/postgres", "%40"),
        ("postgresql://manywire:sesame/open@{}/postgres", "%2F"),
        ("postgresql://manywire:sesame%@{}/postgres", "%25"),
        ("postgresql://manywire:sesame@{}/postgres?colour=red", "unknown parameter"),
    ],
)
async def test_a_wrong_url_is_refused_without_showing_its_password(postgres, url, cause):
    with capture_logs() as logs, pytest.raises(UsageError, match=cause) as caught:
        async with PostgresStore(url.format(f"127.0.0.1:{postgres.port}")).open():
            pass
    shown = f"{caught.value} {caught.value.__cause__} {logs}"
    assert "sesame" not in shown and PASSWORD not in shown


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(UsageError, match="encoding is LATIN1"):
        async with PostgresStore(
            postgres.new_database("TEMPLATE template0 ENCODING LATIN1")
        ).open():
            pass
