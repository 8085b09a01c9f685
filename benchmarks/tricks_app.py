"""The agent of `app.py`, on a server that lacks the trick which `WITHOUT` names."""

import os
from unittest.mock import patch

import anyio
from websockets.frames import Frame, Opcode

from benchmarks.app import handler as agent
from manywire.adapters.stores.session import Session
from manywire.core import Data

PLAIN_WAYS = {
    "send_now": ("manywire.core.delivery.outbox.Outbox.claim", lambda _: None),
    "frames": (
        "manywire.composition.websocket_connection._text_frame",
        lambda message: Frame(Opcode.TEXT, message).serialize(mask=False),
    ),
    "GIL pause": (
        "manywire.core.runs.supervisor.Supervisor._share_gil",
        lambda _: anyio.sleep_forever(),
    ),
    "row packing": ("manywire.adapters.stores.sqlite.PackingSession", Session),
}
if trick := os.environ.get("WITHOUT"):
    patch(*PLAIN_WAYS[trick]).start()


async def handler(ctx):
    if not ctx.body.get("busy"):
        return await agent(ctx)
    ctx.write_transient(Data("busy", {}))
    while True:
        sum(range(2000))
        await anyio.lowlevel.checkpoint()
