"""The fixtures and the small builders that all parts of the contract use."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

import attrs
import pytest

from ...protocol.messages import Message, TextPart
from ...protocol.ordered_ids import new_ordered_id
from ...runs.record import Lease, RunRecord
from ..chat import Change, Chat, StoredMessage
from ..store import Store

NewStore = Callable[[], Store]


@pytest.mark.anyio
class Contract:
    """The base class of each part."""

    @pytest.fixture
    def new_store(self) -> NewStore:
        """Return a function that makes unopened stores, all on the same empty storage."""
        raise NotImplementedError("A StoreContract needs a new_store fixture.")

    @pytest.fixture
    async def store(self, new_store: NewStore) -> AsyncGenerator[Store]:
        """An open store."""
        async with (store := new_store()).open():
            yield store


def stored(message_id: str, text: str = "", position: int = 0, **fields: Any) -> StoredMessage:
    """Return a message of Ann's, by default a child of the one at the position before."""
    message = StoredMessage.of(Message(message_id, "user", [TextPart(text)], author="ann"))
    return attrs.evolve(message, position=position, **{"parent": position - 1} | fields)


def ids_in(chat: Chat) -> list[str]:
    """Return the ids of the messages that were loaded."""
    return [message.id for message in chat.messages]


def record(run_id: str, chat_id: str = "c", **fields: Any) -> RunRecord:
    """Return a run of Ann's."""
    defaults: dict[str, Any] = {"user_id": "ann", "agent": "a"}
    return RunRecord(id=run_id, chat_id=chat_id, **defaults | fields)


def change(version: int = 0, chat_id: str = "c", owner: str = "ann", **fields: Any) -> Change:
    """Return a change whose run ends at once."""
    run = record(new_ordered_id(), chat_id, user_id=owner, state="ended")
    return attrs.evolve(Change.of_run(Chat(id=chat_id, version=version), run), **fields)


async def commit_run(store: Store, run: RunRecord, **fields: Any) -> bool:
    """Store a run on its chat as that now stands."""
    chat = await store.load(run.chat_id)
    return await store.commit(attrs.evolve(Change.of_run(chat, run), **fields))


async def begin(store: Store, run_id: str = "r", chat_id: str = "c", **fields: Any) -> Lease:
    """Start a run. By default it adds a question and an empty answer, which has the run's id."""
    run = record(run_id, chat_id, state="running", message_id=run_id)
    length = (await store.load(chat_id)).length
    added = [stored(f"{run_id}?", "", length), stored(run_id, "", length + 1)]
    assert await commit_run(store, run, **{"title": "Title", "added": added} | fields)
    return Lease(chat_id, run_id, 1)


async def finish(
    store: Store, lease: Lease, text: str = "", *, pauses: bool = False, discards: bool = False
) -> str:
    """End a run that `begin` started."""
    places = {node.id: (node.position, node.parent) for node in await store.outline(lease.chat_id)}
    position, parent = places.get(lease.run_id, (1, 0))
    answer = stored(lease.run_id, text, position, parent=parent)
    return await store.finish(lease, answer, [], pauses, discards)
