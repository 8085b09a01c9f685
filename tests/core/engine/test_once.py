"""`ctx.once` runs a function once for an answer."""

import anyio
import pytest

from manywire.adapters.models import Call
from manywire.core import Context, Interrupted, client_tool, durable
from manywire.core.protocol.errors import JSONError
from support.crashes import at, run_once, stateless
from support.runs import play

pytestmark = pytest.mark.anyio


@client_tool
def locate(): ...


async def test_every_pass_gets_the_same_json_and_the_finished_message_forgets_it():
    def place():
        ran.append("sync")
        return ("secret", 1)

    async def bill():
        ran.append("async")

    async def handler(ctx):
        seen.append(order := await ctx.once("order", place))
        order.append("changed")
        await ctx.once("bill", bill)
        await ctx.once("lambda", lambda: bill())
        await stateless(Call("locate"), "Found.", tools=[locate])(ctx)

    ran, seen = [], []
    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(locate="Oslo"))
    assert (ran, seen) == (["sync", "async", "async"], [["secret", 1, "changed"]] * 2)
    assert "secret" in str(paused.message.notes) and "secret" not in str(result.message.notes)


async def test_tasks_share_a_key_and_each_tool_call_has_its_own():
    async def count():
        ran.append(1)
        await anyio.sleep(0)

    async def work(ctx: Context):
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(ctx.once, "count", count)

    ran = []
    result, _ = await play(stateless([Call("work")] * 2, "Done.", tools=[work]))
    assert (len(ran), [call.output for call in result.message.tool_calls]) == (2, [None] * 2)


@pytest.mark.parametrize("idempotent", [False, True])
async def test_one_that_was_in_flight_runs_again_only_if_idempotent(idempotent):
    @durable
    async def handler(ctx):
        await ctx.once("order", lambda: ran.append(1), idempotent=idempotent)

    ran = []
    cut = await run_once(handler, dies_at=at("before commit", 2))
    result = (await run_once(handler, cut.rewound(committed_only=True), resumed=True)).returned
    assert (len(ran), isinstance(result.error, Interrupted)) == (1 + idempotent, not idempotent)
    assert idempotent or "'order' was interrupted" in result.message.metadata["errorText"]


async def test_a_failure_may_be_tried_again_but_a_result_that_is_not_json_may_not():
    async def handler(ctx):
        with pytest.raises(ZeroDivisionError):
            await ctx.once("a", lambda: 1 / 0)
        assert await ctx.once("a", lambda: 1) == 1
        with pytest.raises(JSONError):
            await ctx.once("b", object)
        with pytest.raises(Interrupted):
            await ctx.once("b", lambda: 1)

    assert (await play(handler))[0].error is None
