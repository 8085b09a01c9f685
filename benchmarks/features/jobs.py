"""What the rows are made of. A row runs in the server, prepares its data and returns a `Job`."""

import asyncio

import attrs

from benchmarks.features.data import conversation, new_id
from benchmarks.load import user_message
from manywire.core import RecordingWriter
from manywire.core.chats.commands import Regenerate, SendRequest
from manywire.core.engine.turn import LOCAL_USER as ME
from manywire.core.protocol import codec

EVERY = ("HTTP", "WebSocket", "stdio", "runtime.chats")
HTTP, CHATS = EVERY[:1], EVERY[3:]
CASES = {}
_long_chats = {}
_FINISH = '"type":"finish"'
RESULT = '"type":"tool-output-available"'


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
        return attrs.evolve(job, text=RESULT, count=n) if results else job
