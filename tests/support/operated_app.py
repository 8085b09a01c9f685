"""The app of the tests of metrics, logs and workers. A message is an order and a name.

`hold NAME` calls a tool, says "before " and stalls until the working folder has a file NAME.
`block` stalls the event loop, `noise TEXT` logs in every way, and `fail TEXT` raises.
"""

import logging
import os
import threading
import time
import warnings
from pathlib import Path

import anyio

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.core import Agent, Data, durable, tool
from manywire.core.agents.prompting.conversation import GO_ON

VERSION = "one"


@tool
def pay(name: str) -> str:
    """Record a payment."""
    with open(f"{name}.paid", "a") as payments:
        payments.write("paid\n")
    return "paid"


def _order(messages):
    return next(m.text for m in reversed(messages) if m.role == "user" and m.text != GO_ON)


def _script(request):
    name = _order(request.messages).split()[1]

    async def until_released():
        Path(f"{name}.owner").write_text(str(os.getpid()))
        while not Path(name).exists():
            await anyio.sleep(0.02)

    if not Path(f"{name}.paid").exists():
        return Call("pay", {"name": name})
    return ["before ", until_released, f"after {VERSION}"]


agent = Agent(ScriptedModel(_script), tools=[pay], name="payer")


def _make_noise(text):
    logging.getLogger(__name__).debug("own line: %s", text)
    logging.getLogger("library").info("POST https://example.invalid/?key=library-secret")
    logging.getLogger("library").warning("library line: %s", text)
    warnings.warn("old way", stacklevel=1)
    (thread := threading.Thread(target=lambda: 1 / 0)).start()
    thread.join()


@durable
async def handler(ctx):
    order, _, text = _order(ctx.messages).partition(" ")
    if order == "hold":
        await agent(ctx)
        return
    if order == "fail":
        raise ValueError(text)
    if order == "block":
        time.sleep(0.6)
    if order == "noise":
        _make_noise(text)
    ctx.write_transient(Data("pid", os.getpid()))
    ctx.write_text(f"{VERSION} {os.getpid()}")
