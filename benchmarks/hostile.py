"""The requests and connections that the cases in `isolation_cases.py` are made of."""

import asyncio
import base64
import io
import json
import socket
import sys
from contextlib import suppress

import aiohttp
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from manywire.core import Limits
from support.wire import Request, user

LIMITS = Limits()
MB = 1_000_000
CASES = {}
"""The function of each case, and whether it is a flood."""
FULL = LIMITS.request_size - 1000
MOST_LISTS = LIMITS.chat_size // 300
"""About as many as one chat may hold."""


def case(function, is_flood=False):
    """Register a case that makes one request at a time."""
    CASES[function.__name__.replace("_", "-")] = function, is_flood
    return function


def flood(function):
    """Register a case that makes many requests at once."""
    return case(function, is_flood=True)


async def begin():
    """Have the measuring start."""
    print("begin", flush=True)
    await asyncio.to_thread(sys.stdin.readline)


def request(chat, *parts, text="hi", **fields):
    message = user(text)
    message["parts"] += parts
    return json.dumps({"id": chat, "messages": [message], **fields}, ensure_ascii=False).encode(
        errors="backslashreplace"
    )


def file(url):
    return {"type": "file", "mediaType": url[5:].split(",")[0].split(";")[0], "url": url}


def photo(size):
    return file("data:image/png;base64," + base64.b64encode(bytes(size * 3 // 4)).decode())


def long_texts(last_character):
    text = "x" * (LIMITS.request_characters - 1) + last_character
    return request("c", *[{"type": "text", "text": text}] * (FULL // len(text)))


async def post(http, body):
    """Return the status of a refusal, or else the type of the last chunk."""
    try:
        response = await http.call("POST", data=io.BytesIO(body))
        last = (await response.read()).rpartition(b'data: {"type":"')[2].partition(b'"')[0]
    except aiohttp.ClientError:
        return "cut"
    return last.decode() if response.status == 200 else response.status


async def post_frame(http, body):
    head = {"type": "send", "requestId": "r", "headers": http.headers}
    with suppress(ConnectionClosed):
        async with http.socket(ping_interval=None) as frames:
            await frames.socket.send(json.dumps(head)[:-1].encode() + b"," + body[1:], text=True)
            answer = Request(frames, "r")
            while (frame := await answer.frame())["type"] == "chunk":
                pass
            return frame.get("status") or answer.seen[-1]["type"]
    return "cut"


async def grow(http, size, step=5 * MB):
    return [await post(http, request("c", text="x" * step)) for _ in range(size // step)]


def head(http, path, method="GET", **headers):
    fields = {"Host": "localhost", **http.headers, **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"{method} /api/chat{path} HTTP/1.1\r\n{lines}\r\n".encode()


async def connect(http, data):
    """Send bytes on a new connection that reads next to nothing."""
    sock, loop = socket.socket(), asyncio.get_running_loop()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.setblocking(False)
    with suppress(OSError):
        await loop.sock_connect(sock, ("127.0.0.1", int(http.url.rpartition(":")[2])))
        await loop.sock_sendall(sock, data)
    return sock


async def connect_socket(http, data):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec_WebSocket_Version": 13}
    sock = await connect(http, head(http, "", Sec_WebSocket_Key="A" * 22 + "==", **upgrade))
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        await loop.sock_recv(sock, 4096)
        await asyncio.wait_for(loop.sock_sendall(sock, data), 3)
    return sock


def frames_of(http, kind, count, **fields):
    frames = [
        {"type": kind, "requestId": str(n), "headers": http.headers, **fields} for n in range(count)
    ]
    return b"".join(Frame(Opcode.TEXT, json.dumps(f).encode()).serialize(mask=True) for f in frames)


async def hold(connecting, seconds=5):
    """Open the connections, a hundred at a time, and keep them for a while."""
    await begin()
    sockets = []
    for start in range(0, len(connecting), 100):
        sockets += await asyncio.gather(*connecting[start : start + 100])
    await asyncio.sleep(seconds)
    for sock in sockets:
        sock.close()
    return []


async def send_all(http, bodies, over=post):
    await begin()
    return await asyncio.gather(*(over(http, body) for body in bodies))
