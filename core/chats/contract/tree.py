"""The contract for a chat's tree of messages: spans, versions and posts."""

from typing import Any

import attrs
import pytest

from ..chat import DISCARDED, Change, PathSwitch, Span, TreeNode
from ..store import Store
from .base import Contract, begin, change, finish, ids_in, stored


async def _branch(store: Store) -> None:
    """Store the path a b c d, and then show a b C E, where C has the id of c."""
    await store.commit(change(added=[stored(name, "", n) for n, name in enumerate("abcd")]))
    added = [stored("c", "edited", 4, parent=1), stored("e", "", 5)]
    assert await store.commit(change(1, switch=PathSwitch(2), added=added))


async def _shown(store: Store, **span: Any) -> str:
    return "".join(ids_in(await store.load("c", Span(**span))))


class TreeContract(Contract):
    """The messages of one chat."""

    async def test_a_hidden_path_stays_as_another_version(self, store: Store) -> None:
        await _branch(store)
        chat = await store.load("c", Span())
        assert chat.messages[2] == stored("c", "edited", 4, parent=1, version=(1, 2))
        assert [message.version for message in chat.messages] == [None, None, (1, 2), None]
        assert (chat.length, chat.alternatives[1]) == (6, [2])
        old, new = TreeNode("c", "ann", 2, 1, 2), TreeNode("c", "ann", 4, 1, 0)
        assert await store.siblings("c", "c") == [old, new]
        assert await store.siblings("c", "d") == [TreeNode("d", "ann", 3, 2, 2)]
        assert await store.siblings("c", "unknown") == []
        assert [node.hidden for node in await store.outline("c", 1)] == [0, 2, 2, 0, 0]
        assert await store.read_messages("c", [2, 5]) == [stored("c", "", 2), stored("e", "", 5)]

    async def test_the_epoch_rises_when_earlier_messages_change(self, store: Store) -> None:
        await _branch(store)
        epochs = [(await store.load("c")).epoch]
        assert await store.commit(change(2, switch=PathSwitch(2, [2, 3])))
        epochs.append((await store.load("c")).epoch)
        again = [stored("r", "", 6, parent=2)]
        lease = await begin(store, switch=PathSwitch(3), added=again)
        epochs.append((await store.load("c")).epoch)
        await finish(store, lease, discards=True)
        epochs.append((await store.load("c")).epoch)
        bobs = attrs.evolve(stored("f", "", 7, parent=3), author="bob", is_post=True)
        assert await store.commit(change(5, owner="bob", added=[bobs]))
        await store.erase_user("bob")
        epochs.append((await store.load("c")).epoch)
        await store.delete("c")
        epochs.append((await store.load("c")).epoch)
        kept = [epoch for epoch in epochs if epoch is not None]
        assert kept in ([], epochs) and kept == sorted({*kept})

    async def test_a_change_revises_hides_and_shows(self, store: Store) -> None:
        await _branch(store)
        revised = stored("b", "revised", 1)
        assert await store.commit(change(2, revised=[revised], switch=PathSwitch(2, [2, 3])))
        chat = await store.load("c", Span())
        assert (ids_in(chat), chat.messages[1]) == ([*"abcd"], revised)
        assert chat.messages[2].version == (0, 2)
        assert chat.size == sum(m.weight for m in await store.read_messages("c", range(6)))

    @pytest.mark.parametrize(
        ("span", "expected"),
        [
            ({"last": 1}, "e"),
            ({"last": 3}, "bce"),
            ({"last": 99}, "abce"),
            ({"last": 1, "since": 2}, "ce"),
            ({"last": 1, "ids": ["b", "d", "unknown"]}, "bce"),
            ({"before": "e"}, "abc"),
            ({"before": "c", "last": 1}, "b"),
            ({"before": "a", "last": 1}, ""),
            ({"before": "d"}, ""),
            ({"before": "unknown"}, ""),
        ],
    )
    async def test_a_span_picks_shown_messages(
        self, store: Store, span: dict[str, Any], expected: str
    ) -> None:
        await _branch(store)
        assert await _shown(store, **span) == expected

    async def test_an_id_finds_the_shown_message_before_a_newer_one(self, store: Store) -> None:
        await _branch(store)
        await store.commit(change(2, switch=PathSwitch(2, [2])))
        found = (await store.load("c", Span(last=1, ids=["c", "e", "unknown"]))).found
        assert found == {"c": TreeNode("c", "ann", 2, 1, 0), "e": TreeNode("e", "ann", 5, 4, 3)}

    async def test_a_post_is_added_during_a_run(self, store: Store) -> None:
        lease, post = await begin(store), stored("p", "", 2, is_post=True)
        assert not await store.commit(
            Change(chat_id="c", version=1, user_id="bob", switch=PathSwitch(1))
        )
        assert await store.commit(Change(chat_id="c", version=1, user_id="bob", added=[post]))
        assert await finish(store, lease, "done") == "idle"
        chat = await store.load("c", Span(last=2))
        assert (list(chat.messages), chat.agent) == ([stored("r", "done", 1), post], "a")

    async def test_a_discarded_answer_brings_back_what_it_replaced(self, store: Store) -> None:
        await _branch(store)
        answer = stored("r", "", 6, parent=1, request_body=b"{}")
        await finish(store, await begin(store, switch=PathSwitch(4), added=[answer]), discards=True)
        chat = await store.load("c", Span())
        assert (ids_in(chat), chat.messages[2].version) == ([*"abce"], (1, 2))
        assert (await store.siblings("c", "c"))[-1].hidden == DISCARDED

    async def test_a_post_after_a_discarded_answer_follows_the_old_path(self, store: Store) -> None:
        await _branch(store)
        lease = await begin(store, switch=PathSwitch(4), added=[stored("r", "", 6, parent=1)])
        post = stored("p", "", 7, is_post=True)
        await store.commit(Change(chat_id="c", version=3, user_id="bob", added=[post]))
        await finish(store, lease, discards=True)
        assert await _shown(store) == "abcep"
        assert (await store.outline("c", 7))[0].parent == 5

    async def test_a_command_gets_the_hidden_answers_that_may_go_on(self, store: Store) -> None:
        kept = stored("b", "", 1, request_body=b"{}")
        await store.commit(change(added=[stored("a"), kept, stored("c", "", 2)]))
        await store.commit(change(1, switch=PathSwitch(1)))
        assert list((await store.load("c", Span(last=1, for_command=True))).unfinished) == [kept]
