"""Plain clients for HTTP and frames, which know nothing of manywire's code."""

import json
import uuid
from collections import defaultdict, deque
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from websockets.asyncio.client import connect


def user(text, id=None):
    return {"id": id or uuid.uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}


def typed_text(message):
    """Return a one-line prompt message as its author typed it, without a speaker's label."""
    return message.text.rpartition("\n> ")[2]


def text_of(message_or_chunks):
    if isinstance(message_or_chunks, dict):
        return "".join(p["text"] for p in message_or_chunks["parts"] if p["type"] == "text")
    return "".join(c["delta"] for c in message_or_chunks if c["type"] == "text-delta")


class Chunks:
    """Reads a stream's chunks, and keeps them in `seen`."""

    def __init__(self):
        self.seen = []

    async def until(self, kind):
        """Read up to a chunk of this type, or one that passes this test, and give it."""
        while chunk := await self.next():
            if kind(chunk) if callable(kind) else chunk["type"] == kind:
                return chunk
        raise AssertionError(f"the stream ended before {kind}: {self.seen[-5:]}")

    async def rest(self):
        """Read to the end, and give all the chunks."""
        while await self.next():
            pass
        return self.seen


class Events(Chunks):
    def __init__(self, response):
        super().__init__()
        self.response = response
        self.status = response.status
        self.comments = 0

    async def next(self):
        assert self.status == 200, (self.status, await self.response.text())
        while line := await self.response.content.readline(max_line_length=1 << 28):
            self.comments += line.startswith(b":")
            if line.startswith(b"data: {"):
                self.seen.append(json.loads(line[6:]))
                return self.seen[-1]
        return None

    def drop(self):
        self.response.close()


class Request(Chunks):
    """One request on a frame connection. `frames` has every frame read for it."""

    def __init__(self, connection, id):
        super().__init__()
        self.connection, self.id, self.frames = connection, id, []

    async def frame(self, kind=None):
        while True:
            self.frames.append(frame := await self.connection.receive(self.id))
            if frame["type"] == "chunk":
                self.seen.append(frame["chunk"])
            if kind in (None, frame["type"]):
                return frame
            assert frame["type"] != "error", frame

    async def next(self):
        while (frame := await self.frame())["type"] not in ("end", "no-active"):
            assert frame["type"] != "error", frame
            if frame["type"] == "chunk":
                return frame["chunk"]
        return None


class Frames:
    """A frame connection, for one reading task at a time."""

    def __init__(self, send, read, headers=None):
        self.send_raw, self._read, self.headers = send, read, headers or {}
        self._inbox = defaultdict(deque)

    async def request(self, kind, **fields):
        frame = {"type": kind, "requestId": uuid.uuid4().hex, "headers": self.headers, **fields}
        await self.send_raw(json.dumps(frame))
        return Request(self, frame["requestId"])

    async def send(self, chat, *messages, **fields):
        messages = [user(m) if isinstance(m, str) else m for m in messages]
        return await self.request("send", id=chat, messages=messages, **fields)

    def unread(self, request_id):
        return list(self._inbox[request_id])

    async def receive(self, request_id):
        while not self._inbox[request_id]:
            frame = json.loads(await self._read())
            self._inbox[frame["requestId"]].append(frame)
        return self._inbox[request_id].popleft()


class Http:
    """The routes of one server, as one user. `api` is the URL of /api/chat."""

    def __init__(self, session, url, token):
        self.session, self.url, self.api = session, url, f"{url}/api/chat"
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def as_user(self, token):
        return Http(self.session, self.url, token)

    async def call(self, method, path="", headers=None, **options):
        headers = self.headers | (headers or {})
        return await self.session.request(method, self.api + path, headers=headers, **options)

    async def send(self, chat, *messages, **fields):
        messages = [user(m) if isinstance(m, str) else m for m in messages]
        return Events(await self.call("POST", json={"id": chat, "messages": messages, **fields}))

    async def ask(self, chat, *messages, **fields):
        return await (await self.send(chat, *messages, **fields)).rest()

    async def resume(self, chat):
        return Events(await self.call("GET", f"/{chat}/stream"))

    async def json(self, method, path="", **options):
        response = await self.call(method, path, **options)
        assert response.status == 200, (response.status, await response.text())
        return await response.json()

    async def stop(self, chat):
        return (await self.json("POST", f"/{chat}/stop"))["stopped"]

    async def history(self, chat):
        return await self.json("GET", f"/{chat}/messages")

    @asynccontextmanager
    async def socket(self, **options):
        options = {"max_size": None, "max_queue": None, "proxy": None} | options
        async with connect("ws" + self.api.removeprefix("http"), **options) as socket:
            frames = Frames(socket.send, socket.recv, self.headers)
            frames.socket = socket
            yield frames


@asynccontextmanager
async def http_client(url, token):

    async def keep(request, send):
        """Or an unread response would warn whenever it was collected, in whichever test."""
        response = await send(request)
        closing.callback(response.close)
        return response

    connector = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(connector=connector, middlewares=[keep]) as session,
        AsyncExitStack() as closing,
    ):
        yield Http(session, url, token)
