"""Tool calls wait for commits, and those that come together share them."""

import pytest

from manywire.adapters.models import Call
from manywire.adapters.stores import MemoryStore
from manywire.composition import Runtime
from manywire.core import User
from support.crashes import stateless

pytestmark = pytest.mark.anyio


class CountingStore(MemoryStore):
    checkpoints = 0

    async def checkpoint(self, *arguments):
        self.checkpoints += 1
        return await super().checkpoint(*arguments)


async def ping():
    return "pong"


@pytest.mark.parametrize("is_delegated", [False, True])
async def test_the_calls_of_a_step_share_their_commits(is_delegated):
    agent = stateless([Call("ping")] * 50, "Done.", tools=[ping])
    if is_delegated:
        helper = agent.as_tool("helper", "Helps.")
        agent = stateless(Call("helper", {"task": "Ping"}), "Done.", tools=[helper])
    async with Runtime(agent, store=(store := CountingStore())) as runtime:
        result = await (await runtime.chats.start("c", "Hi", user=User("ann"))).result()
    assert str(result.message.to_wire()).count("pong") == 50
    assert store.checkpoints < 25
