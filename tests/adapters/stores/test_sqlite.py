import asyncio
import os
import random
import re
import sqlite3
import stat
from contextlib import closing, suppress

import attrs
import pytest

from manywire.adapters.stores import SQLiteStore
from manywire.core import Message, UsageError
from manywire.core.chats.chat import Change, Span, StoredMessage
from manywire.core.chats.contract.base import stored
from manywire.core.runs.record import JournalEntry, Lease, RunRecord
from support.cluster import summary
from support.cluster_app import handler
from support.servers import live

pytestmark = pytest.mark.anyio


def question(chat, text):
    added = [stored("q", text), stored("m", "", 1)]
    run = RunRecord(id=chat, chat_id=chat, agent="a", user_id="ann", state="running")
    return Change(
        chat_id=chat, user_id=run.user_id, version=0, title=text[:80], added=added, run=run
    )


def on_disk(store):
    # Only while nothing writes, since closing the file drops this process's locks on it.
    return b"".join(path.read_bytes() for path in store.path.parent.glob("*.db*") if path.is_file())


async def test_a_newer_version_is_refused_and_left_as_it_is(version_1):
    with closing(sqlite3.connect(version_1)) as connection, connection:
        connection.execute("INSERT INTO manywire_schema VALUES (3)")
    before = version_1.read_bytes()
    with pytest.raises(UsageError, match=r"schema version 3, from a newer manywire.*Upgrade"):
        async with SQLiteStore(version_1).open():
            pass
    assert version_1.read_bytes() == before


async def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "notes.txt").write_text("Some notes.\n" * 20)
    with pytest.raises(UsageError, match=r"notes\.txt as a SQLite store: file is not a database"):
        async with SQLiteStore(path).open():
            pass
    assert path.read_text() == "Some notes.\n" * 20


async def test_a_sqlite_that_is_too_old_is_refused_at_the_start(db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    with pytest.raises(UsageError, match=r"needs 3\.30 or later"):
        async with SQLiteStore(db).open():
            pass


async def test_no_commit_or_checkpoint_overlaps_another_connections(db, monkeypatch):
    """A commit may checkpoint, and old SQLite can lose pages if another connection writes then."""
    connect, unguarded, seen = sqlite3.connect, [], set()

    def traced(path, **options):
        def check(statement):
            nonlocal is_writing
            if statement.startswith("BEGIN"):
                is_writing = statement == "BEGIN IMMEDIATE"
            if (is_writing and statement == "COMMIT") or re.match("VACUUM|PRAGMA wal_c", statement):
                seen.add(statement)
                with closing(connect(f"{db}-lock", timeout=0)) as other, suppress(sqlite3.Error):
                    other.execute("BEGIN IMMEDIATE")
                    unguarded.append(statement)

        connection, is_writing = connect(path, **options), False
        if path == db:
            connection.set_trace_callback(check)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with (store := SQLiteStore(db)).open():
        await store.commit(question("c", "hello"))
        await store.delete("c")
    assert (seen, unguarded) == ({"COMMIT", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"}, [])


async def test_only_its_user_can_reach_the_files(tmp_path):
    mask = os.umask(0)
    try:
        async with (store := SQLiteStore(tmp_path / "new" / "chats.db")).open():
            await store.commit(question("c", "hello"))
            paths = [store.path.parent, *store.path.parent.iterdir()]
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}
    finally:
        os.umask(mask)
    files = {f"chats.db{end}": 0o600 for end in ("", "-wal", "-shm", "-reserve", "-lock")}
    assert modes == files | {"new": 0o700, "chats.db-nodes": 0o700}


async def fill(store):
    """Store finished chats of many sizes, and give their ids."""
    chance = random.Random(1)
    chats = [f"{chance.choice(['keep', 'drop'])}{number}" for number in range(400)]

    async def talk(chat):
        text = f"private-{chat} " * chance.choice([1, 5, 40, 900])
        await store.commit(question(chat, text))
        await store.checkpoint([Lease(chat, chat, 1)], [JournalEntry(chat, 1, 1, [text.encode()])])
        answer = Message("m", "assistant", metadata=text, notes={"seen": text})
        await store.finish(
            Lease(chat, chat, 1), attrs.evolve(StoredMessage.of(answer), position=1), [], False
        )

    await asyncio.gather(*map(talk, chats))
    return chats


async def test_a_large_file_is_rebuilt_once_no_run_is_live(tmp_path):
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        await store.commit(question("large", "x" * 20_000_000))
        chats = await fill(store)
        await asyncio.gather(*(store.delete(chat) for chat in chats if chat.startswith("drop")))
        await store.indexer.catch_up()
        size = store.path.stat().st_size
        await store.sweep()
        assert store.path.stat().st_size == size
        await store.finish(Lease("large", "large", 1), stored("m", "", 1), [], False)
        await store.sweep()
        assert store.path.stat().st_size < size
        assert on_disk(store).count(b"private-drop") == 0


async def test_deleted_text_is_gone_from_the_files(tmp_path):
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        chats = await fill(store)
        await asyncio.gather(*(store.delete(chat) for chat in chats if chat.startswith("drop")))
        assert on_disk(store).count(b"private-drop") == 0
        kept = [chat for chat in chats if chat.startswith("keep")]
        for chat in kept[:50]:
            await store.delete(chat)
    data = on_disk(store)
    assert [chat for chat in kept if f"private-{chat} ".encode() in data] == kept[50:]


async def test_a_reader_only_delays_the_erasing(tmp_path):
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        await store.commit(question("c", "private"))
        with closing(sqlite3.connect(store.path)) as backup:
            backup.executescript("BEGIN; SELECT * FROM manywire_messages")
            await store.delete("c")
        await store.sweep()
        assert b"private" not in on_disk(store)


async def test_a_sweep_drops_only_the_runs_that_ended_long_ago(tmp_path):
    async def talk(chat):
        await store.commit(question(chat, "hello"))
        await store.checkpoint([Lease(chat, chat, 1)], [JournalEntry(chat, 1, 1, [b"1"])])

    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        await asyncio.gather(*map(talk, ["live", *map(str, range(450))]))
        await store.write(lambda db: db.count("UPDATE {p}runs SET ended_at = 1 WHERE id != 'live'"))
        await store.sweep()
        assert await store.read(lambda db: db.rows("SELECT run_id FROM {p}journal")) == [("live",)]
        assert len((await store.load("7", Span())).messages) == 2


async def test_one_calls_failure_is_not_that_of_its_batch(tmp_path):
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        calls = [store.commit(question(chat, "hello")) for chat in ("a", "\ud800", "b")]
        first, failure, last = await asyncio.gather(*calls, return_exceptions=True)
        assert first is last is True and isinstance(failure, UnicodeError)
        assert await store.versions(["a", "b"]) == {"a": 1, "b": 1}


async def test_an_unreadable_journal_does_not_keep_a_chat_busy(version_1):
    with closing(sqlite3.connect(version_1)) as connection, connection:
        connection.execute(
            """INSERT INTO manywire_journal
            SELECT id, 99, ? FROM manywire_runs WHERE ended_at IS NULL""",
            [b'{"type":"from-the-future"}'],
        )
    async with live(handler, store=version_1, authorize=lambda *_: True) as server:
        assert summary(await server.history("crashed"))[-1] == ("before ", "interrupted")


async def test_deletions_during_a_backup_fail_no_other_chat_and_rebuild_once(tmp_path):
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        chats = [str(number) for number in range(12)]
        await asyncio.gather(*(store.commit(question(chat, "private")) for chat in chats))
        with closing(sqlite3.connect(store.path)) as backup:
            backup.executescript("BEGIN; SELECT * FROM manywire_messages")
            deleting, count = asyncio.gather(*map(store.delete, chats)), 0
            while not deleting.done():
                assert await store.commit(question(f"other{(count := count + 1)}", "hello"))
            await store.indexer.catch_up()  # It would add to the log a moment later.
            await store.sweep()
            size = (log := tmp_path / "chats.db-wal").stat().st_size
            await asyncio.sleep(0.5)  # Longer than the rest after a rebuild.
            await store.sweep()
            assert log.stat().st_size == size
        await store.sweep()
        assert b"private" not in on_disk(store)
