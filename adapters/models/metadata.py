"""What the model adapters add to a request, and keep with a part for later ones."""

from ...core.agents.model import ModelRequest
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.records import ProviderMetadata

CHAT_COMPLETIONS = "chatCompletions"
RESPONSES = "responses"
PYDANTIC_AI = "pydanticAi"


def kept(metadata: ProviderMetadata | None, adapter: str) -> JsonObject:
    """Return what an adapter kept with a part. A client may have written it, so check it."""
    return (metadata or {}).get(adapter) or {}


def issued_by(metadata: ProviderMetadata | None, origin: str) -> JsonObject:
    """Return what Chat Completions kept with a part, unless another server or model issued it."""
    stored = kept(metadata, CHAT_COMPLETIONS)
    return stored if stored.get("origin", origin) == origin else {}


def instructions_for(request: ModelRequest) -> str | None:
    """Return the instructions with the output schema, which many servers never show the model."""
    if request.output_schema is None:
        return request.instructions
    schema = codec.dumps(request.output_schema).decode()
    rule = f"Give your final answer as JSON alone, fitting this JSON Schema:\n{schema}"
    return f"{request.instructions}\n\n{rule}" if request.instructions else rule
