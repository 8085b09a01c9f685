"""The agent of `app.py`, on a server that lacks the trick which `WITHOUT` names."""

import os
import time
from unittest.mock import patch

import anyio

from benchmarks.app import handler as agent
from manywire.core import Data

PLAIN_WAYS = {
    "send_now": ("manywire.core.delivery.outbox.Outbox.claim", lambda _: None),
    "GIL pause": (
        "manywire.core.runs.supervisor.Supervisor._share_gil",
        lambda _: anyio.sleep_forever(),
    ),
}
if trick := os.environ.get("WITHOUT"):
    patch(*PLAIN_WAYS[trick]).start()


async def handler(ctx):
    if not (seconds := ctx.body.get("busy_seconds")):
        await agent(ctx)
        return
    ctx.write_transient(Data("busy", {}))
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(range(200_000))
        await anyio.lowlevel.checkpoint()
