"""Makes a cut stream fail under pydantic-ai, which would take some of them for whole answers."""

from collections.abc import Iterator
from typing import cast

from ...core.protocol.chunks import FinishReason
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ModelError
from ..extras import needs_extra
from .finish_reasons import NOT_FINISHED, finish_reason

with needs_extra("pydantic-ai"):
    from pydantic_ai.messages import ModelResponse
    from pydantic_ai.models import Model
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.wrapper import WrapperModel


def candidates(model: Model) -> Iterator[Model]:
    """Return the models that may answer for this one. Only they have a profile."""
    if isinstance(model, FallbackModel):
        for inner in model.models:
            yield from candidates(inner)
    elif isinstance(model, WrapperModel):
        yield from candidates(model.wrapped)
    else:
        yield model


def require_finish_reason(model: Model) -> None:
    """Have a Chat Completions stream with no finish reason fail, unless its profile sets that."""
    for candidate in candidates(model):
        profile = cast(JsonObject, candidate.profile)
        profile.setdefault("openai_chat_streaming_requires_finish_reason", True)


def check_whole(response: ModelResponse) -> None:
    """Raise `ModelError` for a response that is cut, or is a server's and has no finish reason."""
    said = (response.provider_details or {}).get("finish_reason")
    reason = None if said and str(said).lower() in NOT_FINISHED else response.finish_reason or said
    if response.state != "complete" or reason == "error" or (response.provider_url and not reason):
        raise ModelError(
            f"The provider {response.provider_name} ended its stream before the answer was "
            "complete.",
            kind="unavailable",
            retryable=True,
        )


def finish_reason_of(response: ModelResponse) -> FinishReason:
    """Return why a whole response ended.

    pydantic-ai drops a reason that it does not know, so the provider's own word is read too.
    """
    said = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    return finish_reason(str(said or ""), has_calls=bool(response.tool_calls))
