"""A provider's refusal, as it comes out of another framework."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...core.agents.prompt import as_prompt
from ...core.engine.context import Context
from ...core.engine.tasks import first_cause
from ...core.protocol.messages import Message
from ..models.failures import Rejection


@contextmanager
def explaining_refusals(ctx: Context, messages: list[Message]) -> Generator[None]:
    """Raise `ModelError` in place of an SDK's error, whose text may quote the chat or the key."""
    try:
        yield
    except Exception as error:
        cause: Any = first_cause(error)
        # The SDKs share no base class, only these two fields.
        if not (isinstance(getattr(cause, "status_code", None), int) and hasattr(cause, "body")):
            raise
        raise Rejection(cause.status_code, cause.body).explain(
            [*messages, *as_prompt([ctx.message])],
            server="The model's provider",
            model=getattr(cause, "model_name", None),
            key_advice="Check the API key.",
            secrets="",
        ) from None
