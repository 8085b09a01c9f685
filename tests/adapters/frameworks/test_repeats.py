"""After Continue, a graph's model is told once that it has made a call before."""

import pytest

from support.chatting import say
from support.frameworks import answers, scene, shown, wants, with_langgraph
from support.mock_openai import refusal
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio

OSLO = wants(("weather", {"city": "Oslo"}))


@pytest.mark.parametrize(("asks", "runs"), [(1, 1), (2, 2)])
async def test_a_repeated_call_runs_only_if_the_model_insists(asks, runs):
    replies = OSLO, refusal(401, "No."), *[OSLO] * asks, answers("Warm.")
    async with scene(with_langgraph, *replies) as s, live(s.handler()) as server:
        failed = await say(server, "c", "hi")
        answer = await say(server, "c", trigger="continue", messageId=failed["id"])
    assert (text_of(answer), s.tools.ran) == ("Warm.", ["Oslo"] * runs)
    assert sum("not run again" in (text or "") for _, text in shown(s.model)) == 1
