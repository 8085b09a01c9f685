"""The part of the contract that is about exporting, erasing and purging."""

import attrs

from ...protocol import notes
from ...protocol.messages import Message
from ...runs.record import JournalEntry, Lease
from ..chat import PathSwitch, Span, StoredMessage
from ..erasure import blank
from ..store import Store
from .base import Contract, begin, change, commit_run, finish, record, stored
from .catalog import create, listed, post


def _summarized(message_id: str, position: int) -> StoredMessage:
    """Return an answer for Bob that holds a summary of the chat."""
    answer = Message(message_id, "assistant", author="bob", notes={notes.SUMMARY: "Ann said"})
    return attrs.evolve(StoredMessage.of(answer), position=position, parent=position - 1)


class RetentionContract(Contract):
    """Tests `Retention`."""

    async def test_a_users_records_are_theirs_alone(self, store: Store) -> None:
        await create(store, "c", ["first", "second"])
        await store.commit(change(1, switch=PathSwitch(1)))
        await post(store, "c", "bob", "other")
        scheduled = record("s", command=b"[1]", due_at=2**42)
        for run in (scheduled, record("q", user_id="bob")):
            await commit_run(store, run)
        for chat_id in ("rated", "renamed", "untouched"):
            await post(store, chat_id, "bob", "text")
        await store.rate("rated", "text", "ann", "up", None)
        await store.rename("renamed", "Title", "ann")
        assert await store.chats_of("ann", 2) == ["c", "rated"]
        assert await store.chats_of("ann", 2, "rated") == ["renamed"]
        own, rated = await store.records_of("ann", "c"), await store.records_of("ann", "rated")
        assert own and rated and await store.records_of("ann", "unknown") is None
        assert [*own.messages] == [stored("0", "first", 0), stored("1", "second", 1)]
        assert ([*own.hidden], [*own.waiting], [*own.feedback]) == ([1], [scheduled], [])
        assert ([*rated.messages], rated.title_author, len(rated.feedback)) == ([], "bob", 1)

    async def test_erasure_deletes_the_chats_that_are_a_users_alone(self, store: Store) -> None:
        await create(store, "c", ["secret"], members=["bob"])
        await create(store, "deleted")
        await store.delete("deleted")
        await commit_run(store, record("q"))
        assert {*(await store.erase_user("ann")).changed} == {"c", "deleted"}
        for chat in (await store.load("c", Span()), await store.load("deleted")):
            assert (chat.deleted, chat.owner, [*chat.messages], [*chat.queue]) == (
                True,
                None,
                [],
                [],
            )
        assert await store.chats_of("ann", 9) == await listed(store, "bob") == []

    async def test_erasure_leaves_the_others_turns_in_a_whole_tree(self, store: Store) -> None:
        await finish(store, await begin(store), "secret")
        await post(store, "c", "bob", "kept")
        await store.commit(change(3, owner="bob", added=[_summarized("answer", 3)]))
        for run in (record("q"), record("b", user_id="bob")):
            await commit_run(store, run)
        for message_id, user_id in (("kept", "ann"), ("r", "bob"), ("answer", "bob")):
            await store.rate("c", message_id, user_id, "up", None)
        await store.set_member("c", "ann", True)
        before = await store.load("c", Span())
        assert await listed(store, "bob", query="secret") == ["c"]

        await store.erase_user("ann")
        await store.suggest_title("c", "Title", "r?", "ann")
        chat, summary = await store.load("c", Span()), await store.describe("c")
        blanks = [
            attrs.evolve(blank(m.id, m.role, m.position), parent=m.parent) for m in chat.messages
        ]
        assert [*chat.messages[:3]] == [*blanks[:2], before.messages[2]]
        assert chat.messages[3].decode().notes == {}
        assert chat.size == sum(message.weight for message in chat.messages)
        assert chat.version > before.version and chat.owner not in (None, "ann", "bob")
        assert ([*chat.members], [run.id for run in chat.queue]) == ([], ["b"])
        assert summary and summary.title == "" and await store.journal("r") is None
        assert [item.message_id for item in await store.feedback(9)] == ["answer"]
        found = [await listed(store, "bob", query=word) for word in ("secret", "title", "kept")]
        assert found == [[], [], ["c"]] and await store.chats_of("ann", 9) == []

    async def test_erasure_waits_for_the_users_own_live_run(self, store: Store) -> None:
        await begin(store)
        await commit_run(store, record("q", "other"))
        await commit_run(store, record("b", "other", user_id="bob"))
        assert {run.id for run in await store.runs_of("ann")} == {"r", "q"}
        erasure = await store.erase_user("ann")
        assert ([*erasure.changed], [*erasure.busy]) == (["other"], ["c"])
        assert await listed(store) == ["c"]

    async def test_anothers_live_run_goes_on_and_saves_no_summary(self, store: Store) -> None:
        await post(store, "c", "ann", "secret")
        run = record("r", user_id="bob", state="running", message_id="r")
        await commit_run(store, run, added=[_summarized("r", 1)])
        assert not (await store.erase_user("ann")).busy
        lease = Lease("c", "r", 1)
        assert await store.checkpoint([lease], [JournalEntry("r", 1, 1, [b"1"])]) == {}
        assert await store.finish(lease, _summarized("r", 1), [], False) == "idle"
        assert (await store.load("c", Span())).messages[1].decode().notes == {}

    async def test_a_purge_takes_old_chats_that_are_not_in_use(self, store: Store) -> None:
        for chat_id, time in (("old", 99), ("new", 100)):
            await create(store, chat_id, ["text"], updated_at=time)
        await begin(store, "r", "live")
        await commit_run(store, record("s", "scheduled", due_at=2**42))
        assert await store.purge(100) == ["old"]
        assert (await store.load("old")).deleted
        assert await store.purge(2**50) == ["new"]
        assert {*await listed(store)} == {"live", "scheduled"}
