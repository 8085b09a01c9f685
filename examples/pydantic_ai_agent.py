"""A pydantic-ai agent whose tool asks for approval.

    manywire serve examples.pydantic_ai_agent:handler [--model PROVIDER:NAME]

Without --model, a script plays the model: it asks to save your message as a note.
"""

import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pydantic_ai import Agent, CustomEvent, ModelMessage, RunContext, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from manywire.adapters.frameworks import from_pydantic_ai


async def script(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        yield last.model_response_str()
    else:
        yield {0: DeltaToolCall("save", json.dumps({"note": str(last.content)}))}


@dataclass(kw_only=True)
class SavedEvent(CustomEvent):
    """Clients get this as a `data-saved` part."""

    owner: str


agent = Agent(os.getenv("MANYWIRE_MODEL") or FunctionModel(stream_function=script), deps_type=str)


@agent.tool(requires_approval=True)
async def save(ctx: RunContext[str], note: str) -> str:
    """Save a note."""
    await ctx.emit(SavedEvent(owner=ctx.deps))
    return f"Saved: {note}"


handler = from_pydantic_ai(agent, options=lambda ctx: {"deps": ctx.user.id})
