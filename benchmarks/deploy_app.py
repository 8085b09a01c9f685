"""The durable agent of the deploy benchmark. It takes steps until the file `finish` exists.

Each token and result names its process and time, so a step asked again comes out differently.
"""

import os
import time
from pathlib import Path

import anyio

from manywire.core import Agent, Context, Model, ModelResponse, tool

FOLDER = Path(os.environ["DEPLOY_FOLDER"])
TOKENS_A_SECOND = 10
TOKENS_A_STEP = round(float(os.environ["DEPLOY_STEP"]) * TOKENS_A_SECOND)


def stamp():
    return f"{os.getpid()}@{time.time():.3f}"


@tool
async def charge(ctx: Context, step: int) -> str:
    """Record the call. It must not be made twice."""
    with (FOLDER / "calls").open("a") as calls:
        calls.write(f"{ctx.chat_id} {step}\n")
    await anyio.sleep(0.02)
    return stamp()


class Stepper(Model):
    name = provider = "stepper"

    async def generate(self, request, output):
        for _ in range(TOKENS_A_STEP):
            output.text(f"{stamp()} ")
            await anyio.sleep(1 / TOKENS_A_SECOND)
        if (FOLDER / "finish").exists():
            return ModelResponse("stop")
        output.tool_call(0, "charge")
        output.tool_input(0, f'{{"step": {len(request.messages)}}}')
        return ModelResponse("tool-calls")


agent = Agent(Stepper(), tools=[charge], max_steps=1000)
