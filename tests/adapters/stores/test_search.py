"""What the built-in stores' search index does beyond the contract."""

import random
import re
import sqlite3
import string
from contextlib import closing

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manywire.adapters.stores import SQLiteStore, erasing
from manywire.adapters.stores.terms import passages, query_terms
from manywire.composition.storage import load_store
from manywire.core.chats.contract.base import change, stored
from manywire.core.chats.contract.catalog import create, listed

pytestmark = pytest.mark.anyio


def words(seed, count):
    letters = random.Random(seed)
    return ["".join(letters.choices(string.ascii_lowercase, k=12)) for _ in range(count)]


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=()), max_size=30))
def test_any_text_is_found_by_itself_and_no_term_is_syntax(text):
    indexed = "".join(passages(f"é {text} x"))
    assert not set(indexed) & set(string.punctuation + "\0")
    for term in query_terms(text):
        assert f" {term.text}{'' if term.is_prefix else ' '}" in indexed


async def test_a_version_1_store_is_searched(version_1):
    async with (store := SQLiteStore(version_1)).open():
        with closing(sqlite3.connect(version_1)) as db:
            assert not db.execute("SELECT * FROM manywire_unindexed").fetchall()
        for query, found in {"雪": ["edited"], "first": ["edited"], "WIPE": ["approval"]}.items():
            assert await listed(store, "local", query=query) == found


@pytest.mark.parametrize("is_large", [False, True])
async def test_deleted_words_leave_a_sqlite_index(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(erasing, "_SMALL_INDEX", 0)
        monkeypatch.setattr(erasing, "_PAGES_A_MERGE", 40)
    async with (store := SQLiteStore(tmp_path / "chats.db")).open():
        for number in range(40):
            await create(store, str(number), [" ".join(words(number, 500))])
            assert await listed(store, query=words(number, 1)[0]) == [str(number)]
        for number in range(0, 40, 8):
            await store.delete(str(number))
        if is_large:
            await store.sweep()
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("*.db*") if path.is_file())
    # FTS5 leaves out the start that a word shares with the one before it.
    endings = {run[-8:] for run in re.findall("[a-z]{8,}", on_disk.decode("latin-1"))}
    left = [number for number in range(40) if endings & {word[4:] for word in words(number, 500)}]
    assert left == [number for number in range(40) if number % 8]
    assert not [*tmp_path.glob("*erasing*")]
    with closing(sqlite3.connect(tmp_path / "chats.db")) as db:
        db.execute(
            "INSERT INTO manywire_search (manywire_search, rank) VALUES ('integrity-check', 1)"
        )


async def test_a_long_text_that_changes_while_two_nodes_index_it_stays_out(any_store):
    old = words(0, 40_000)
    other, store = load_store(any_store), load_store(any_store)
    async with store.open(), other.open():
        for chat_id in "abcd":
            await create(store, chat_id, [" ".join(old)])
        async with anyio.create_task_group() as tasks:
            for node in (store, other):
                tasks.start_soon(node.indexer.catch_up)
            for chat_id in "abc":
                await anyio.sleep(0.02)
                assert await store.commit(change(1, chat_id, revised=[stored("0", "2027")]))
        assert {*await listed(other, query="2027")} == {*"abc"}
        for word in (*old[::2461], old[-1]):
            assert await listed(other, query=word) == ["d"]
