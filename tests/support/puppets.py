"""A handler that a test steers, and ways to ask the same thing over every wire."""

from collections import defaultdict
from contextlib import asynccontextmanager

import anyio
import attrs
import pytest

from manywire.adapters.stores import MemoryStore
from manywire.core import TextDelta, TextEnd, TextStart
from support.servers import live, token_is_user
from support.wire import Events, Http, Request, text_of


class Puppet:
    """Answers "re: TEXT". Given a text that starts with "hold", it waits halfway for `release`."""

    def __init__(self):
        self.prompts = []
        self.cancelled = []
        self._gates = defaultdict(anyio.Event)

    def release(self, text):
        self._gates[text].set()

    async def __call__(self, ctx):
        self.prompts.append([message.text for message in ctx.messages])
        text = ctx.messages[-1].text
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "re: "))
        if text.startswith("hold"):
            try:
                await self._gates[text].wait()
            except anyio.get_cancelled_exc_class():
                self.cancelled.append(text)
                raise
        ctx.write(TextDelta("t", text))
        ctx.write(TextEnd("t"))


class SlowSaves(MemoryStore):
    """Holds each final save until `proceed` is set: before its commit, or after it."""

    def __init__(self, *, after_commit):
        super().__init__()
        self.saving, self.proceed = anyio.Event(), anyio.Event()
        self._after_commit = after_commit

    async def finish(self, *arguments):
        saved = self._after_commit and await super().finish(*arguments)
        self.saving.set()
        await self.proceed.wait()
        return saved or await super().finish(*arguments)


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
async def ann(puppet):
    async with live(puppet) as client:
        yield client


@pytest.fixture
def anyio_backend():
    """These tests start servers, which run on asyncio."""
    return "asyncio"


@pytest.fixture(autouse=True)
async def open_responses(anyio_backend, monkeypatch):
    """Keep a stream that a test has stopped reading open until the test ends, and close it then."""
    responses, call = [], Http.call

    async def remembering(*arguments, **options):
        responses.append(response := await call(*arguments, **options))
        return response

    monkeypatch.setattr(Http, "call", remembering)
    yield
    for response in responses:
        response.close()


def anyone(user, action, chat):
    return True


async def texts(client, chat):
    return [text_of(message) for message in await client.history(chat)]


async def begun(stream):
    """Give a stream once its answer is under way."""
    await stream.until("text-delta")
    return stream


async def refusal(answer):
    """Give the status and the text with which a request was refused, over HTTP or frames."""
    if isinstance(answer, Events):
        answer = answer.response
    if hasattr(answer, "frame"):
        frame = await answer.frame("error")
        return frame["status"], frame["errorText"]
    assert answer.status >= 400
    return answer.status, await answer.text()


async def result(frames, kind, **fields):
    return (await (await frames.request(kind, **fields)).frame("result"))["data"]


async def joined(frames, chat, **fields):
    """Join a chat, and give the request once it has its place."""
    request = await frames.request("join", id=chat, **fields)
    await request.frame("presence")
    return request


def shown_history(request):
    messages = []
    for frame in request.frames:
        if frame["type"] == "history":
            messages[frame["from"] :] = frame["messages"]
    return messages


async def eventually(check):
    """Wait for something that gives no event, such as the state of another process."""
    with anyio.fail_after(30):
        while not check():
            await anyio.sleep(0.02)


@attrs.frozen
class Site:
    """One runtime: `http` calls its routes, and `rooms` opens sockets on the server under test."""

    http: Http
    rooms: Http

    def socket(self, token="ann", **options):
        return self.rooms.as_user(token).socket(**options)


SOCKET_SERVERS = ["asgi", "plain"]


@asynccontextmanager
async def site(server, handler, *, auth=token_is_user, origins=(), **options):
    async with live(handler, auth=auth, origins=origins, **options) as http:
        if server == "asgi":
            yield Site(http, http)
            return
        async with http.runtime.serve_websockets(
            "127.0.0.1", 0, auth=auth, origins=origins
        ) as plain:
            url = f"http://127.0.0.1:{plain.sockets[0].getsockname()[1]}"
            yield Site(http, Http(http.session, url, "ann"))


class EventJoin(Request):
    """`GET /events`, read as the frames of a join."""

    def __init__(self, response):
        super().__init__(self, "")
        self.events = Events(response)

    async def receive(self, _):
        return await self.events.next()


async def joined_by_events(client, chat, **query):
    request = EventJoin(await client.call("GET", f"/{chat}/events", params=query))
    await request.frame("presence")
    return request
