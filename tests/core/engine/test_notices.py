"""Notices tell the user what was left out, guessed or cut short."""

import pytest

from support.runs import play

pytestmark = pytest.mark.anyio


async def test_notices_of_several_writers_add_up_and_none_is_doubled():
    async def beside(ctx):
        ctx.add_notice("stale", "Prices are a day old.")
        ctx.add_notice("partial", "One shop did not answer.")

    async def handler(ctx):
        ctx.add_notice("stale", "Prices are a day old.")
        ctx.merge(beside)

    result, _ = await play(handler)
    assert result.message.metadata["notices"] == [
        {"code": "stale", "text": "Prices are a day old."},
        {"code": "partial", "text": "One shop did not answer."},
    ]
