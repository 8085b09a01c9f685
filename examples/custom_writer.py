"""A fourth transport: lines over TCP.

    python custom_writer.py [PORT]

Connect with `nc 127.0.0.1 7000` and paste the token. Each later line is a message, and its answer
comes back as one JSON chunk a line. The runtime still does the history and the runs.
"""

import secrets
import sys
from contextlib import suppress

import anyio
from anyio.abc import SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from manywire.composition import Runtime
from manywire.core import (
    Chunk,
    Context,
    Data,
    Error,
    Message,
    Refusal,
    SendRequest,
    User,
    Viewer,
    open_outbox,
)

TOKEN = secrets.token_urlsafe()
LONGEST_LINE = 65536
GONE = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, TimeoutError)


class LineEncoder:
    """An `Encoder`: it says how chunks are framed. `Viewer` adds the writing and the backlog."""

    def encode(self, chunk: Chunk) -> list[bytes]:
        return [chunk.json + b"\n"]

    def encode_refusal(self, refusal: Refusal) -> list[bytes]:
        return self.encode(Error(str(refusal)))


async def handler(ctx: Context) -> None:
    ctx.write_transient(Data("agent-state", {"text": "Counting"}))
    ctx.write_text(f"Message {len(ctx.messages)} is: {ctx.messages[-1].text}")


runtime = Runtime(handler, store="memory")


async def answer(chat_id: str, text: str, writer: Viewer) -> None:
    request = SendRequest(chat_id, [Message.user(text).to_wire()])
    try:
        with runtime.chats.send(request, User("guest"), writer) as send:
            await send.accepted()
            await writer.done.wait()
    except Refusal as refusal:
        writer.refuse(refusal)


async def serve(socket: SocketStream) -> None:
    lines, chat_id = BufferedByteReceiveStream(socket), secrets.token_hex()
    with anyio.CancelScope() as connection, suppress(*GONE):
        async with (
            socket,
            open_outbox(lambda out: socket.send(b"".join(out)), on_broken=connection.cancel) as box,
        ):
            with anyio.fail_after(60):
                token = await lines.receive_until(b"\n", LONGEST_LINE)
            while secrets.compare_digest(token.strip(), TOKEN.encode()):
                line = await lines.receive_until(b"\n", LONGEST_LINE)
                text = line.decode(errors="replace").strip()
                await answer(chat_id, text, Viewer(box, LineEncoder()))


async def main(port: int = 7000) -> None:
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port)
    async with runtime, listener:
        print(f"Port {listener.extra(SocketAttribute.local_port)}, token {TOKEN}", flush=True)
        await listener.serve(serve)


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
