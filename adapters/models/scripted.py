"""A model that says what it is told to, for tests and demos."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

import anyio
import attrs

from ...core.agents.model import Model, ModelOutput, ModelRequest, ModelResponse
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ModelError
from ...core.protocol.usage import Usage

_WORD = re.compile(r"\s*\S+|\s+")
_REQUESTS_KEPT = 100


@attrs.frozen
class Call:
    """A tool call in a script. Text as `input` is sent as it is, so it may be invalid."""

    name: str
    input: JsonObject | str = attrs.field(factory=JsonObject)
    id: str | None = None


@attrs.frozen
class Reasoning:
    """Reasoning in a script."""

    text: str


Item = str | Call | Reasoning | Exception | Callable[[], Awaitable[object]]
Step = Item | list[Item]


class ScriptedModel(Model):
    """Plays one step of its script for each call, a word at a time, `delay` seconds apart.

    A step is an item or a list of them: text, a `Call`, `Reasoning`, an exception to raise, or an
    async function to wait for, such as `event.wait`. In place of a list of steps, a function may
    give the step for each request. `requests` has the latest requests.
    """

    name = provider = "scripted"

    def __init__(
        self, script: Sequence[Step] | Callable[[ModelRequest], Step], *, delay: float = 0
    ) -> None:
        self.requests: deque[ModelRequest] = deque(maxlen=_REQUESTS_KEPT)
        self._next_step = script if callable(script) else _in_order(script)
        self._delay = delay

    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        self.requests.append(request)
        step = self._next_step(request)
        items, words = cast(list[Item], step if isinstance(step, list) else [step]), 0
        for key, item in enumerate(items):
            if isinstance(item, str):
                words += await self._say(item, output.text)
            elif isinstance(item, Reasoning):
                words += await self._say(item.text, output.reasoning)
            elif isinstance(item, Call):
                text = (
                    item.input if isinstance(item.input, str) else codec.dumps(item.input).decode()
                )
                output.tool_call(key, item.name, item.id)
                words += await self._say(text, lambda word, key=key: output.tool_input(key, word))
            elif isinstance(item, Exception):
                raise item
            else:
                await item()
        reason = "tool-calls" if any(isinstance(item, Call) for item in items) else "stop"
        read = sum(message.text.count(" ") + 1 for message in request.messages)
        return ModelResponse(reason, Usage(read, words))

    async def _say(self, text: str, write: Callable[[str], None]) -> int:
        words: list[str] = _WORD.findall(text)
        for word in words:
            await anyio.sleep(self._delay)
            write(word)
        return len(words)


def _in_order(script: Sequence[Step]) -> Callable[[ModelRequest], Step]:
    steps = iter([script] if isinstance(script, str) else script)
    return lambda _: next(steps, ModelError("The scripted model has played all of its steps."))
