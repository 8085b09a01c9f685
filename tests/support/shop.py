"""A durable agent whose every step follows from its prompt, so that any process can go on with it.

The user's message lists its steps: `look` and `pay` call those tools, `hold` calls a tool that
waits, `stall` streams half a sentence and waits, and `fail` makes the model fail once.
"""

from collections import defaultdict

import anyio

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, ModelError, durable, tool
from support.wire import typed_text


class Shop:
    """`effects` has what the tools did, and `seen` the user and body of each pass."""

    def __init__(self):
        self.effects, self.seen, self.finished = [], [], []
        self.reached, self.gates = defaultdict(anyio.Event), defaultdict(anyio.Event)
        self.model = ScriptedModel(self._step)
        self.agent = Agent(self.model, tools=[self.look, self.pay, self.hold])
        self._has_failed = False

        @durable
        async def handler(ctx):
            self.seen.append((ctx.user, dict(ctx.body)))
            await self.agent(ctx)

        self.handler = handler

    @tool
    async def look(self) -> str:
        """Look."""
        self.effects.append("look")
        return "seen"

    @tool(needs_approval=True)
    async def pay(self) -> str:
        """Pay."""
        self.effects.append("pay")
        return "paid"

    @tool
    async def hold(self) -> str:
        """Wait."""
        self.effects.append("hold")
        await self._wait("hold")
        return "held"

    async def _wait(self, name):
        self.reached[name].set()
        await self.gates[name].wait()

    def _step(self, request):
        turns = [(n, m) for n, m in enumerate(request.messages) if m.role == "user"]
        start, asked = next((n, m) for n, m in reversed(turns) if typed_text(m).startswith("do"))
        done = sum(bool(message.tool_calls) for message in request.messages[start:])
        match typed_text(asked).split()[1 + done :]:
            case ["stall", *_]:
                return ["Half a ", lambda: self._wait("stall"), "sentence."]
            case ["fail", *_] if not self._has_failed:
                self._has_failed = True
                return ModelError("The model is down.")
            case [name, *_] if name != "fail":
                return Call(name)
        return "Done."
