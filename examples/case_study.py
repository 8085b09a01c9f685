"""A task orchestrator: announce the run, show set-up as it happens, then merge the agent.

    manywire serve examples.case_study:runtime

Written on the AI SDK's `createUIMessageStream`, this needs two nested layers of callbacks, a guard
against repeated errors, and a `finally` that frees the chat's lock. Here the run does those.
"""

import anyio

from manywire.adapters.models import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent, Context, Data, MessageMetadata, ModelRequest, RunResult, tool


@tool
async def run_tests(folder: str) -> dict[str, int]:
    """Run the tests in a folder of the sandbox."""
    return {"passed": 12, "failed": 0}


def script(request: ModelRequest):
    """Stand in for a model. `load_model("openai:NAME")` gives a real one."""
    if calls := request.messages[-1].tool_calls:
        return f"All {calls[0].output['passed']} tests pass."
    return ["I will run the tests.", Call("run_tests", {"folder": "tests"})]


def show_state(ctx: Context, text: str) -> None:
    """Nobody wants to see these again next week, so they are transient."""
    ctx.write_transient(Data("agent-state", {"text": text}))


async def work(ctx: Context) -> None:
    show_state(ctx, "Building the agent")
    agent = Agent(ScriptedModel(script), instructions="Look after the code.", tools=[run_tests])
    show_state(ctx, "Connecting to the sandbox")
    await anyio.sleep(0.05)
    await agent(ctx)
    show_state(ctx, "Completed")


async def handler(ctx: Context) -> None:
    ctx.write(Data("run-init", {}))
    ctx.write(MessageMetadata({"taskId": ctx.chat_id}))
    ctx.merge(work)  # The handler returns here, and the run waits for what it merged.


async def notify(result: RunResult) -> None:
    """Runs once on every ending, after the message is saved. A failure here is only logged."""
    print(f"Task {result.chat_id} is {result.outcome}.")


runtime = Runtime(handler, on_finish=notify)
