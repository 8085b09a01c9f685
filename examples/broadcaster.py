"""A room on a plain `websockets` server, with a ticker that needs no run.

    python broadcaster.py [PORT]

All who join the chat `lobby` get the ticks, and see each other's messages and the answers.
"""

import itertools
import secrets
import sys

import anyio

from manywire.composition import Runtime
from manywire.core import Context, Credentials, Data, User

TOKEN = secrets.token_urlsafe()


async def handler(ctx: Context) -> None:
    ctx.write_text(f"Heard: {ctx.messages[-1].text}")  # Or `await agent(ctx)`.


def auth(credentials: Credentials) -> User | None:
    """All who hold the token are one user. Several users in one chat need `authorize` too."""
    given = (credentials.token or "").encode(errors="replace")
    return User("guest") if secrets.compare_digest(given, TOKEN.encode()) else None


async def main(port: int = 8765) -> None:
    async with (
        Runtime(handler, store="memory") as runtime,
        runtime.serve_websockets("127.0.0.1", port, auth=auth) as server,
    ):
        port = server.sockets[0].getsockname()[1]
        print(f"The room is at ws://127.0.0.1:{port}/#token={TOKEN}", flush=True)
        for count in itertools.count():
            runtime.broadcast("lobby", Data("tick", {"count": count}))  # Shown, never stored.
            await anyio.sleep(0.5)


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
