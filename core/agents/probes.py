"""Asks a model only whether it takes a request. The request ends at its first output."""

from collections.abc import Sequence

import anyio
import attrs

from ..protocol.errors import ModelError
from ..protocol.messages import Message
from .backoff import Backoff
from .model import Model, ModelRequest
from .prompting.rejections import PromptRejected


async def probe(
    model: Model, request: ModelRequest, retries: int, messages: Sequence[Message]
) -> bool:
    """Return whether the model takes the request with these messages in place of its own."""
    backoff = Backoff(retries)
    with anyio.CancelScope() as scope:
        while True:
            try:
                await model.generate(attrs.evolve(request, messages=messages), _Cancelling(scope))
                break
            except PromptRejected:
                return False
            except ModelError as error:
                if not await backoff.wait(error):
                    raise
    return True


class _Cancelling:
    """A `ModelOutput` that cancels the call which writes to it."""

    def __init__(self, scope: anyio.CancelScope) -> None:
        self._scope = scope

    def _cancel(self, *args: object, **kwargs: object) -> None:
        self._scope.cancel()

    text = reasoning = tool_call = tool_input = content = end_part = _cancel
