"""An app in which the log, the store, every hook and a writer raise at random points.

They do so while the file `faults` exists in `TEST_FOLDER`. `on_finish` adds lines to `endings`.
"""

import functools
import os
import random
from pathlib import Path

import anyio
import structlog

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.stores import SQLiteStore
from manywire.composition import Runtime
from manywire.core import Agent, Store, Unavailable, durable, tool
from manywire.core.engine.turn import LOCAL_USER
from manywire.core.protocol.messages import new_id

FOLDER = Path(os.environ["TEST_FOLDER"])
chance = random.Random(os.environ["TEST_SEED"])


def may_fail(rate):
    if chance.random() < rate and (FOLDER / "faults").exists():
        raise chance.choice([RuntimeError("\ud83d"), OSError(28, "Full"), Unavailable("Down.")])


def faulty(rate, give=lambda *_: None):
    def hook(*arguments):
        result = give(*arguments)
        may_fail(rate)
        return result

    return hook


class FaultyStore(SQLiteStore):
    """A call fails before it is made, or after it has taken effect."""

    async def _call(self, method, *arguments, **options):
        may_fail(0.03)
        result = await method(*arguments, **options)
        may_fail(0.02)
        return result

    def __init__(self, path):
        super().__init__(path)
        for name in Store.__abstractmethods__ - {"open"}:
            setattr(self, name, functools.partial(self._call, getattr(self, name)))


class FaultyWriter:
    write = write_transient = staticmethod(faulty(0.1))


@tool
async def look() -> str:
    """Look."""
    may_fail(0.2)
    return "seen"


def next_step(request):
    may_fail(0.1)
    return "Here it is." if request.messages[-1].tool_calls else ["Let me see.", Call("look")]


agent = Agent(ScriptedModel(next_step, delay=0.002), tools=[look], retries=0)


@durable
async def handler(ctx):
    async with runtime.chats.resume(ctx.chat_id, LOCAL_USER, FaultyWriter()):
        await agent(ctx)
        if ctx.messages[-1].text == "linger":
            await anyio.sleep_forever()


def note_ending(result):
    with (FOLDER / "endings").open("a") as file:
        print(result.message.id, file=file)


structlog.configure(processors=[faulty(0.5, lambda _, __, entry: repr(entry))])
runtime = Runtime(
    handler,
    store=FaultyStore(FOLDER / "chats.db"),
    authorize=faulty(0.03, lambda *_: True),
    load_user=faulty(0.1, lambda _: LOCAL_USER),
    generate_id=faulty(0.05, new_id),
    message_metadata=faulty(0.005),
    on_step_finish=faulty(0.3),
    on_error=faulty(0.5),
    on_finish=faulty(0.3, note_ending),
)
