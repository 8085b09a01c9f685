"""The rows on usage, import, export, erasure and purging."""

import datetime

from benchmarks.features.data import COMMON_WORD, conversation, new_id, noise
from benchmarks.features.jobs import CHATS, HTTP, Job, ask, case, frame, new_chat, new_chats, send
from manywire.core import User


@case("Record usage, model calls", 100, HTTP)
async def spend(chats, n):
    return Job([send("hi", handler="spend", count=n)], f'"totalTokens":{n * 1000}')


@case("Read usage, model calls", 1000, CHATS, repeats=True)
async def usage(chats, n):
    user = User(new_id())
    for _ in range(n // 500):
        await ask(chats, "hi", user=user, handler="spend", count=500)

    async def work():
        return [call.model async for call in chats.usage(user.id)]

    return Job(work, "embedding", n)


@case("Import a chat, messages", 500, CHATS)
async def import_chat(chats, n):
    messages = conversation(n)
    return Job(lambda: chats.import_chat(new_id(), messages, owner=new_id()), "null")


@case("Index for search, messages", 200, CHATS)
async def index(chats, n):
    messages, user = conversation(n), User(new_id())

    async def work():
        await chats.import_chat(new_id(), messages, owner=user)
        return await chats.list_chats(user, query=COMMON_WORD)

    return Job(work, '"createdAt"')


async def _short_chats(chats, n, user, **options):
    await new_chats(chats, n, user, **options)
    return 2 * n


async def _long_chat(chats, n, user, **options):
    await new_chat(chats, n, user, **options)
    return n


async def _shared_chat(chats, n, user):
    messages = conversation(n)
    messages[-2]["metadata"] = {"author": {"id": "another"}}
    await chats.import_chat(new_id(), messages, owner=user)
    return n - 2


async def _photo(chats, n, user):
    chat_id, _ = await new_chat(chats, 2, user)
    await chats.upload(chat_id, noise(n), user=user)
    return 2


def export(name, size, fill):
    @case(name, size, CHATS, repeats=True)
    async def prepare(chats, n):
        count = await fill(chats, n, user := User(new_id()))

        async def work():
            return sum([len(chat["messages"]) async for chat in chats.export_user(user.id)])

        return Job(work, f"[{count}]")


def erase(name, size, fill):
    @case(name, size, CHATS)
    async def prepare(chats, n):
        await fill(chats, n, user := User(new_id()))

        async def work():
            await chats.erase_user(user.id)
            return [chat async for chat in chats.export_user(user.id)]

        return Job(work, "[[]]")


export("Export, chats", 50, _short_chats)
export("Export, messages in one chat", 500, _long_chat)
export("Export, MB in a file", 2, _photo)


# Deleting from a small SQLite store also rebuilds its file and index. By now the store is large.
@case("Delete, messages in the chat", 50)
async def delete(chats, n):
    return Job([frame("delete", (await new_chat(chats, n))[0])], "null")


erase("Erase a user, chats", 50, _short_chats)
erase("Erase a user, messages in a shared chat", 200, _shared_chat)


@case("Purge, chats", 50, CHATS)
async def purge(chats, n):
    await new_chats(chats, n, updated_at=datetime.datetime(2020, 1, 1))
    return Job(lambda: chats.purge(datetime.timedelta(days=365)), f"[{n}]")
