"""The part of `StoreContract` that is about files."""

from typing import Any

import anyio
import attrs

from ...protocol.file_parts import link_to
from ...protocol.messages import new_id
from ..file_store import LEAST_WEIGHT, StoredFile
from ..store import Store
from .base import Contract, commit_run, record, stored

_LONG = 3600


def _file(file_id: str, **fields: Any) -> StoredFile:
    defaults: dict[str, Any] = {"chat_id": "c", "user_id": "ann", "filename": "a\0\ud800.txt"}
    return StoredFile(id=file_id.rjust(32, "0"), content_id=new_id(), size=5, **defaults | fields)


async def add_file(
    store: Store, file_id: str, lifetime: float | None = None, digest: str = "d", **fields: Any
) -> StoredFile:
    """Store a whole file, and return its record. `file_id` is a few hexadecimal digits."""
    file = _file(file_id, **fields)
    await store.reserve_file(file, _LONG, is_new=True)
    whole = await store.finish_file(attrs.evolve(file, digest=digest), lifetime)
    assert whole
    return whole


async def unused_contents(store: Store) -> set[str]:
    """Take all of the trash off the list, and return the contents that would be removed."""
    if items := await store.list_trash(99, external=False):
        await store.forget_trash(items)
    assert not await store.list_trash(99, external=False)
    return {item.content_id for item in items if not item.is_shared}


class FileContract(Contract):
    """Files and their contents."""

    async def test_a_content_is_read_from_any_place_until_it_is_removed(self, store: Store) -> None:
        first, last = bytes(range(256)) * (store.write_size // 256), b"the end"
        for content_id in "xy":
            await store.write_content(content_id, 0, first)
            await store.write_content(content_id, len(first), last)
        whole, read = first + last, b"abc"
        while len(read) < len(whole):
            piece = await store.read_content("x", len(read), 300_000)
            assert 0 < len(piece) <= 300_000
            read += piece
        assert read[3:] == whole[3:]
        await store.remove_contents(["x", "never written"])
        assert await store.read_content("x", len(first), 9) == b""
        assert await store.read_content("y", len(first), 9) == last

    async def test_a_reservation_counts_but_is_not_listed(self, store: Store) -> None:
        await add_file(store, "1", chat_id="other")
        await add_file(store, "2", user_id="bob")
        file = _file("3")
        assert await store.reserve_file(file, _LONG, is_new=True) == 10 + 2 * LEAST_WEIGHT
        grown = attrs.evolve(file, size=50)
        assert await store.reserve_file(grown, _LONG, is_new=False) == 55 + 2 * LEAST_WEIGHT
        assert await store.find_file(file.id) == grown
        assert await store.list_files(chat_id="c", user_id="ann") == []
        await store.discard_file(grown)
        assert await store.reserve_file(grown, _LONG, is_new=False) is None
        assert await store.finish_file(attrs.evolve(grown, digest="e"), None) is None
        assert await unused_contents(store) == {file.content_id}

    async def test_equal_bytes_are_kept_once_in_a_chat(self, store: Store) -> None:
        first = await add_file(store, "1")
        assert await add_file(store, "2") == first == await store.reuse_file(first, None)
        renamed, bobs = [
            await add_file(store, "3", filename=None),
            await add_file(store, "4", user_id="bob"),
        ]
        assert renamed.content_id == bobs.content_id == first.content_id
        assert (await add_file(store, "5", chat_id="other")).content_id != first.content_id
        assert await store.list_files(chat_id="c") == [first, renamed, bobs]
        assert len(spare := await unused_contents(store)) == 3 and first.content_id not in spare

    async def test_a_shared_content_goes_with_its_last_record(self, store: Store) -> None:
        anns, bobs = await add_file(store, "1"), await add_file(store, "2", user_id="bob")
        await store.drop_files("ann")
        assert await store.find_file(anns.id) is None
        assert anns.content_id not in await unused_contents(store)
        await store.drop_files("bob")
        assert await unused_contents(store) == {bobs.content_id}

    async def test_a_file_goes_when_its_lifetime_is_over(self, store: Store) -> None:
        short, renewed, kept = [
            await add_file(store, number, lifetime, digest=number)
            for number, lifetime in (("1", 0.001), ("2", 0.001), ("3", None))
        ]
        assert await store.renew_file(renewed.id, _LONG) and await store.renew_file(kept.id, 0.001)
        await anyio.sleep(0.02)
        assert await unused_contents(store) == {short.content_id}
        assert await store.list_files(user_id="ann") == [renewed, kept]
        assert not await store.renew_file(short.id, _LONG)

    async def test_a_link_in_its_own_chat_keeps_a_file(self, store: Store) -> None:
        sent, queued, foreign = [
            await add_file(store, number, 0.001, digest=number, chat_id=chat_id)
            for number, chat_id in (("1", "c"), ("2", "c"), ("3", "other"))
        ]
        added = [stored("m", link_to(sent.id) + link_to(foreign.id))]
        run = record("r", command=link_to(queued.id).encode())
        assert await commit_run(store, run, added=added)
        await anyio.sleep(0.02)
        assert await unused_contents(store) == {foreign.content_id}

    async def test_a_deleted_chat_loses_its_files_and_takes_no_more(self, store: Store) -> None:
        assert await commit_run(store, record("r"))
        whole, late = await add_file(store, "1"), _file("2")
        await store.reserve_file(late, _LONG, is_new=True)
        await store.delete("c")
        assert await store.finish_file(attrs.evolve(late, digest="e"), None) is None
        assert await store.list_files(chat_id="c") == []
        assert await unused_contents(store) == {whole.content_id}
