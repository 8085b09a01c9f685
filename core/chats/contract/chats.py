"""The contract for chats: their versions, their list and their deletion."""

import anyio
import attrs

from ...protocol.messages import Message
from ...runs.record import JournalEntry
from ..chat import Chat, Span, StoredMessage
from ..store import Store
from .base import Contract, begin, change, commit_run, finish, ids_in, record, stored


class ChatContract(Contract):
    """Chats as a whole."""

    async def test_an_unknown_chat_is_empty(self, store: Store) -> None:
        await store.check()
        await store.delete("c")
        await store.post({"r": "stop"})
        assert await store.load("c") == Chat(id="c")
        assert await store.versions(["c"]) == await store.versions([]) == {}
        assert await store.journal("r") is None
        assert await store.take_over(record("r")) is None

    async def test_the_secret_is_made_once(self, store: Store) -> None:
        assert len(secret := await store.secret()) == 32
        assert await store.secret() == secret

    async def test_messages_come_back_unchanged_and_in_order(self, store: Store) -> None:
        odd = "'\"\\%s?{p}; 雪🙂"
        texts = ["", odd, "\0\ud800\n", "x" * 2_000_000, *map(str, range(1200)), "é" * 20_000]
        added = [stored(f"{odd}{-index}", text, index) for index, text in enumerate(texts)]
        answer = StoredMessage.of(Message("a", "assistant", notes={"seen": [odd]}), b"{}")
        added.append(attrs.evolve(answer, position=len(added), parent=len(added) - 1))
        assert await store.commit(change(0, odd, owner=odd, title=odd, added=added))
        chat = await store.load(odd, Span())
        assert (chat.version, chat.owner, chat.agent, list(chat.messages)) == (1, odd, "a", added)
        assert [(c.id, c.title) for c in await store.list_chats(odd, 9)] == [(odd, odd)]
        assert not (await store.load(odd)).messages

    async def test_ids_that_differ_in_case_or_space_are_apart(self, store: Store) -> None:
        for chat_id in ("c", "C", "c "):
            assert await store.commit(change(0, chat_id, owner=chat_id))
        assert [chat.id for chat in await store.list_chats("c", 9)] == ["c"]

    async def test_a_commit_needs_the_current_version(self, store: Store) -> None:
        assert not await store.commit(change(1))
        assert await store.commit(change(0, title="First"))
        for version in (0, 2):
            assert not await store.commit(change(version, added=[stored("lost")]))
        assert await store.commit(change(1, owner="bob", title="Other", added=[stored("kept")]))
        chat = await store.load("c", Span())
        assert (chat.version, chat.owner, ids_in(chat)) == (2, "ann", ["kept"])
        assert (await store.list_chats("ann", 1))[0].title == "First"

    async def test_one_of_many_commits_at_once_wins(self, store: Store) -> None:
        winners: list[str] = []

        async def commit(version: int, name: str) -> None:
            if await store.commit(change(version, added=[stored(name, "", version)])):
                winners.append(name)

        for version in range(2):
            async with anyio.create_task_group() as tasks:
                for number in range(20):
                    tasks.start_soon(commit, version, f"{version}-{number}")
        assert len(winners) == 2
        assert ids_in(await store.load("c", Span())) == winners

    async def test_chats_are_listed_by_owner_newest_first_in_pages(self, store: Store) -> None:
        for chat_id in "aBcDeFg":
            await store.commit(change(0, chat_id, owner="bob" if chat_id == "g" else "ann"))
        await store.delete("F")
        await anyio.sleep(0.02)
        await store.commit(change(1, "a"))
        keys = [(chat.updated_at, chat.id) for chat in await store.list_chats("ann", 9)]
        assert keys == sorted(keys, reverse=True) and keys[0][1] == "a"
        assert {chat_id for _, chat_id in keys} == set("aBcDe")
        for index, key in enumerate(keys, 1):
            page = await store.list_chats("ann", 2, key)
            assert [(chat.updated_at, chat.id) for chat in page] == keys[index : index + 2]

    async def test_deleting_erases_a_chat_and_keeps_its_id_taken(self, store: Store) -> None:
        lease, other = await begin(store), await begin(store, "r2", "other")
        await store.checkpoint([lease], [JournalEntry("r", 1, 1, [b"1"])])
        await commit_run(store, record("q"))
        await store.delete("c")
        assert await finish(store, lease) == "lost"
        for version in (0, 3):
            assert not await store.commit(change(version))
        chat = await store.load("c")
        assert (chat.version, chat.owner, chat.deleted, chat.run) == (3, "ann", True, None)
        assert not (await store.outline("c") or chat.queue or await store.journal("r"))
        assert await finish(store, other) == "idle"
