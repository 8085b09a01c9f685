"""A durable app for tests of clients. A message is a kind of answer and a name of its own.

Each answer makes a call and then stalls in its second step, unless that step is asked for again.
The working folder has a file NAME.stalled once it has, and a line in NAME.paid for each payment.
"""

import os
from pathlib import Path

import anyio

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent, Data, Limits, client_tool, durable, tool
from manywire.core.agents.prompting.conversation import GO_ON


@tool
def pay(name: str) -> str:
    """Record a payment."""
    with open(f"{name}.paid", "a") as payments:
        payments.write("paid\n")
    return "paid"


@tool(needs_approval=True, editable=True)
def pay_later(name: str) -> str:
    """Record a payment that has been approved."""
    with open(f"{name}.paid", "a") as payments:
        payments.write("paid\n")
    return f"paid {name}"


@client_tool
def locate(name: str) -> str:
    """Ask the front end where it is."""


def script(request):
    messages = [message for message in request.messages if message.text != GO_ON]
    kind, name = next(m.text for m in reversed(messages) if m.role == "user").split()
    if messages[-1].role == "user":
        called = {"approve": "pay_later", "fail": "pay_later", "locate": "locate"}.get(kind, "pay")
        return ["Paying.", Call(called, {"name": name})]
    if (stalled := Path(f"{name}.stalled")).exists():
        return {"same": "First try, and more.", "shorter": "First"}.get(kind, "Second try.")
    stalled.touch()
    if kind == "fail":
        return RuntimeError("the model is down")
    return ["First try", anyio.sleep_forever]


agent = Agent(ScriptedModel(script), tools=[pay, pay_later, locate])


@durable
async def handler(ctx):
    Path("pid").write_text(str(os.getpid()))
    kind, name = ctx.messages[-1].text.split()
    if kind == "reordered" and Path(f"{name}.stalled").exists():
        # This takes the place of the dropped step's start, which `reset-step` cannot remove.
        ctx.write(Data("note", "again"))
    await agent(ctx)


greeter = Agent(ScriptedModel(lambda _: "Hello."))
runtime = Runtime({"payer": handler, "greeter": greeter}, limits=Limits(shutdown_grace=0.1))
