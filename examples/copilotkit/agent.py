"""The agent behind the CopilotKit example. It needs no key or network."""

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, ModelRequest, tool


@tool
def get_weather(city: str) -> str:
    """Return made-up weather for a city."""
    return "sunny, 21 °C"


@tool(needs_approval=True)
def refund(euros: int) -> str:
    """Pretend to pay money back."""
    return f"I refunded {euros} euros."


def script(request: ModelRequest):
    """Stand in for a model. `load_model("openai:NAME")` gives a real one."""
    if calls := request.messages[-1].tool_calls:
        has_run = calls[0].state == "output-available"
        return f"Done: {calls[0].output}" if has_run else "I did nothing."
    match request.messages[-1].text.lower().strip("?.! ").split():
        case ["weather", *_, city]:
            return Call("get_weather", {"city": city.title()})
        case ["refund", euros] if euros.isdecimal():
            return Call("refund", {"euros": int(euros)})
        case ["paint", *_, color]:
            return Call("set_color", {"color": color})
        case ["count", *_]:
            return " ".join(map(str, range(1, 501)))
    return "Try *weather in Oslo*, *refund 250*, *paint it teal* or *count*."


agent = Agent(ScriptedModel(script, delay=0.05), tools=[get_weather, refund])
