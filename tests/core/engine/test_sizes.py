"""A value that has been replaced counts against no limit."""

import pytest

from manywire.adapters.models import Call
from manywire.core import Context, Data, Limits, MessageMetadata
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio

REWRITES = {
    "data": lambda ctx, text: ctx.write(Data("log", text, id="a")),
    "progress": lambda ctx, text: ctx.progress(text),
    "metadata": lambda ctx, text: ctx.write(MessageMetadata({"log": {"text": text}})),
}


@pytest.mark.parametrize("kind", REWRITES)
@pytest.mark.parametrize(("size", "outcome"), [(8000, "completed"), (12_000, "failed")])
async def test_only_the_latest_value_counts(kind, size, outcome):
    async def grow(ctx: Context):
        for length in range(0, size, 40):
            REWRITES[kind](ctx, "x" * length)
            ctx.remember("x" * length)

    agent = stateless(Call("grow"), "Done.", tools=[grow])
    result, _ = await play(agent, limits=Limits(answer_size=10_000))
    assert result.outcome == outcome


async def test_a_result_that_is_too_large_is_not_kept():
    async def huge():
        return "x" * 20_000

    result, _ = await play(stateless(Call("huge"), tools=[huge]), limits=Limits(answer_size=10_000))
    assert (
        "answer_size" in str(result.error)
        and "xxx" not in f"{result.message}{result.message.notes}"
    )
