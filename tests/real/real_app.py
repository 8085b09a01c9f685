"""The agents that test_model.py serves. A chat's id names its agent."""

from dataclasses import dataclass

from manywire.composition import load_model
from manywire.core import Agent, Context, ModelSettings, tool

model = load_model()
brief = ModelSettings(temperature=0, max_output_tokens=60)


@tool
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return f"It is 17 degrees in {city}."


@tool(needs_approval=True)
def delete_file(path: str) -> str:
    """Delete a file."""
    return f"Deleted {path}."


@dataclass
class Person:
    name: str
    age: int


agents = {
    "weather": Agent(model, tools=[get_weather], settings=brief),
    "files": Agent(model, tools=[delete_file], settings=brief),
    "person": Agent(model, output=Person, settings=brief),
    "talk": Agent(model, instructions="Answer in one short sentence.", settings=brief),
    "story": Agent(model, settings=ModelSettings(temperature=0, max_output_tokens=1000)),
}


async def handler(ctx: Context) -> None:
    output = (await agents[ctx.chat_id](ctx)).output
    if isinstance(output, Person):
        ctx.write({"type": "data-person", "data": output})
