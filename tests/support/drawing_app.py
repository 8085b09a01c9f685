"""An app that makes two files, and kills its own process just before or after it stores one.

`CRASH_AT` counts those moments from 1.
"""

import os

import anyio

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.stores import SQLiteStore
from manywire.composition import Runtime
from manywire.core import Agent, File, durable, tool
from support.files import photo

COVER, CHART = photo(seed=1), photo(seed=2)


@tool(idempotent=True)
async def draw():
    """Draw."""
    return {"chart": File(CHART)}


model = ScriptedModel(lambda request: "Done." if len(request.messages) > 1 else Call("draw"))


@durable
async def handler(ctx):
    ctx.write(File(COVER))
    await Agent(model, tools=[draw])(ctx)


class CrashingStore(SQLiteStore):
    moments = 0

    async def finish_file(self, file, lifetime, **options):
        await self._pass_a_moment()
        whole = await super().finish_file(file, lifetime, **options)
        await self._pass_a_moment()
        return whole

    async def _pass_a_moment(self):
        self.moments += 1
        if self.moments == int(os.environ["CRASH_AT"]):
            await anyio.sleep(0.4)  # So that the journal has all that was written.
            os._exit(9)


if "CRASH_AT" in os.environ:
    runtime = Runtime(handler, store=CrashingStore(os.environ["TEST_STORE"]))
