"""The rows of `features.py`. Each runs in the server, prepares its data and returns a `Job`."""

import asyncio
import base64
import datetime
import functools
import tempfile

import attrs

from benchmarks import feature_handlers
from benchmarks.feature_data import COMMON_WORD, conversation, new_id, noise, prose
from benchmarks.load import user_message
from manywire.composition import Runtime
from manywire.core import RecordingWriter, User
from manywire.core.chats.commands import Regenerate, SendRequest
from manywire.core.engine.turn import LOCAL_USER as ME
from manywire.core.protocol import codec

EVERY = ("HTTP", "WebSocket", "stdio", "runtime.chats")
HTTP, CHATS = EVERY[:1], EVERY[3:]
CASES = {}
_long_chats = {}
_FINISH = '"type":"finish"'
_RESULT = '"type":"tool-output-available"'


@attrs.frozen
class Job:
    """Frames to send at once, or a function to call, and how often a text is in the results."""

    work: object
    text: str = _FINISH
    count: int = 1
    tokens: int = 0
    """How many of the mock's tokens the answer has, if it is the mock's."""


def case(name, size, interfaces=EVERY, *, repeats=False):
    """Register a row. If its job `repeats`, one preparation serves every measurement."""

    def register(prepare):
        CASES[name] = {"size": size, "interfaces": interfaces, "repeats": repeats}, prepare
        return prepare

    return register


def frame(kind, chat_id=None, **fields):
    return {"type": kind, "id": chat_id or new_id(), **fields}


def send(text, chat_id=None, *parts, busy="queue", **body):
    messages = [user_message(text, *parts)]
    return frame("send", chat_id, messages=messages, whenBusy=busy, body=body)


async def new_chat(chats, length, owner=ME, **options):
    messages = conversation(length)
    await chats.import_chat(chat_id := new_id(), messages, owner=owner, **options)
    return chat_id, [message["id"] for message in messages]


async def long_chat(chats, length):
    """Return the chat of this length that the rows share if they leave its messages alone."""
    if length not in _long_chats:
        _long_chats[length] = await new_chat(chats, length)
    return _long_chats[length]


async def new_chats(chats, count, owner=ME, **options):
    for _ in range(count // 25):
        await asyncio.gather(*(new_chat(chats, 2, owner, **options) for _ in range(25)))


async def ask(chats, text, chat_id=None, user=ME, **body):
    run = await chats.start(chat_id or new_id(), text, user=user, body=body)
    return await run.result()


async def regenerate(chats, chat_id, message_id):
    request = SendRequest(chat_id, Regenerate(message_id), body={"handler": "short"})
    await follow(chats, request)


async def follow(chats, request):
    """Send a request through `runtime.chats`, and return the chunks of its answer."""
    with chats.send(request, ME, writer := Follower()) as submission:
        await submission.accepted()
        await writer.ended.wait()
    return writer.chunks


class Follower(RecordingWriter):
    """A writer with an event for the end of its answer or, in a join, for the history."""

    def __init__(self):
        super().__init__()
        self.ended, self.history = asyncio.Event(), None

    def write(self, chunk):
        self.chunks.append(chunk)
        if chunk.TYPE in ("finish", "error", "abort"):
            self.ended.set()

    def show_history(self, start, bodies, has_earlier):
        self.history = [codec.Encoded(body) for body in bodies]

    def show_presence(self, joined, left, own):
        pass


def answer(name, size, orders, interfaces=HTTP, results=False, **body):
    """Register a row that is one send to the mock, with the size in place of `{}`."""

    @case(name, size, interfaces)
    async def prepare(chats, n):
        text = orders.format(n)
        job = Job([send(text, count=n, **body)], tokens=n if "tokens={}" in orders else 20)
        return attrs.evolve(job, text=_RESULT, count=n) if results else job


# Answers

answer("Tokens, one by one", 20, "tokens={} rate=1000", EVERY)
answer("Parallel tool calls", 25, "calls={}", results=True)
answer("Steps with a call each", 5, "calls=1 steps={}", results=True, handler="steps")
answer("Argument deltas of one call", 2000, "calls=1 pieces={}")
answer("Sub-agents", 10, "calls={} tool=helper", handler="sub-agents")
answer("MCP calls", 10, "calls={} tool=notes__add", results=True, handler="mcp")
answer("A pydantic-ai agent, tokens", 40, "tokens={}", handler="pydantic-ai")
answer("A LangGraph graph, tokens", 40, "tokens={}", handler="langgraph")


@case("Merged agents", 10, HTTP)
async def merged(chats, n):
    return Job([send("hi", handler="merged", count=n)], '"type":"text-end"', n)


@case("Approvals", 10)
async def approvals(chats, n):
    result = await ask(chats, f"calls={n}", handler="approvals")
    paused = codec.plain(result.message)
    for part in paused["parts"][1:]:
        part["state"], part["approval"]["approved"] = "approval-responded", True
    return Job([frame("send", result.chat_id, messages=[paused])], _RESULT, n)


# Runs


@case("Resume, tokens", 10_000)
async def resume(chats, n):
    return Job([frame("resume", (await ask(chats, f"tokens={n}")).chat_id)], tokens=n)


async def busy_chat(chats, length, steps=1000):
    """Return a chat whose answer has begun its steps, each of 30 ms."""
    chat_id, _ = await new_chat(chats, length)
    await chats.list_chats(ME, query=COMMON_WORD)  # This waits for the index.
    orders = f"calls=1 steps={steps} tool=wait"
    await chats.start(chat_id, orders, user=ME, body={"handler": "steps"})
    return chat_id


@case("Steer, messages in the chat", 50)
async def steer(chats, n):
    return Job([send("hi", await busy_chat(chats, n), busy="steer")], tokens=20)


@case("Stop, messages in the chat", 50)
async def stop(chats, n):
    return Job([frame("stop", await busy_chat(chats, n))], '"stopped":true')


@case("Queued sends", 1)
async def queue(chats, n):
    chat_id = await busy_chat(chats, 2, steps=2)
    return Job([send("hi", chat_id) for _ in range(n)], count=n)


@case("`once` steps", 10, HTTP)
async def once(chats, n):
    return Job([send("hi", handler="once", count=n)], "is done", n)


async def waiting_run(chats, steps):
    """Return a chat whose run has taken these steps. It ends once it is released."""
    body = {"handler": "once", "count": steps, "waits": True}
    await chats.start(chat_id := new_id(), "hi", user=ME, body=body)
    while chat_id not in feature_handlers.waiting:
        await asyncio.sleep(0.01)
    return chat_id


@case("Continue, steps on record", 10)
async def continue_(chats, n):
    await chats.stop(chat_id := await waiting_run(chats, n), ME)
    feature_handlers.released.add(chat_id)
    (stopped,) = map(codec.loads, await chats.history(chat_id, ME, limit=1))
    return Job([frame("send", chat_id, trigger="continue", messageId=stopped["id"])])


@case("Take a run up after a restart, steps on record", 10, CHATS)
async def take_up(chats, n):
    folder = tempfile.TemporaryDirectory()
    runtime = functools.partial(Runtime, feature_handlers.once, store=f"{folder.name}/chats.db")
    async with runtime() as first:
        chat_id = await waiting_run(first.chats, n)
        await first.chats.shut_down(0)
    feature_handlers.released.add(chat_id)

    async def work():
        with folder:
            async with runtime() as second, second.chats.resume(chat_id, ME, writer := Follower()):
                await writer.ended.wait()
                return await second.chats.history(chat_id, ME)

    return Job(work, "is done", n)


@case("Runs that the server starts", 3, CHATS)
async def started(chats, n):
    async def work():
        return [(await ask(chats, "hi")).outcome for _ in range(n)]

    return Job(work, "completed", n)


@case("Runs with no chat", 3, CHATS)
async def unstored(chats, n):
    async def work():
        return [(await chats.run("hi", user=ME)).outcome for _ in range(n)]

    return Job(work, "completed", n)


@case("Scheduled runs that are due together", 10, CHATS)
async def scheduled(chats, n):
    async def work():
        soon = datetime.datetime.now() + datetime.timedelta(seconds=n / 200)
        runs = [await chats.start(new_id(), "hi", user=ME, at=soon) for _ in range(n)]
        return [(await run.result()).outcome for run in runs]

    return Job(work, "completed", n)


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
        options = {"store": "memory", "title_model": feature_handlers.model}
        async with Runtime(feature_handlers.short, **options) as titled:
            for _ in range(n):
                await titled.chats.until_titled((await ask(titled.chats, "Plan a trip")).chat_id)
            page = await titled.chats.list_chats(ME)
        return sum(chat["title"] != "Plan a trip" for chat in page["chats"])

    return Job(work, f"[{n}]")


@case("Delete, messages in the chat", 50)
async def delete(chats, n):
    return Job([frame("delete", (await new_chat(chats, n))[0])], "null")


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


# Usage and user data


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
erase("Erase a user, chats", 50, _short_chats)
erase("Erase a user, messages in a shared chat", 200, _shared_chat)


@case("Purge, chats", 50, CHATS)
async def purge(chats, n):
    await new_chats(chats, n, updated_at=datetime.datetime(2020, 1, 1))
    return Job(lambda: chats.purge(datetime.timedelta(days=365)), f"[{n}]")
