"""The tests that every store has to pass. They need pytest.

A subclass of `StoreContract` or `DurableStoreContract` runs them on a store of your own, as
docs/storage.md shows.
"""

from collections.abc import AsyncGenerator, Callable
from typing import Any

import anyio
import pytest

from ..engine.draft import now
from ..protocol.messages import Message, TextPart
from ..runs.record import JournalEntry, Lease, RunRecord, new_run_id
from .file_contract import FileContract
from .store import Change, Chat, Store, StoredMessage

NewStore = Callable[[], Store]
_ORPHANED_WITHIN = 12
_FAR_FUTURE = 2**42


def _message(message_id: str, text: str = "") -> StoredMessage:
    return StoredMessage.of(Message(message_id, "user", [TextPart(text)], author="ann"))


def _ids(chat: Chat) -> list[str]:
    return [message.id for message in chat.messages]


def _run(run_id: str, chat_id: str = "c", **fields: Any) -> RunRecord:
    defaults: dict[str, Any] = {"user_id": "ann", "agent": "a"}
    return RunRecord(id=run_id, chat_id=chat_id, **defaults | fields)


def _entry(end: int, *lines: bytes, fence: int = 1, is_private: bool = False) -> JournalEntry:
    return JournalEntry("r", fence, end, list(lines), is_private)


def _change(version: int = 0, chat_id: str = "c", owner: str = "ann", **fields: Any) -> Change:
    """Return a change whose run ends at once."""
    run = _run(new_run_id(), chat_id, user_id=owner, state="ended")
    return Change(chat_id=chat_id, version=version, run=run, **fields)


async def _commit(store: Store, run: RunRecord, **fields: Any) -> bool:
    version = (await store.load(run.chat_id, messages=False)).version
    return await store.commit(Change(chat_id=run.chat_id, version=version, run=run, **fields))


async def _begin(store: Store, run_id: str = "r", chat_id: str = "c", **fields: Any) -> Lease:
    """Add a question and an empty answer, which has the run's id."""
    run = _run(run_id, chat_id, state="running", message_id=run_id)
    added = [_message(f"{run_id}?"), _message(run_id)]
    assert await _commit(store, run, title="Title", added=added, **fields)
    return Lease(chat_id, run_id, 1)


async def _finish(store: Store, lease: Lease, text: str = "", *, pauses: bool = False) -> str:
    return await store.finish(lease, _message(lease.run_id, text), [], pauses)


async def _state(store: Store) -> str | None:
    run = (await store.load("c", messages=False)).run
    return run and run.state


async def _queue(store: Store) -> list[tuple[str, str]]:
    return [(run.id, run.state) for run in (await store.load("c", messages=False)).queue]


async def _available(store: Store) -> set[str]:
    return {run.id for run in await store.available_runs(["a"], 99)}


@pytest.mark.anyio
class StoreContract(FileContract):
    """Subclass it under a name that begins with `Test`, and give it the `new_store` fixture."""

    @pytest.fixture
    def new_store(self) -> NewStore:
        """Return a function that makes unopened stores, all on the same empty storage."""
        raise NotImplementedError("A StoreContract needs a new_store fixture.")

    @pytest.fixture
    async def store(self, new_store: NewStore) -> AsyncGenerator[Store]:
        """An open store."""
        async with (store := new_store()).open():
            yield store

    async def test_an_unknown_chat_is_empty(self, store: Store) -> None:
        await store.check()
        await store.delete("c")
        await store.post({"r": "stop"})
        assert await store.load("c") == Chat(id="c")
        assert await store.versions(["c"]) == await store.versions([]) == {}
        assert await store.journal("r") is None
        assert await store.take_over(_run("r")) is None

    async def test_messages_come_back_unchanged_and_in_order(self, store: Store) -> None:
        odd = "'\"\\%s?{p}; 雪🙂"
        texts = ["", odd, "\0\ud800\n", "x" * 2_000_000, *map(str, range(1200)), "é" * 20_000]
        added = [_message(f"{odd}{-index}", text) for index, text in enumerate(texts)]
        added.append(StoredMessage.of(Message("a", "assistant", notes={"seen": [odd]}), b"{}"))
        assert await store.commit(_change(0, odd, owner=odd, title=odd, added=added))
        chat = await store.load(odd)
        assert (chat.version, chat.owner, chat.agent, list(chat.messages)) == (1, odd, "a", added)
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

    async def test_a_change_revises_hides_and_adds(self, store: Store) -> None:
        await store.commit(_change(added=[_message(name) for name in "abcd"]))
        a, b, c = _message("a"), _message("b", "revised"), _message("c", "edited")
        assert await store.commit(_change(1, hide_from="c", revised=b, added=[c]))
        chat = await store.load("c")
        assert (list(chat.messages), set(chat.hidden_ids)) == ([a, b, c], {"c", "d"})
        assert await store.commit(_change(2, hide_from="c"))
        assert list((await store.load("c")).messages) == [a, b]

    async def test_a_live_run_keeps_other_changes_out(self, store: Store) -> None:
        lease = await _begin(store)
        assert (await store.load("c")).live_run == _run("r", state="running", message_id="r")
        assert not await store.commit(_change(1))
        assert not await _commit(store, _run("other", state="running"))
        assert await store.take_over(_run("r")) is None
        assert await _finish(store, lease, "done") == "idle"
        chat = await store.load("c")
        assert (chat.version, chat.messages[-1]) == (2, _message("r", "done"))
        assert chat.run and chat.run.state == "ended" and 0 <= chat.run.idle_seconds < 10
        assert await store.commit(_change(2))

    async def test_an_ended_run_writes_no_more(self, store: Store) -> None:
        await _finish(store, lease := await _begin(store), "first")
        before = await store.load("c")
        assert await store.finish(lease, _message("r", "again"), [_entry(1, b"1")], False) == "idle"
        assert await store.checkpoint([lease], [_entry(1, b"1")]) == {"r": "lost"}
        assert await store.load("c") == before
        assert await store.journal("r") == []

    async def test_a_journal_is_read_from_any_position(self, store: Store) -> None:
        lease = await _begin(store)
        entries = [_entry(2, b"1", b"2"), _entry(3, b"3" * 99_999), _entry(4, b"4")]
        assert await store.checkpoint([lease], entries[:1]) == {}
        assert await store.checkpoint([lease], entries[:2]) == {}
        await store.finish(lease, _message("r"), entries[1:], False)
        await store.sweep()
        for count in range(6):
            assert await store.journal("r", (1, count)) == [e for e in entries if e.end > count]

    async def test_private_entries_are_kept_apart_and_end_with_the_run(self, store: Store) -> None:
        lease, shown, secret = (
            await _begin(store),
            _entry(1, b"1"),
            _entry(1, b"s", is_private=True),
        )
        await store.checkpoint([lease], [shown, secret])
        assert await store.journal("r") == [shown]
        assert await store.journal("r", private=True) == [shown, secret]
        await store.finish(lease, _message("r"), [_entry(2, b"t", is_private=True)], False)
        assert await store.journal("r", private=True) == [shown]

    async def test_a_checkpoint_judges_each_of_many_runs(self, store: Store) -> None:
        names = [f"n{number}" for number in range(600)]
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(_begin, store, name, name)
        await store.post({"n7": "stop", "n8": "steer"})
        await store.post({"n7": "steer"})
        await store.delete("n599")
        leases = [Lease(name, name, 2 if name == "n9" else 1) for name in names]
        verdicts = await store.checkpoint(leases, [JournalEntry(n, 1, 1, [b"1"]) for n in names])
        assert verdicts == {"n7": "stop", "n8": "steer", "n9": "lost", "n599": "lost"}
        assert [len(await store.journal(n) or ()) for n in ("n7", "n9", "n598")] == [1, 0, 1]
        assert await store.versions([*names, "no"]) == dict.fromkeys(names, 1) | {"n599": 2}

    async def test_runs_wait_in_order_with_their_commands(self, store: Store) -> None:
        lease = await _begin(store)
        flags: dict[str, Any] = {"user_has_data": True, "is_background": True}
        first = _run("q2", user_name="\0\ud800雪", command=b"[1]", body=b"{}", **flags)
        for run in (
            first,
            _run("q1"),
            _run("later", due_at=_FAR_FUTURE),
            _run("a", is_answer=True),
        ):
            assert await _commit(store, run, inbox={"r": "steer"})
        assert list((await store.load("c")).queue) == [_run("a", is_answer=True), first, _run("q1")]
        assert await store.checkpoint([lease], []) == {"r": "steer"}
        assert await _available(store) == set()
        assert await _finish(store, lease, pauses=True) == "queued"
        assert await _available(store) == {"a", "q1", "q2"}
        assert await _commit(
            store, _run("a", state="ended"), journal=[JournalEntry("a", 0, 1, [b"!"])]
        )
        assert await store.journal("a") == [JournalEntry("a", 0, 1, [b"!"])]
        await _begin(store, "q2")
        assert await _queue(store) == [("q1", "queued")]

    async def test_a_pause_blocks_the_queue_apart_from_answers(self, store: Store) -> None:
        lease = await _begin(store)
        for run in (_run("q"), _run("a", is_answer=True)):
            await _commit(store, run)
        await _finish(store, lease, pauses=True)
        assert await _queue(store) == [("a", "queued"), ("q", "blocked")]
        assert await _available(store) == {"a"}
        assert await _finish(store, await _begin(store, "a", unblocks=True)) == "queued"

    async def test_a_scheduled_run_joins_the_queue_when_it_is_due(self, store: Store) -> None:
        lease, due_at = await _begin(store), now() + 1000
        for run in (_run("s2", due_at=due_at), _run("s1", due_at=due_at), _run("q")):
            await _commit(store, run)
        await _finish(store, lease, pauses=True)
        with anyio.fail_after(10):
            while not await _available(store):
                await anyio.sleep(0.1)
        assert await _queue(store) == [("q", "blocked"), ("s2", "queued"), ("s1", "queued")]

    async def test_another_agents_run_is_available_only_to_be_stopped(self, store: Store) -> None:
        await _commit(store, _run("q", agent="other"))
        assert await _available(store) == set()
        await store.post({"q": "stop"})
        assert await _available(store) == {"q"}

    async def test_a_reservation_holds_until_it_is_released(self, store: Store) -> None:
        await _commit(store, _run("q", is_reserved=True))
        lease = Lease("c", "q", 0)
        assert await store.checkpoint([lease], []) == {}
        assert (await store.load("c")).queue[0].is_reserved
        await store.release([lease])
        assert not (await store.load("c")).queue[0].is_reserved

    async def test_a_released_run_can_be_taken_over_at_once(self, store: Store) -> None:
        old = await _begin(store)
        await store.checkpoint([old], [_entry(9, b"9")])
        await store.release([old])
        assert (await _state(store), await _available(store)) == ("orphaned", {"r"})
        new = await store.take_over(_run("r"))
        assert new and new == Lease("c", "r", 2)
        await store.release([old])
        assert await _state(store) == "running"
        await store.checkpoint([new], [_entry(1, b"1", fence=2)])
        assert await store.journal("r", (1, 9)) == [_entry(1, b"1", fence=2)]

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
        await store.checkpoint([lease], [_entry(1, b"1")])
        await _commit(store, _run("q"))
        await store.delete("c")
        assert await _finish(store, lease) == "lost"
        for version in (0, 3):
            assert not await store.commit(_change(version))
        chat = await store.load("c")
        assert (chat.version, chat.owner, chat.deleted, chat.run) == (3, "ann", True, None)
        assert not (chat.messages or chat.hidden_ids or chat.queue or await store.journal("r"))
        assert await _finish(store, other) == "idle"


class DurableStoreContract(StoreContract):
    """Adds the tests for a store that outlasts its process, and that several can open at once."""

    async def test_a_second_node_sees_and_cannot_take_a_live_run(
        self, store: Store, new_store: NewStore
    ) -> None:
        lease = await _begin(store)
        async with (other := new_store()).open():
            assert await other.load("c") == await store.load("c")
            assert await other.take_over(_run("r")) is None
            assert await _available(other) == set()
            assert not await other.commit(_change(1))
            await other.post({"r": "stop"})
        assert await store.checkpoint([lease], []) == {"r": "stop"}

    async def test_an_orphan_gets_one_new_owner_and_the_old_one_is_fenced_off(
        self, store: Store, new_store: NewStore
    ) -> None:
        async with (first := new_store()).open():
            old = await _begin(first)
            await first.checkpoint([old], [_entry(1, b"1")])
        with anyio.fail_after(_ORPHANED_WITHIN):
            while await _available(store) != {"r"}:
                await anyio.sleep(0.1)
        async with (rival := new_store()).open():
            new = await store.take_over(_run("r"))
            assert new and new.fence > old.fence
            assert await rival.take_over(_run("r")) is None
            assert await rival.checkpoint([old], [_entry(2, b"2")]) == {"r": "lost"}
            assert await _finish(rival, old, "old") == "lost"
            assert await store.journal("r") == [_entry(1, b"1")]
            assert await _finish(store, new, "new") == "idle"
            assert await _finish(rival, old, "old") == "lost"
            assert (await rival.load("c")).messages[-1] == _message("r", "new")
