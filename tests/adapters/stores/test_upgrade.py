"""A node of 0.1.0 that is still running changes nothing in a store that has been migrated.

It loads a chat before it acts, and that fails. These are the writes that may be on their way.
"""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from manywire.composition.storage import load_store
from support.cluster import eventually

from .test_copy import fill_at_version_1

pytestmark = pytest.mark.anyio
LIVE_RUN = "SELECT id, fence FROM manywire_runs WHERE ended_at IS NULL"


async def migrate(store):
    async with load_store(store).open():
        pass


@pytest.fixture(params=["sqlite", "postgres"])
def old_node(request, version_1):
    """A store at schema 1, and a connection to it."""
    if request.param == "sqlite":
        store, connection = version_1, sqlite3.connect(version_1, isolation_level=None)
    else:
        store = request.getfixturevalue("postgres").new_database()
        fill_at_version_1(store, version_1)
        connection = psycopg.connect(store, autocommit=True)
    with closing(connection):
        yield store, connection


async def test_it_cannot_end_a_run_or_add_to_a_chat(old_node):
    store, old = old_node
    [(run, fence)] = old.execute(LIVE_RUN).fetchall()
    [(version,)] = old.execute("SELECT version FROM manywire_chats WHERE id = 'edited'").fetchall()
    await migrate(store)
    end = f"UPDATE manywire_runs SET ended_at = 1 WHERE id = '{run}' AND fence = {fence}"
    add = f"UPDATE manywire_chats SET length = 9 WHERE id = 'edited' AND version = {version}"
    assert [old.execute(write).rowcount for write in (end, add)] == [0, 0]


async def test_it_cannot_delete_a_chat_and_leave_its_files_and_search_terms(old_node):
    store, old = old_node
    await migrate(store)
    with pytest.raises((sqlite3.IntegrityError, psycopg.IntegrityError)):
        old.execute(
            """UPDATE manywire_chats SET deleted = 1, title = '', run_id = NULL, is_busy = 0,
            version = version + 1 WHERE id = 'edited'"""
        )


async def test_the_migration_waits_for_a_checkpoint_and_keeps_its_lines(version_1, postgres):
    async def is_waiting():
        return old.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()

    fill_at_version_1(url := postgres.new_database(), version_1)
    with psycopg.connect(url) as old:
        [(run, _)] = old.execute(f"{LIVE_RUN} FOR UPDATE").fetchall()
        migration = asyncio.ensure_future(migrate(url))
        await eventually(is_waiting)
        old.execute("INSERT INTO manywire_journal VALUES (%s, 99, 'last')", [run])
        old.commit()
        await migration
        kept = old.execute("SELECT lines FROM manywire_journal WHERE line_count = 99")
        assert kept.fetchall() == [(b"last",)]
