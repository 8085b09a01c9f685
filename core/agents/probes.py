"""Asks a model only whether it takes a request. The request ends at its first output."""

from collections.abc import Sequence

import anyio
import attrs

from ..engine.context import Context
from ..protocol.errors import ModelError
from ..protocol.messages import Message
from .backoff import Backoff
from .metering import call_model
from .model import Model, ModelRequest
from .prompting.rejections import PromptRejected


async def probe(
    ctx: Context, model: Model, request: ModelRequest, retries: int, messages: Sequence[Message]
) -> bool:
    """Return whether the model takes the request with these messages in place of its own."""
    backoff, request = Backoff(retries), attrs.evolve(request, messages=messages)
    with anyio.CancelScope() as scope:
        output = _Cancelling(scope)
        while True:
            try:
                await call_model(
                    ctx, model, request, output, count_output=lambda: 0, purpose="probe"
                )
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
