"""The model port."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from typing import Protocol

import attrs

from ..engine.resources import Resources
from ..protocol.chunks import FinishReason
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Content
from ..protocol.messages import Message
from ..protocol.records import ProviderMetadata
from ..protocol.usage import Usage

INVALID_INPUT: ProviderMetadata = {"manywire": {"invalidInput": True}}
"""The metadata of a call whose input the provider has found invalid. Such a call never runs."""


@attrs.frozen
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: JsonObject


@attrs.frozen(kw_only=True)
class ModelSettings:
    """How a model should answer. `None` leaves the provider's default.

    `tool_choice` is `auto`, `none`, `required` or a tool's name. `extra` goes into the provider's
    request body as it is.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    stop_sequences: Sequence[str] | None = None
    seed: int | None = None
    tool_choice: str | None = None
    extra: Mapping[str, Json] = attrs.field(factory=JsonObject)


@attrs.frozen(kw_only=True)
class ModelRequest:
    """One call of a model.

    Ids, names, text and schemas are in a form that all providers take. A user's message has text
    and file parts. A file is a link or a base64 data URL, which holds UTF-8 if its type starts with
    `text/`. An assistant's is one step, with text, reasoning and tool parts; each call has an
    object as input and is settled, and `result_text` gives what to tell the model of it. With an
    `output_schema` the text of the last step should be JSON that fits it. A model keeps its
    connections in `resources`.
    """

    instructions: str | None
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    settings: ModelSettings
    output_schema: JsonObject | None
    resources: Resources


@attrs.frozen
class ModelResponse:
    """How a call ended. `model` is the name that the provider reported, if it did."""

    finish_reason: FinishReason
    usage: Usage = attrs.field(factory=Usage)
    model: str | None = None


class ModelOutput(Protocol):
    """Takes what a model says as it says it. Parts are opened and closed for you."""

    def text(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        """Add text. Metadata stays with the part and comes back in later requests."""
        ...

    def reasoning(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        """Add reasoning. A signature goes in `metadata`, with an empty delta if need be."""
        ...

    def end_part(self) -> None:
        """End the open text or reasoning part, so that more of the same kind starts a new one."""
        ...

    def tool_call(self, key: Hashable, name: str, call_id: str | None = None) -> None:
        """Begin a call. `key` is any value that tells it from the others of this step."""
        ...

    def tool_input(
        self, key: Hashable, delta: str, metadata: ProviderMetadata | None = None
    ) -> None:
        """Add to the JSON text of a call's input."""
        ...

    def content(self, part: Content) -> None:
        """Add a file or a source."""
        ...


class Model(abc.ABC):
    """A language model. One instance serves any number of runs at once."""

    name: str
    provider: str
    context_window: int | None = None
    """In tokens. Without it, an agent learns the size from `PromptTooLong`."""

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        """Return whether to pass on such a file. If not, the model and the user get a note."""
        return True

    @abc.abstractmethod
    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        """Stream one step into `output`, and return only if the provider said that it was whole.

        Otherwise raise `ModelError`; the agent does the retrying. Cancellation closes the request.
        """
