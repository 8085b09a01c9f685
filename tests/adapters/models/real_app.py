"""The one handler that test_real_model.py serves over every transport."""

from manywire.composition import load_model
from manywire.core import Agent, Context, Data, ModelSettings

agent = Agent(
    load_model(),
    instructions="Answer in one short sentence.",
    settings=ModelSettings(temperature=0, max_output_tokens=40),
)


async def handler(ctx: Context) -> None:
    ctx.write_transient(Data("agent-state", {"text": "Thinking"}))
    await agent(ctx)
