"""A turn's data is freed when it ends, without waiting for the garbage collector."""

import gc
import tracemalloc
import weakref

import anyio
import pytest

from manywire.adapters.models import ScriptedModel
from manywire.core import Agent, Data
from support.servers import live, served

pytestmark = pytest.mark.anyio


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_the_chat_is_freed_with_its_run(no_collector, is_stopped):
    freed = anyio.Event()

    async def handler(ctx):
        weakref.finalize(ctx.messages[-1], freed.set)
        await Agent(ScriptedModel([["Hello", *[anyio.sleep_forever][:is_stopped]]]))(ctx)

    async with live(handler, on_step_finish=lambda message: None) as server:
        events = await server.send("chat", "Hi")
        await events.until("text-delta")
        if is_stopped:
            await server.stop("chat")
        await events.rest()
        with anyio.fail_after(10):
            await freed.wait()


async def test_finished_turns_leave_nothing_that_only_the_collector_frees(no_collector):
    async def handler(ctx):
        await Agent(ScriptedModel([["Hello"]]))(ctx)

    async with served(handler) as server:
        gc.collect()
        for number in range(20):
            await (await server.send(f"chat{number}", "Hi")).rest()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            gc.collect()
            modules = {str(type(item).__module__) for item in gc.garbage}
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert not {name for name in modules if name.startswith(("manywire", "uvicorn"))}


def test_a_small_chunk_keeps_little_memory():
    tracemalloc.start()
    try:
        chunks = [Data("count", number).frozen() for number in range(1000)]
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size / len(chunks) < 500
