"""Cheap clients: they note when bytes arrive, and parse them after the run."""

import asyncio
import base64
import os
import random
import re
import string
import uuid

import httptools
import orjson
from websockets.frames import Frame, Opcode

from benchmarks import tokens

TOKEN = "benchmark"
_AUTH = {"Authorization": f"Bearer {TOKEN}"}


def user_message(text, *parts):
    parts = [{"type": "text", "text": text}, *parts]
    return {"id": uuid.uuid4().hex, "role": "user", "parts": parts}


def assistant_message(text, id=None):
    parts = [{"type": "step-start"}, {"type": "text", "text": text, "state": "done"}]
    return {"id": id or uuid.uuid4().hex, "role": "assistant", "parts": parts}


def send_body(text, chat=None, **more):
    body = {"id": chat or uuid.uuid4().hex, "trigger": "submit-message"}
    return body | {"messages": [user_message(text)]} | more


def history(count):
    """Give questions and answers in turn, of 750 bytes on average as JSON."""
    draw = random.Random(count)
    words = ["".join(draw.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(2000)]

    def text(length):
        return " ".join(draw.choices(words, k=length)) + ".\n"

    return [
        assistant_message(text(170)) if number % 2 else user_message(text(26))
        for number in range(count)
    ]


class Answer:
    """What one client got: chunks with the clock when each arrived."""

    def __init__(self, asked, chunks):
        self.asked, self.chunks = asked, chunks
        self.deltas = [(when, c["delta"]) for when, c in chunks if c["type"] == "text-delta"]

    def check(self, count):
        if self.chunks[-1][1]["type"] != "finish":
            raise AssertionError(f"the stream ended with {self.chunks[-1][1]}")
        tokens.check(self.text, count)
        return self

    @property
    def text(self):
        return "".join(delta for _, delta in self.deltas)

    @property
    def message(self):
        return assistant_message(self.text, self.chunks[0][1].get("messageId"))

    @property
    def delays(self):
        return tokens.delays(self.deltas)

    @property
    def first_token(self):
        return (self.deltas[0][0] - self.asked) / 1000


class _Recorder(asyncio.Protocol):
    def __init__(self):
        self.pieces = []
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(ConnectionError("the server closed the connection"))

    def write_request(self, method, path, headers, body=b""):
        port = self.transport.get_extra_info("peername")[1]
        lines = [f"{method} {path} HTTP/1.1", f"Host: 127.0.0.1:{port}"]
        lines += [f"{name}: {value}" for name, value in (_AUTH | headers).items()]
        self.asked = tokens.clock()
        self.transport.write("\r\n".join(lines).encode() + b"\r\n\r\n" + body)

    @classmethod
    async def connect(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]


class Http(_Recorder):
    """One request on a new connection."""

    def __init__(self):
        super().__init__()
        self.parser = httptools.HttpResponseParser(self)
        self.data_received = self.parser.feed_data
        self.started = asyncio.Event()

    def on_body(self, piece):
        self.pieces.append((tokens.clock(), piece))
        self.started.set()

    def on_message_complete(self):
        self.done.set_result(None)
        self.transport.close()

    @classmethod
    async def start(cls, port, body=None, path="/api/chat", method=None):
        self, encoded = await cls.connect(port), b"" if body is None else orjson.dumps(body)
        headers = {"Content-Type": "application/json", "Content-Length": len(encoded)}
        self.write_request(method or ("POST" if body else "GET"), path, headers, encoded)
        return self

    @classmethod
    async def fetch(cls, *arguments, **options):
        self = await cls.start(*arguments, **options)
        await self.done
        if (status := self.parser.get_status_code()) != 200:
            raise AssertionError(f"{status}: {self.body[:300]}")
        return self

    @property
    def body(self):
        return b"".join(piece for _, piece in self.pieces)

    def answer(self):
        return Answer(
            self.asked,
            [
                (when, orjson.loads(line[6:]))
                for when, line in _lines(self.pieces)
                if line.startswith(b"data: {")
            ],
        )


def _lines(pieces):
    rest = []
    for when, piece in pieces:
        *whole, last = piece.split(b"\n")
        for line in whole:
            yield when, b"".join([*rest, line])
            rest = []
        rest.append(last)


class Socket(_Recorder):
    """A WebSocket. `done` is set by a `finish` chunk, and `joined` by a `history` frame."""

    _FINISH = re.compile(rb'"chunk":\{"type":"(finish|error)"')

    def __init__(self):
        super().__init__()
        self.upgraded, self.joined = asyncio.Event(), asyncio.Event()

    def data_received(self, data):
        if not self.upgraded.is_set():
            self.upgraded.set()
            return
        tail = self.pieces[-1][1][-30:] + data if self.pieces else data
        self.pieces.append((tokens.clock(), data))
        if b'"history"' in tail:
            self.joined.set()
        if self._FINISH.search(tail) and not self.done.done():
            self.done.set_result(None)

    @classmethod
    async def open(cls, port):
        self = await cls.connect(port)
        key = base64.b64encode(os.urandom(16)).decode()
        headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": 13}
        self.write_request("GET", "/api/chat", headers | {"Sec-WebSocket-Key": key})
        await self.upgraded.wait()
        return self

    def send(self, kind, **fields):
        frame = orjson.dumps({"type": kind, "requestId": "r", "headers": _AUTH, **fields})
        self.asked = tokens.clock()
        self.transport.write(Frame(Opcode.TEXT, frame).serialize(mask=True))

    def close(self):
        self.done.cancel()
        self.transport.close()

    def answer(self):
        chunks, buffer = [], bytearray()
        for when, piece in self.pieces:
            buffer += piece
            while len(buffer) >= 2:
                start = {126: 4, 127: 10}.get(buffer[1], 2)
                end = start + (int.from_bytes(buffer[2:start]) if start > 2 else buffer[1])
                if len(buffer) < end:
                    break
                if buffer[0] == 0x81 and buffer.startswith(b'{"type":"chunk"', start):
                    chunks.append((when, orjson.loads(buffer[start:end])["chunk"]))
                del buffer[:end]
        return Answer(self.asked, chunks)


async def streams(port, count, text, spread=0.0):
    """Send `count` requests, evenly over `spread` seconds, and give them when all have ended."""

    async def one(number):
        await asyncio.sleep(spread * number / count)
        return await Http.fetch(port, send_body(text))

    return await asyncio.gather(*map(one, range(count)))
