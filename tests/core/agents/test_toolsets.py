"""What a `Toolset` gives an agent besides its tools."""

import pytest

from manywire.adapters.models import ScriptedModel
from manywire.core import Agent, Toolset
from support.runs import play

pytestmark = pytest.mark.anyio


class Advice(Toolset):
    def __init__(self, text):
        self.text = text

    async def tools(self, ctx):
        return []

    async def instructions(self, ctx):
        return self.text


@pytest.mark.parametrize(
    ("own", "added", "sent"),
    [
        ("Be brief.", ["A", None, "B"], "Be brief.\n\nA\n\nB"),
        (None, ["A"], "A"),
        (None, [""], None),
    ],
)
async def test_the_instructions_of_toolsets_follow_the_agents_own(own, added, sent):
    model = ScriptedModel("Hello.")
    await play(Agent(model, instructions=own, tools=[Advice(text) for text in added]))
    assert model.requests[0].instructions == sent
