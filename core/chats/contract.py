"""The tests that every store has to pass. They need pytest.

A subclass of `StoreContract` or `DurableStoreContract` runs them on a store of your own, as
docs/storage.md shows.
"""

from collections.abc import AsyncGenerator, Callable
from typing import Any

import anyio
import attrs
import pytest

from ..protocol.messages import Message, TextPart
from .store import Change, Chat, JournalEntry, Lease, RunInfo, Store, StoredMessage

NewStore = Callable[[], Store]
_ORPHANED_WITHIN = 12


def _message(message_id: str, text: str = "") -> StoredMessage:
    return StoredMessage.of(Message(message_id, "user", [TextPart(text)], author="ann"))


def _ids(chat: Chat) -> list[str]:
    return [message.id for message in chat.messages]


def _change(version: int = 0, chat_id: str = "c", owner: str = "ann", **fields: Any) -> Change:
    return Change(chat_id=chat_id, version=version, owner=owner, **fields)


async def _begin(store: Store, run_id: str = "r", chat_id: str = "c") -> Lease:
    """Add a question and an empty answer, which has the run's id."""
    version = (await store.load(chat_id)).version
    added = [_message(f"{run_id}?"), _message(run_id)]
    run = RunInfo(run_id, run_id, "ann", "key")
    assert await store.commit(_change(version, chat_id, title="Title", added=added, run=run))
    return Lease(chat_id, run_id, version + 1)


async def _status(store: Store) -> str | None:
    run = (await store.load("c", messages=False)).run
    return run and run.status


@pytest.mark.anyio
class StoreContract:
    """Subclass it under a name that begins with `Test`, and give it the `new_store` fixture."""

    @pytest.fixture
    def new_store(self) -> NewStore:
        """Give a function that makes unopened stores, all on the same empty storage."""
        raise NotImplementedError("A StoreContract needs a new_store fixture.")

    @pytest.fixture
    async def store(self, new_store: NewStore) -> AsyncGenerator[Store]:
        """An open store."""
        async with (store := new_store()).open():
            yield store

    async def test_an_unknown_chat_is_empty(self, store: Store) -> None:
        await store.delete("c")
        await store.request_stop("r")
        assert await store.load("c") == Chat("c")
        assert await store.versions(["c"]) == await store.versions([]) == {}
        assert await store.journal("r") == []
        assert await store.take_over("c", "r") is None

    async def test_messages_come_back_unchanged_and_in_order(self, store: Store) -> None:
        odd = "'\"\\%s?{p}; 雪🙂"
        texts = ["", odd, "\0\ud800\n", "x" * 2_000_000, *map(str, range(1200)), "é" * 20_000]
        added = [_message(f"{odd}{-index}", text) for index, text in enumerate(texts)]
        added.append(StoredMessage.of(Message("a", "assistant", notes={"seen": [odd]})))
        assert await store.commit(_change(0, odd, owner=odd, title=odd, added=added))
        chat = await store.load(odd)
        assert (chat.version, chat.owner, list(chat.messages)) == (1, odd, added)
        assert [(c.id, c.title) for c in await store.list_chats(odd, 9)] == [(odd, odd)]
        assert not (await store.load(odd, messages=False)).messages

    async def test_ids_that_differ_in_case_or_space_are_apart(self, store: Store) -> None:
        for chat_id in ("c", "C", "c "):
            assert await store.commit(_change(0, chat_id, owner=chat_id))
        assert [chat.id for chat in await store.list_chats("c", 9)] == ["c"]

    async def test_a_commit_needs_the_current_version(self, store: Store) -> None:
        assert not await store.commit(_change(1))
        assert await store.commit(_change(0, title="First"))
        for version in (0, 2):
            assert not await store.commit(_change(version, added=[_message("lost")]))
        assert await store.commit(_change(1, owner="bob", title="Other", added=[_message("kept")]))
        chat = await store.load("c")
        assert (chat.version, chat.owner, _ids(chat)) == (2, "ann", ["kept"])
        assert (await store.list_chats("ann", 1))[0].title == "First"

    async def test_one_of_many_commits_at_once_wins(self, store: Store) -> None:
        winners: list[str] = []

        async def commit(version: int, name: str) -> None:
            if await store.commit(_change(version, added=[_message(name)])):
                winners.append(name)

        for version in range(2):
            async with anyio.create_task_group() as tasks:
                for number in range(20):
                    tasks.start_soon(commit, version, f"{version}-{number}")
        assert len(winners) == 2
        assert _ids(await store.load("c")) == winners

    async def test_a_change_hides_revises_and_adds(self, store: Store) -> None:
        await store.commit(_change(added=[_message(name) for name in "abcd"]))
        a, b, c = _message("a"), _message("b", "revised"), _message("c", "edited")
        assert await store.commit(_change(1, hide_from="c", revised=b, added=[c]))
        chat = await store.load("c")
        assert (list(chat.messages), set(chat.hidden_ids)) == ([a, b, c], {"c", "d"})
        assert await store.commit(_change(2, hide_from="c"))
        assert list((await store.load("c")).messages) == [a, b]

    async def test_a_live_run_keeps_other_changes_out(self, store: Store) -> None:
        lease = await _begin(store)
        assert (await store.load("c")).live_run == RunInfo("r", "r", "ann", "key")
        assert await _status(store) == "live"
        assert not await store.commit(_change(1))
        assert await store.take_over("c", "r") is None
        assert await store.finish(lease, _message("r", "done"), [])
        chat = await store.load("c")
        assert (chat.version, chat.messages[-1]) == (2, _message("r", "done"))
        assert chat.run and chat.run.status == "ended" and 0 <= chat.run.seconds_since_end < 10
        assert await store.commit(_change(2))

    async def test_an_ended_run_writes_no_more(self, store: Store) -> None:
        lease = await _begin(store)
        await store.finish(lease, _message("r", "first"), [])
        before = await store.load("c")
        assert await store.finish(lease, _message("r", "second"), [JournalEntry("r", 1, [b"1"])])
        assert await store.checkpoint([lease], [JournalEntry("r", 1, [b"1"])]) == {"r": "lost"}
        assert attrs.evolve(await store.load("c"), run=before.run) == before
        assert await store.journal("r") == []

    async def test_a_journal_is_read_from_any_position(self, store: Store) -> None:
        lease, lines = await _begin(store), [b'"1"', b'"2"', b'"%b"' % (b"3" * 99_999), b'"4"']
        first, second = JournalEntry("r", 2, lines[:2]), JournalEntry("r", 3, lines[2:3])
        assert await store.checkpoint([lease], [first]) == {}
        assert await store.checkpoint([lease], [first, second]) == {}
        assert await store.finish(lease, _message("r"), [second, JournalEntry("r", 4, lines[3:])])
        await store.sweep()
        for position in range(6):
            assert await store.journal("r", position) == lines[position:]

    async def test_a_checkpoint_judges_each_of_many_runs(self, store: Store) -> None:
        names = [f"n{number}" for number in range(600)]
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(_begin, store, name, name)
        await store.request_stop("n7")
        await store.delete("n599")
        leases = [Lease(name, name, 2 if name == "n9" else 1) for name in names]
        verdicts = await store.checkpoint(leases, [JournalEntry(n, 1, [b"1"]) for n in names])
        assert verdicts == {"n7": "stop", "n9": "lost", "n599": "lost"}
        assert [await store.journal(n) for n in ("n7", "n9", "n598")] == [[b"1"], [], [b"1"]]
        assert await store.versions([*names, "no"]) == dict.fromkeys(names, 1) | {"n599": 2}

    async def test_chats_are_listed_by_owner_newest_first_in_pages(self, store: Store) -> None:
        for chat_id in "aBcDeFg":
            await store.commit(_change(0, chat_id, owner="bob" if chat_id == "g" else "ann"))
        await store.delete("F")
        await anyio.sleep(0.02)
        await store.commit(_change(1, "a"))
        keys = [(chat.updated_at, chat.id) for chat in await store.list_chats("ann", 9)]
        assert keys == sorted(keys, reverse=True) and keys[0][1] == "a"
        assert {chat_id for _, chat_id in keys} == set("aBcDe")
        for index, key in enumerate(keys, 1):
            page = await store.list_chats("ann", 2, key)
            assert [(chat.updated_at, chat.id) for chat in page] == keys[index : index + 2]

    async def test_deleting_erases_a_chat_and_keeps_its_id_taken(self, store: Store) -> None:
        lease, other = await _begin(store), await _begin(store, "r2", "other")
        await store.checkpoint([lease], [JournalEntry("r", 1, [b"1"])])
        await store.delete("c")
        assert not await store.finish(lease, _message("r"), [])
        for version in (0, 2):
            assert not await store.commit(_change(version))
        chat = await store.load("c")
        assert (chat.version, chat.owner, chat.deleted, chat.run) == (2, "ann", True, None)
        assert not chat.messages and not chat.hidden_ids and not await store.journal("r")
        assert await store.finish(other, _message("r2"), [])


class DurableStoreContract(StoreContract):
    """Adds the tests for a store that outlasts its process, and that several can open at once."""

    async def test_a_second_node_sees_and_cannot_take_a_live_run(
        self, store: Store, new_store: NewStore
    ) -> None:
        lease = await _begin(store)
        async with (other := new_store()).open():
            assert await other.load("c") == await store.load("c")
            assert await other.take_over("c", "r") is None
            assert not await other.commit(_change(1))
            await other.request_stop("r")
        assert await store.checkpoint([lease], []) == {"r": "stop"}

    async def test_an_orphan_gets_one_new_owner_and_the_old_one_is_fenced_off(
        self, store: Store, new_store: NewStore
    ) -> None:
        async with (first := new_store()).open():
            old = await _begin(first)
            await first.checkpoint([old], [JournalEntry("r", 1, [b"1"])])
        with anyio.fail_after(_ORPHANED_WITHIN):
            while await _status(store) != "orphaned":
                await anyio.sleep(0.1)
        async with (rival := new_store()).open():
            new = await store.take_over("c", "r")
            assert new and new.fence > old.fence
            assert await rival.take_over("c", "r") is None
            assert await rival.checkpoint([old], [JournalEntry("r", 2, [b"2"])]) == {"r": "lost"}
            assert not await rival.finish(old, _message("r", "old"), [])
            assert await store.journal("r") == [b"1"]
            assert await store.finish(new, _message("r", "new"), [])
            assert not await rival.finish(old, _message("r", "old"), [])
            assert (await rival.load("c")).messages[-1] == _message("r", "new")
