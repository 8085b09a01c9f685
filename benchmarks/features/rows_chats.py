"""The rows on a chat's messages, the list, files and prompts."""

import asyncio
import base64

from benchmarks.features import handlers
from benchmarks.features.data import COMMON_WORD, new_id, noise, prose
from benchmarks.features.jobs import (
    CHATS,
    HTTP,
    Job,
    answer,
    ask,
    case,
    frame,
    long_chat,
    new_chat,
    new_chats,
    regenerate,
    send,
)
from benchmarks.load import user_message
from manywire.composition import Runtime
from manywire.core.engine.turn import LOCAL_USER as ME
from manywire.core.protocol import codec

# A chat's messages


@case("Regenerate, messages in the chat", 100, repeats=True)
async def regeneration(chats, n):
    chat_id, _ = await new_chat(chats, n)
    question, _ = map(codec.loads, await chats.history(chat_id, ME, limit=2))
    return Job([frame("send", chat_id, messages=[question], trigger="regenerate-message")])


@case("Edit, messages after it", 100)
async def edit(chats, n):
    chat_id, ids = await new_chat(chats, n)
    return Job([send("hi", chat_id) | {"messageId": ids[0]}], tokens=20)


@case("The whole history, messages", 500, repeats=True)
async def history(chats, n):
    return Job([frame("history", (await long_chat(chats, n))[0])], '"role"', n)


@case("A page of history, messages in the chat", 500, repeats=True)
async def page(chats, n):
    chat_id, ids = await long_chat(chats, n)
    return Job([frame("history", chat_id, limit=50, before=ids[n // 2])], '"role"', 50)


@case("A join, messages", 500, repeats=True)
async def join(chats, n):
    return Job([frame("join", (await long_chat(chats, n))[0])], '"role"', n)


@case("Posts", 5)
async def posts(chats, n):
    chat_id, _ = await new_chat(chats, 2)
    frames = [frame("post", chat_id, message=user_message(prose(20))) for _ in range(n)]
    return Job(frames, '"author"', n)


@case("List a message's versions", 5, repeats=True)
async def versions(chats, n):
    chat_id, (question, answer_id) = await new_chat(chats, 2)
    for _ in range(n - 1):
        await regenerate(chats, chat_id, question)
    return Job([frame("versions", chat_id, messageId=answer_id)], '"role"', n)


@case("Select a version and back, messages after it", 200, repeats=True)
async def select(chats, n):
    chat_id, ids = await new_chat(chats, n)
    await regenerate(chats, chat_id, ids[0])
    return Job([frame("select", chat_id, messageId=ids[1], version=v) for v in (0, 1)], "null", 2)


@case("Rate an answer, messages in the chat", 500, repeats=True)
async def rate(chats, n):
    chat_id, ids = await long_chat(chats, n)
    return Job([frame("rate", chat_id, messageId=ids[1], rating="up", comment=prose(30))], "null")


@case("Read feedback, ratings", 50, repeats=True)
async def feedback(chats, n):
    chat_id, ids = await new_chat(chats, n)
    await asyncio.gather(*(chats.rate(chat_id, id, ME, "down", prose(30)) for id in ids))
    return Job([frame("feedback", chat_id)], '"rating"', n)


# The list


def listing(name, count, **fields):
    """Register a row on the list. `history.py` has lists of 100,000 chats."""

    @case(name, 100, repeats=True)
    async def prepare(chats, n):
        await new_chat(chats, 2, metadata={"project": name, "size": n})
        await new_chats(chats, n, metadata={"project": "another"})
        wanted = {"metadata": {"project": name, "size": n}} if count == 1 else {}
        return Job([frame("list", **fields, **wanted)], '"createdAt"', count)


listing("A page of the list, more chats", 50)
listing("Search, more chats", 50, q=COMMON_WORD)
listing("Filter by metadata, chats to pass over", 1)


@case("Rename, messages in the chat", 500, repeats=True)
async def rename(chats, n):
    return Job([frame("rename", (await long_chat(chats, n))[0], title="Trip")], '"title":"Trip"')


@case("Generated titles", 3, CHATS)
async def titles(chats, n):
    async def work():
        options = {"store": "memory", "title_model": handlers.model}
        async with Runtime(handlers.short, **options) as titled:
            for _ in range(n):
                await titled.chats.until_titled((await ask(titled.chats, "Plan a trip")).chat_id)
            page = await titled.chats.list_chats(ME)
        return sum(chat["title"] != "Plan a trip" for chat in page["chats"])

    return Job(work, f"[{n}]")


# Files and prompts


@case("Upload, MB", 2)
async def upload(chats, n):
    return Job([frame("upload", data=base64.b64encode(noise(n)).decode())], "image/jpeg")


@case("Download, MB", 2, repeats=True)
async def download(chats, n):
    file = await chats.upload(new_id(), noise(n), user=ME)
    return Job([frame("download", url=file.url)], f"[{n * 10**6}]")


@case("A send with an inline photo, MB", 2)
async def inline(chats, n):
    url = "data:image/jpeg;base64," + base64.b64encode(noise(n)).decode()
    return Job([send("hi", None, {"type": "file", "mediaType": "image/jpeg", "url": url})])


@case("A text file in Windows-1251 to the model, thousands of words", 20, HTTP)
async def text_file(chats, n):
    data, chat_id = prose(n * 1000).encode("cp1251", "ignore"), new_id()
    file = await chats.upload(chat_id, data, user=ME, filename="notes.txt")
    return Job([send("hi", chat_id, file.to_wire())], tokens=20)


@case("A handler reads a file, MB", 2, HTTP)
async def read_file(chats, n):
    file = await chats.upload(chat_id := new_id(), noise(n), user=ME)
    return Job([send("hi", chat_id, file.to_wire(), handler="read")], f"{n * 10**6} bytes")


answer("A tool returns a photo, MB", 2, "calls=1 tool=draw", handler="steps")
answer("Cut a tool's result, 10,000 words", 3, "calls=1 tool=read_page", handler="cuts")


@case("Cut a prompt, messages", 200, HTTP)
async def cuts(chats, n):
    return Job([send("hi", (await new_chat(chats, n))[0], handler="cuts")], tokens=20)


@case("Summarize, messages", 200, HTTP)
async def summaries(chats, n):
    return Job([send("hi", (await new_chat(chats, n))[0], handler="summaries")], tokens=20)
