"""Picks a model by its name."""

import os

from ..core.agents.model import Model
from ..core.protocol.errors import UsageError


def load_model(spec: str | None = None, *, context_window: int | None = None) -> Model:
    """Return the model for `PROVIDER:NAME`, by default from `--model` or `MANYWIRE_MODEL`.

    `openai:NAME` reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`, and picks the API that the server
    wants. `openai-chat:NAME` and `openai-responses:NAME` force one. Any other provider goes through
    pydantic-ai's model layer. `context_window` is in tokens, by default from
    `--context-window` or `MANYWIRE_CONTEXT_WINDOW`.
    """
    spec = (spec or os.environ.get("MANYWIRE_MODEL", "")).strip()
    provider, _, name = spec.partition(":")
    provider, name = provider.strip().lower(), name.strip()
    if not provider or not name:
        raise UsageError(
            f"A model is PROVIDER:NAME, such as openai:NAME, not {spec!r}. "
            "Pass one to load_model(), or with --model."
        )
    if context_window is None and (text := os.environ.get("MANYWIRE_CONTEXT_WINDOW", "").strip()):
        if not text.isdecimal():
            raise UsageError(f"MANYWIRE_CONTEXT_WINDOW is a number of tokens, not {text!r}.")
        context_window = int(text)
    from ..adapters.models.chat_completions import ChatCompletionsModel
    from ..adapters.models.responses import OpenAIModel, ResponsesModel

    built_in = {
        "openai": OpenAIModel,
        "openai-chat": ChatCompletionsModel,
        "openai-responses": ResponsesModel,
    }
    if provider in built_in:
        return built_in[provider](name, context_window=context_window)
    from ..adapters.models.pydantic_ai import PydanticAIModel

    return PydanticAIModel(f"{provider}:{name}", context_window=context_window)
