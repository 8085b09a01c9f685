"""The oldest release of `ai` that manywire supports. Earlier ones reject a `finishReason`."""

import json

import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import Agent, client_tool
from support.chatting import states_of
from support.servers import ROOT, live
from support.wire import text_of

pytestmark = pytest.mark.anyio


def add(a: int) -> int:
    return a + 1


@client_tool
def locate(): ...


async def test_the_floor_that_the_npm_package_states_works(oracle):
    package = json.loads((ROOT / "clients/js/package.json").read_text())
    floor = package["peerDependencies"]["ai"].removeprefix(">=")
    steps = [[Reasoning("Hm."), Call("add", {"a": 1}), Call("add", "{")], Call("locate"), "Done."]
    async with live(Agent(ScriptedModel(steps), tools=[add, locate])) as server:
        chat = await oracle.chat("c", server, version=floor, auto=True, tools={"locate": "Oslo"})
        state = await chat.send("Go")
    answer = state["messages"][-1]
    assert (state["error"], text_of(answer), state["requests"]) == (None, "Done.", 2)
    assert states_of(answer) == ["output-available", "output-error", "output-available"]
