"""`manywire copy`, and the version 1 fixture, before and after a copy."""

import asyncio
import functools
import sqlite3
import tracemalloc
from contextlib import closing

import psycopg
import pytest

from manywire.adapters.stores import SQLiteStore
from manywire.adapters.stores.schema import MIGRATIONS
from manywire.adapters.stores.transfer import copy_chats
from manywire.composition.storage import load_store
from manywire.core import Message, durable
from manywire.core.chats.chat import Change, Span, StoredMessage
from manywire.core.engine.turn import LOCAL_USER
from manywire.core.runs.record import RunRecord
from support.cluster import decided, summary
from support.cluster_app import handler
from support.servers import MANYWIRE, command, live
from support.services import PASSWORD
from support.shop import Shop
from support.wire import user

pytestmark = pytest.mark.anyio


async def copy(source, target):
    """Give the command's exit status and all that it printed."""
    async with command(MANYWIRE, "copy", source, target) as process:
        output = (await process.stdout.read()).decode() + process.log()
        assert PASSWORD not in output and "Traceback" not in output
        return await process.wait(), output


def new_chat(chat, owner, added=()):
    run = RunRecord(id=chat, chat_id=chat, agent="a", user_id=owner, state="ended")
    return Change(chat_id=chat, user_id=run.user_id, version=0, run=run, added=added)


def rows(path):
    with closing(sqlite3.connect(path)) as connection:
        tables = ("manywire_chats", "manywire_messages")
        return [connection.execute(f"SELECT * FROM {t} ORDER BY 1, 2").fetchall() for t in tables]


def fill_at_version_1(url, path):
    """Give a PostgreSQL database the tables of schema 1, with the rows of a SQLite store."""
    marks = {"p": "manywire_", "text": 'TEXT COLLATE "C"', "blob": "BYTEA"}
    with psycopg.connect(url) as target, closing(sqlite3.connect(path)) as source:
        target.execute("CREATE TABLE manywire_schema (version INTEGER PRIMARY KEY)")
        for statement in MIGRATIONS[0]:
            target.execute(statement.format(**marks))
        for table in ("schema", "chats", "messages", "runs", "journal"):
            for row in source.execute(f"SELECT * FROM manywire_{table}"):
                values = ", ".join(["%s"] * len(row))
                target.execute(f"INSERT INTO manywire_{table} VALUES ({values})", row)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "copied"])
async def test_a_version_1_store_serves(kind, version_1, postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    store = version_1 if kind == "sqlite" else postgres.new_database()
    if kind == "postgres":
        fill_at_version_1(store, version_1)
    if kind == "copied":
        assert await copy(version_1, store) == (0, "Chats copied: 4. Already there: 0.\n")
    # A run of schema 1 kept no record of its calls, so not even a durable handler resumes it.
    async with live(durable(functools.partial(handler)), store=store) as stranger:
        server = stranger.as_user(LOCAL_USER.id)
        assert (await stranger.call("GET", "/edited/messages")).status == 403
        listed = (await server.json("GET"))["chats"]
        assert [chat["title"] for chat in listed] == ["hold never", "first wording", "wipe disk"]
        assert (await server.send("deleted", "hello")).status == 410
        assert summary(await server.history("crashed")) == [
            "hold never",
            ("before ", "interrupted"),
        ]
        edited = summary(await server.history("edited"))
        assert edited == ["second wording 雪", ("You said: second wording 雪", "completed")]

        (tmp_path / "disk").touch()
        await server.ask("approval", decided((await server.history("approval"))[-1]))
        assert summary(await server.history("approval"))[-1] == ("It is gone.", "completed")
        assert (tmp_path / "disk.calls").read_text() == "called\n"
        assert (await server.ask("crashed", user("hello")))[-1]["type"] == "finish"
    async with (reader := load_store(store)).open():
        assert sum(bool(node.hidden) for node in await reader.outline("edited")) == 2


async def test_a_copy_takes_queued_runs_and_those_that_were_handed_over(postgres, tmp_path):
    shop, url = Shop(), postgres.new_database()
    async with live(shop.handler, store=tmp_path / "chats.db", on_busy="queue") as ann:
        await ann.send("c", "do look stall", key=1)
        await shop.reached["stall"].wait()
        await ann.send("c", queued := user("do"), key=2)
    await copy(tmp_path / "chats.db", url)
    shop.gates["stall"].set()
    async with live(shop.handler, store=url) as ann:
        await ann.ask("c", queued)
        answers = summary(await ann.history("c"))[1::2]
    assert answers == [("Half a sentence.", "completed"), ("Done.", "completed")]
    assert ([body["key"] for _, body in shop.seen], shop.effects) == ([1, 1, 2], ["look"])


async def test_a_copy_there_and_back_keeps_every_row(version_1, postgres, tmp_path):
    url, before = postgres.new_database(), rows(version_1)
    assert any(row[5] for row in before[1]) and any(row[6] != b"{}" for row in before[1])
    await copy(version_1, url)
    assert await copy(version_1, url) == (0, "Chats copied: 0. Already there: 4.\n")
    await copy(url, tmp_path / "back.db")
    assert rows(tmp_path / "back.db") == rows(version_1)


async def test_a_chat_that_differs_is_named_and_left_alone(version_1, tmp_path):
    async with (target := SQLiteStore(tmp_path / "new.db")).open():
        await target.commit(new_chat("edited", "bob"))
        status, output = await copy(version_1, target.path)
        assert status == 1 and "differs: 'edited'" in output and "copied: 3" in output
        chat = await target.load("edited", Span())
        assert (chat.owner, list(chat.messages)) == ("bob", [])


async def test_a_copy_that_cannot_work_says_why(version_1, postgres, tmp_path):
    causes = {
        "There is no store at": (tmp_path / "typo.db", tmp_path / "new.db"),
        "keeps nothing": (version_1, "memory"),
        'database "typo" does not exist': (version_1, postgres.url("typo")),
    }
    answers = await asyncio.gather(*(copy(*pair) for pair in causes.values()))
    for cause, (status, output) in zip(causes, answers, strict=True):
        assert status == 1 and cause in output
    assert not (tmp_path / "typo.db").exists() and not (tmp_path / "new.db").exists()


async def test_a_source_that_is_no_store_is_refused_and_left_as_it_was(postgres, tmp_path):
    url, empty, other = postgres.new_database(), tmp_path / "empty.db", tmp_path / "other.db"
    empty.touch()
    with closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE invoices (amount)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source in (url, empty, other):
        status, output = await copy(source, tmp_path / "new.db")
        assert status == 1 and "not a manywire store" in output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT FROM pg_tables WHERE schemaname = 'public'").rowcount


async def test_memory_does_not_grow_with_the_store(tmp_path):
    source, target = SQLiteStore(tmp_path / "a.db"), SQLiteStore(tmp_path / "b.db")
    added = [StoredMessage.of(Message.user("x" * 100_000))]
    async with source.open(), target.open():
        changes = [new_chat(f"c{n}", "ann", added) for n in range(300)]
        await asyncio.gather(*map(source.commit, changes))
        tracemalloc.start()
        try:
            copied = {chat async for chat, _ in copy_chats(source, target)}
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert len(await target.versions(copied)) == 300 and peak < 5_000_000
