"""The part of the contract that is about lists, search, titles, members and feedback."""

from collections.abc import Sequence
from typing import Any

import anyio
import attrs

from ..catalog import NewChat
from ..chat import Change, PathSwitch, Span
from ..store import Store
from .base import Contract, begin, change, commit_run, finish, record, stored

_FOUND = {
    "Quarterly REPORT, café Straße": ["report", "quart rep", "CAFE\u0301", "cafe", "STRASSE"],
    "ΟΔΟΣ Привет İstanbul हिन्दी": ["οδος", "прив", "istanbul", "हिन्दी"],
    "我想去北京大学看看。Python教程": ["北", "看", "北京", "京大学", "北京大学", "python", "教程"],
    "東京と京都のｶﾒﾗ 한국어를": ["京都", "カメラ", "한국어"],
    '100% a_b it\'s "so" C:\\tmp 🙂': ["100%", "%", "a_b", "it's", '"so', '"', "\\tmp", "🙂"],
    "this\0that NEAR(x) -y \ud800z": ["this\0that", "near(x", "-y", "\ud800z"],
    "Łódź Jørgen Đà": ["lodz", "jorgen", "da"],
    "1000 axb": ["1000"],
}
_NOT_FOUND = ["port", "東京都", "10%", "a%", "a_x", "report OR axb", "rep*", "\0", "report axb"]


async def listed(store: Store, user_id: str = "ann", limit: int = 99, **filters: Any) -> list[str]:
    """Return the ids in a user's list."""
    return [chat.id for chat in await store.list_chats(user_id, limit, **filters)]


async def create(store: Store, chat_id: str, texts: Sequence[str] = (), **fields: Any) -> None:
    """Store a chat of Ann's with these messages, whose ids are their positions."""
    messages = [stored(str(position), text, position) for position, text in enumerate(texts)]
    assert await store.create(NewChat(id=chat_id, owner="ann", messages=messages, **fields))


async def post(store: Store, chat_id: str, user_id: str, text: str) -> None:
    """Add a user's message, which has the text as its id."""
    chat = await store.load(chat_id)
    added = [stored(text, text, chat.length, author=user_id, is_post=True)]
    made = Change(chat_id=chat_id, version=chat.version, user_id=user_id, title=text, added=added)
    assert await store.commit(made)


class CatalogContract(Contract):
    """Tests `Catalog`."""

    async def test_a_chat_is_created_whole_and_once(self, store: Store) -> None:
        given: dict[str, Any] = {"agent": "a", "title": "T", "created_at": 5, "updated_at": 7}
        given |= {"metadata": {"k": ["\0\ud800"]}, "members": ("bob", "cy"), "is_named": True}
        await create(store, "c", ["one", "two"], **given)
        assert not await store.create(NewChat(id="c", owner="bob"))
        chat, summary = await store.load("c", Span()), await store.describe("c")
        assert list(chat.messages) == [stored("0", "one", 0), stored("1", "two", 1)]
        assert (chat.version, chat.length, chat.size) == (1, 2, 2 * chat.messages[0].weight)
        assert (chat.metadata, chat.members) == (given["metadata"], given["members"])
        assert summary and {name: getattr(summary, name) for name in given} == given
        await store.delete("c")
        assert not await store.create(NewChat(id="c", owner="ann"))

    async def test_a_deleted_or_unknown_chat_takes_no_change(self, store: Store) -> None:
        await create(store, "c", ["text"], members=["bob"], metadata={"k": 1})
        await store.rate("c", "0", "bob", "up", None)
        await store.delete("c")
        for chat_id in ("c", "unknown"):
            await store.suggest_title(chat_id, "text", "0", "ann")
            assert not await store.rename(chat_id, "text", "ann")
            assert not await store.set_metadata(chat_id, {"k": 1})
            assert not await store.set_member(chat_id, "bob", True)
            assert not await store.rate(chat_id, "0", "ann", "up", None)
            assert await store.describe(chat_id) is None
        each: list[dict[str, Any]] = [{}, {"query": "text"}, {"metadata": {"k": 1}}]
        for filters in each:
            assert await listed(store, **filters) == await listed(store, "bob", **filters) == []
        assert await store.feedback(9) == []

    async def test_a_list_has_the_chats_of_a_member_and_a_writer(self, store: Store) -> None:
        for time, chat_id in enumerate(["posted", "queued", "added", "removed", "other"]):
            await create(store, chat_id, updated_at=time + 1)
        for chat_id in ("posted", "added", "added", "removed"):
            assert await store.set_member(chat_id, "bob", True)
        await post(store, "posted", "bob", "hello")
        await anyio.sleep(0.01)
        await commit_run(store, record("q", "queued", user_id="bob"))
        for chat_id in ("posted", "removed"):
            assert await store.set_member(chat_id, "bob", False)
        assert await listed(store, "bob") == ["queued", "posted", "added"]
        await anyio.sleep(0.01)
        await post(store, "added", "ann", "news")
        assert await listed(store, "bob") == ["added", "queued", "posted"]
        added, removed = await store.load("added"), await store.load("removed")
        assert ([*added.members], [*removed.members], removed.version) == (["bob"], [], 3)

    async def test_a_query_is_plain_text_in_any_script(self, store: Store) -> None:
        for number, text in enumerate(_FOUND):
            await create(store, str(number), [text], updated_at=1)
        await post(store, "other", "bob", "report")
        await store.set_member("other", "cy", True)
        # So many newer chats make a store turn to its index, where it has one.
        for crowd in (0, 300):
            async with anyio.create_task_group() as tasks:
                for number in range(crowd):
                    tasks.start_soon(create, store, f"crowd{number}", ["filler"])
            for number, queries in enumerate(_FOUND.values()):
                for query in queries:
                    assert await listed(store, query=query) == [str(number)], query
            for query in _NOT_FOUND:
                assert await listed(store, query=query) == [], query
            assert await listed(store, "cy", query="report") == ["other"]
            assert await listed(store, "nobody", query="report") == []

    async def test_what_was_just_written_is_found(self, store: Store) -> None:
        lease = await begin(store)
        assert await listed(store, query="title") == ["c"]
        await finish(store, lease, f"first {'filler ' * 200_000}last")
        assert await listed(store, query="first") == await listed(store, query="last") == ["c"]
        await store.commit(change(2, revised=[stored("r", "revised", 1)]))
        await store.rename("c", "renamed", "ann")
        await store.commit(change(3, switch=PathSwitch(0)))
        found = [
            await listed(store, query=word) for word in ("revised", "renamed", "last", "title")
        ]
        assert found == [["c"], ["c"], [], []]

    async def test_filters_give_the_newest_matches_in_pages(self, store: Store) -> None:
        def words(number: int) -> list[str]:
            steps = {"all": 1, "some": 7, "few": 97}
            old = ["old"] * (number < 40)
            return [word for word, step in steps.items() if number % step == 0] + old

        async def add(number: int) -> None:
            texts, metadata = [" ".join(words(number))] * 2, dict.fromkeys(words(number), 1)
            await create(store, f"{number:03}", texts, metadata=metadata, updated_at=number // 3)

        async with anyio.create_task_group() as tasks:
            for number in range(700):
                tasks.start_soon(add, number)
        for query, keys in [
            *(("all", ""), ("some", ""), ("few", ""), ("old", ""), ("all old", "")),
            *(("", "few"), ("", "old some"), ("all", "few"), ("few", "all"), ("old some", "all")),
        ]:
            wanted = {*query.split(), *keys.split()}
            metadata, found = dict.fromkeys(keys.split(), 1), list[tuple[int, str]]()
            while page := await store.list_chats(
                "ann", 30, found[-1] if found else None, query=query, metadata=metadata
            ):
                found += [(chat.updated_at, chat.id) for chat in page]
            expected = [f"{n:03}" for n in reversed(range(700)) if wanted <= {*words(n)}]
            assert [chat_id for _, chat_id in found] == expected, (query, keys)

    async def test_metadata_is_replaced_and_compared_as_json(self, store: Store) -> None:
        await create(store, "c", metadata={"old": 1})
        assert await store.set_metadata("c", {"n": 1, "nested": {"a": 1, "b": None}})
        assert (await store.load("c")).version == 2
        assert await listed(store, metadata={"nested": {"b": None, "a": 1}, "n": 1.0}) == ["c"]
        for other in ({"old": 1}, {"n": "1"}, {"n": True}, {"nested": {"a": 1}}, {"x": None}):
            assert await listed(store, metadata=other) == []

    async def test_a_suggested_title_replaces_only_a_messages_start(self, store: Store) -> None:
        for chat_id in "abc":
            await post(store, chat_id, "ann", "start")
        await store.rename("b", "chosen", "ann")
        for chat_id, user_id in (("a", "ann"), ("b", "ann"), ("c", "bob")):
            for title in ("first", "second"):
                await store.suggest_title(chat_id, title, "start", user_id)
        titles = {chat.id: chat.title for chat in await store.list_chats("ann", 9)}
        assert titles == {"a": "first", "b": "chosen", "c": "start"}

    async def test_each_user_has_one_feedback_on_each_version(self, store: Store) -> None:
        await create(store, "c", ["question", "answer"])
        assert not await store.rate("c", "unknown", "ann", "up", None)
        for user_id, comment in (("ann", "old"), ("ann", "\0\ud800"), ("bob", None), ("cy", "x")):
            assert await store.rate("c", "1", user_id, "up", comment)
        await store.rate("c", "1", "cy", None, None)
        await store.commit(
            change(1, switch=PathSwitch(1), added=[stored("1", "again", 2, parent=0)])
        )
        await store.rate("c", "1", "ann", None, "only words")
        everything = await store.feedback(9)
        assert [attrs.astuple(item)[:-1] for item in everything] == [
            ("c", 1, "1", 0, False, "ann", "up", "\0\ud800"),
            ("c", 1, "1", 0, False, "bob", "up", None),
            ("c", 2, "1", 1, True, "ann", None, "only words"),
        ]
        assert await store.feedback(1, everything[0]) == everything[1:2]
        assert await store.feedback(9, chat_id="c", user_id="ann") == everything[::2]
        assert await store.feedback(9, chat_id="d") == await store.feedback(9, since=2**50) == []
