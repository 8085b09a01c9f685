"""The connections that a model or a toolset keeps in `ctx.resources`."""

from contextlib import asynccontextmanager

import anyio
import pytest

from support.runs import play

pytestmark = pytest.mark.anyio


async def test_callers_share_a_failed_attempt_and_the_next_one_tries_again():
    attempts, got = [], []

    @asynccontextmanager
    async def connect():
        attempts.append(len(attempts) + 1)
        await anyio.wait_all_tasks_blocked()
        if len(attempts) == 1:
            raise OSError("down")
        yield "connection"

    async def use(ctx):
        try:
            got.append(await ctx.resources.get("db", connect))
        except OSError as error:
            got.append(str(error))

    async def handler(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(use, ctx)
            tasks.start_soon(use, ctx)
        await use(ctx)
        await use(ctx)

    await play(handler)
    assert (attempts, got) == ([1, 2], ["down", "down", "connection", "connection"])


async def test_a_failure_in_closing_is_logged_and_spares_the_answer(logs):
    @asynccontextmanager
    async def connect():
        yield
        raise OSError("no goodbye")

    result, _ = await play(lambda ctx: ctx.resources.get("db", connect))
    assert result.outcome == "completed"
    assert [entry["event"] for entry in logs] == ["resource failed"]


async def test_discarding_a_resource_that_is_opening_fails_those_who_wait():
    async def handler(ctx):
        @asynccontextmanager
        async def connect():
            ctx.resources.discard("db")
            yield await anyio.sleep_forever()

        await ctx.resources.get("db", connect)

    result, _ = await play(handler)
    assert isinstance(result.error, ConnectionAbortedError)
