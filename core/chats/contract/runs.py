"""The contract for runs: leases, journals, queues and orphans."""

from typing import Any

import anyio

from ...engine.draft import now
from ...runs.record import JournalEntry, Lease
from ..chat import Span
from ..store import Store
from .base import Contract, NewStore, begin, change, commit_run, finish, record, stored

_ORPHANED_WITHIN = 12
_FAR_FUTURE = 2**42


def _entry(end: int, *lines: bytes, fence: int = 1, is_private: bool = False) -> JournalEntry:
    return JournalEntry("r", fence, end, list(lines), is_private)


async def _state(store: Store) -> str | None:
    run = (await store.load("c")).run
    return run and run.state


async def _queue(store: Store) -> list[tuple[str, str]]:
    return [(run.id, run.state) for run in (await store.load("c")).queue]


async def _available(store: Store) -> set[str]:
    return {run.id for run in await store.available_runs(["a"], 99)}


class RunContract(Contract):
    """Runs on one node."""

    async def test_a_live_run_keeps_other_changes_out(self, store: Store) -> None:
        lease = await begin(store)
        assert (await store.load("c")).live_run == record("r", state="running", message_id="r")
        assert not await store.commit(change(1))
        assert not await commit_run(store, record("other", state="running"))
        assert await store.take_over(record("r")) is None
        assert await finish(store, lease, "done") == "idle"
        chat = await store.load("c", Span())
        assert (chat.version, chat.messages[-1]) == (2, stored("r", "done", 1))
        assert chat.run and chat.run.state == "ended" and 0 <= chat.run.idle_seconds < 10
        assert await store.commit(change(2))

    async def test_an_ended_run_writes_no_more(self, store: Store) -> None:
        await finish(store, lease := await begin(store), "first")
        before = await store.load("c", Span())
        assert (
            await store.finish(lease, stored("r", "again", 1), [_entry(1, b"1")], False) == "idle"
        )
        assert await store.checkpoint([lease], [_entry(1, b"1")]) == {"r": "lost"}
        assert await store.load("c", Span()) == before
        assert await store.journal("r") == []

    async def test_a_journal_is_read_from_any_position(self, store: Store) -> None:
        lease = await begin(store)
        entries = [_entry(2, b"1", b"2"), _entry(3, b"3" * 99_999), _entry(4, b"4")]
        assert await store.checkpoint([lease], entries[:1]) == {}
        assert await store.checkpoint([lease], entries[:2]) == {}
        await store.finish(lease, stored("r", "", 1), entries[1:], False)
        await store.sweep()
        for count in range(6):
            assert await store.journal("r", (1, count)) == [e for e in entries if e.end > count]

    async def test_private_entries_are_kept_apart_and_end_with_the_run(self, store: Store) -> None:
        lease, shown, secret = (
            await begin(store),
            _entry(1, b"1"),
            _entry(1, b"s", is_private=True),
        )
        await store.checkpoint([lease], [shown, secret])
        assert await store.journal("r") == [shown]
        assert await store.journal("r", private=True) == [shown, secret]
        await store.finish(lease, stored("r", "", 1), [_entry(2, b"t", is_private=True)], False)
        assert await store.journal("r", private=True) == [shown]

    async def test_a_checkpoint_judges_each_of_many_runs(self, store: Store) -> None:
        names = [f"n{number}" for number in range(600)]
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(begin, store, name, name)
        await store.post({"n7": "stop", "n8": "steer"})
        await store.post({"n7": "steer"})
        await store.delete("n599")
        leases = [Lease(name, name, 2 if name == "n9" else 1) for name in names]
        verdicts = await store.checkpoint(leases, [JournalEntry(n, 1, 1, [b"1"]) for n in names])
        assert verdicts == {"n7": "stop", "n8": "steer", "n9": "lost", "n599": "lost"}
        assert [len(await store.journal(n) or ()) for n in ("n7", "n9", "n598")] == [1, 0, 1]
        assert await store.versions([*names, "no"]) == dict.fromkeys(names, 1) | {"n599": 2}

    async def test_runs_wait_in_order_with_their_commands(self, store: Store) -> None:
        lease = await begin(store)
        flags: dict[str, Any] = {"user_has_data": True, "is_background": True}
        first = record("q2", user_name="\0\ud800雪", command=b"[1]", body=b"{}", **flags)
        for run in (
            first,
            record("q1"),
            record("later", due_at=_FAR_FUTURE),
            record("a", is_answer=True),
        ):
            assert await commit_run(store, run, inbox={"r": "steer"})
        queue = (await store.load("c", Span(for_command=True))).queue
        assert list(queue) == [record("a", is_answer=True), first, record("q1")]
        assert await store.checkpoint([lease], []) == {"r": "steer"}
        assert await _available(store) == set()
        assert await store.count_queued() == 3
        assert await finish(store, lease, pauses=True) == "queued"
        assert await _available(store) == {"a", "q1", "q2"}
        assert await commit_run(
            store, record("a", state="ended"), journal=[JournalEntry("a", 0, 1, [b"!"])]
        )
        assert await store.journal("a") == [JournalEntry("a", 0, 1, [b"!"])]
        await begin(store, "q2")
        assert await _queue(store) == [("q1", "queued")]

    async def test_a_pause_blocks_the_queue_apart_from_answers(self, store: Store) -> None:
        lease = await begin(store)
        for run in (record("q"), record("a", is_answer=True)):
            await commit_run(store, run)
        await finish(store, lease, pauses=True)
        assert await _queue(store) == [("a", "queued"), ("q", "blocked")]
        assert await store.count_queued() == 1
        assert await _available(store) == {"a"}
        assert await finish(store, await begin(store, "a", unblocks=True)) == "queued"

    async def test_a_scheduled_run_joins_the_queue_when_it_is_due(self, store: Store) -> None:
        lease, due_at = await begin(store), now() + 1000
        for run in (record("s2", due_at=due_at), record("s1", due_at=due_at), record("q")):
            await commit_run(store, run)
        await finish(store, lease, pauses=True)
        with anyio.fail_after(10):
            while not await _available(store):
                await anyio.sleep(0.1)
        assert await _queue(store) == [("q", "blocked"), ("s2", "queued"), ("s1", "queued")]

    async def test_another_agents_run_is_available_only_to_be_stopped(self, store: Store) -> None:
        await commit_run(store, record("q", agent="other"))
        assert await _available(store) == set()
        await store.post({"q": "stop"})
        assert await _available(store) == {"q"}

    async def test_a_reservation_holds_until_it_is_released(self, store: Store) -> None:
        await commit_run(store, record("q", is_reserved=True))
        lease = Lease("c", "q", 0)
        assert await store.checkpoint([lease], []) == {}
        assert (await store.load("c")).queue[0].is_reserved
        await store.release([lease])
        assert not (await store.load("c")).queue[0].is_reserved

    async def test_a_released_run_can_be_taken_over_at_once(self, store: Store) -> None:
        old = await begin(store)
        await store.checkpoint([old], [_entry(9, b"9")])
        await store.release([old])
        assert (await _state(store), await _available(store)) == ("orphaned", {"r"})
        new = await store.take_over(record("r"))
        assert new and new == Lease("c", "r", 2)
        await store.release([old])
        assert await _state(store) == "running"
        await store.checkpoint([new], [_entry(1, b"1", fence=2)])
        assert await store.journal("r", (1, 9)) == [_entry(1, b"1", fence=2)]


class SeveralNodesContract(Contract):
    """Runs on a store that outlasts its process, and that several can open at once."""

    async def test_a_second_node_sees_and_cannot_take_a_live_run(
        self, store: Store, new_store: NewStore
    ) -> None:
        lease = await begin(store)
        async with (other := new_store()).open():
            assert await other.load("c") == await store.load("c")
            assert await other.take_over(record("r")) is None
            assert await _available(other) == set()
            assert not await other.commit(change(1))
            await other.post({"r": "stop"})
        assert await store.checkpoint([lease], []) == {"r": "stop"}

    async def test_an_orphan_gets_one_new_owner_and_the_old_one_is_fenced_off(
        self, store: Store, new_store: NewStore
    ) -> None:
        async with (first := new_store()).open():
            old = await begin(first)
            await first.checkpoint([old], [_entry(1, b"1")])
        with anyio.fail_after(_ORPHANED_WITHIN):
            while await _available(store) != {"r"}:
                await anyio.sleep(0.1)
        async with (rival := new_store()).open():
            new = await store.take_over(record("r"))
            assert new and new.fence > old.fence
            assert await rival.take_over(record("r")) is None
            assert await rival.checkpoint([old], [_entry(2, b"2")]) == {"r": "lost"}
            assert await finish(rival, old, "old") == "lost"
            assert await store.journal("r") == [_entry(1, b"1")]
            assert await finish(store, new, "new") == "idle"
            assert await finish(rival, old, "old") == "lost"
            assert (await rival.load("c", Span())).messages[-1] == stored("r", "new", 1)
