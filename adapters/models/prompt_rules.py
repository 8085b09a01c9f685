"""The rules for a prompt that only some providers have, and that would cost the others something.

A rule is turned on by the model's name, or by the error of a server that has it.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import attrs

from ...core.agents.arguments import plain_keys
from ...core.agents.model import ModelRequest, ToolSpec
from ...core.agents.prompting.conversation import result_text
from ...core.agents.prompting.portable import short_id, stand_in_name
from ...core.engine.memo import Memo
from ...core.engine.shared import SharedMessages, unwrap
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart
from .narrow_schemas import narrow_schema
from .turns import BAD_ORDER, alternating
from .wordings import Wordings

_MISTRAL: JsonObject = {"ids": "nine", "alternating_roles": True}
_BY_NAME: list[tuple[Wordings, JsonObject]] = [
    (Wordings(r"(mis|mix|minis|magis|devs|codes|pix|vox)tral"), _MISTRAL),
    (Wordings(r"gemini|gemma"), {"alternating_roles": True}),
    (Wordings(r"gemini"), {"stand_in_names": True}),
    (Wordings(r"claude"), {"plain_keys": True}),
    (Wordings(r"kimi"), {"ids": "named"}),
]
_BY_COMPLAINT: list[tuple[Wordings, JsonObject]] = [
    (Wordings(r"length (of )?9\b|\b9 (alphanumeric|char)|\]\{9\}"), _MISTRAL),
    (
        Wordings(r"tool.?(call|use)\S*id\b.*(too long|must (be|satisfy)|should match)"),
        {"ids": "nine"},
    ),
    (BAD_ORDER, {"alternating_roles": True}),
    (
        Wordings(r"toolConfig|without .tools=|must define .?tools|tools.? must be defined"),
        {"calls": False},
    ),
    (Wordings(r"property keys should match"), {"plain_keys": True}),
    (Wordings(r"function name.{0,20}must start with a letter"), {"stand_in_names": True}),
    (
        Wordings(
            r"function_?declaration(?!\S*\.name: invalid)|response_?schema|invalid schema for",
            r"json schema is invalid",
        ),
        {"narrow_schemas": True},
    ),
    (
        Wordings(
            r"thought.?signature|signature.{0,12}thinking|thinking.{0,60}(signature|be modified)",
            r"encrypted.content|provided without its required|messages.*property .reasoning",
            r"reasoning_details|thinking_blocks|extra_content|provider_specific",
        ),
        {"signatures": False},
    ),
]


@attrs.frozen(kw_only=True)
class PromptRules:
    """What one server needs beyond the portable form. By default it needs nothing."""

    ids: Literal["nine", "named"] | None = None
    """Mistral takes only nine letters and digits. Kimi copies the form `functions.NAME:NUMBER`."""
    alternating_roles: bool = False
    calls: bool = True
    """Whether a request without tools may hold calls. Bedrock refuses that."""
    plain_keys: bool = False
    """Whether the names of a tool's parameters must be plain ASCII, as Anthropic's must."""
    stand_in_names: bool = False
    """Whether a tool's name must start with a letter or `_`, as Gemini's must."""
    narrow_schemas: bool = False
    signatures: bool = True
    """Whether the signatures of earlier parts are sent back. A new API key can invalidate them."""

    @classmethod
    def for_model(cls, name: str) -> Self:
        """Return the rules that a model of this name is known to have."""
        return cls()._changed(_BY_NAME, name)

    @property
    def strict(self) -> Literal[False] | None:
        """pydantic-ai's `strict`. Unless it is off, pydantic-ai adds keywords to a schema."""
        return False if self.narrow_schemas else None

    def corrected(self, complaint: str) -> Self:
        """Return a copy with the rules that a server's error names."""
        return self._changed(_BY_COMPLAINT, complaint)

    def for_all_chats(self) -> Self:
        """Return a copy without the rule that only one chat's history needed."""
        return attrs.evolve(self, signatures=True)

    def request(self, request: ModelRequest) -> ModelRequest:
        """Return a request that follows these rules."""
        if self == _NONE:
            return request
        messages, memo = unwrap(request.messages)
        messages = self._messages(messages, memo, has_tools=bool(request.tools))
        instructions, settings = request.instructions, request.settings
        if choice := settings.tool_choice:
            settings = attrs.evolve(settings, tool_choice=self._name(choice))
        if self.alternating_roles and messages and messages[0].role == "system":
            instructions = "\n\n".join(filter(None, [instructions, messages[0].text]))
            messages = messages[1:]
        return attrs.evolve(
            request,
            instructions=instructions,
            messages=SharedMessages(messages, memo),
            settings=settings,
            tools=[self._tool(tool) for tool in request.tools],
            output_schema=request.output_schema and self.schema(request.output_schema),
        )

    def messages(self, messages: Sequence[Message], *, has_tools: bool) -> Sequence[Message]:
        """Return portable messages in the form that these rules ask for."""
        originals, memo = unwrap(messages)
        return SharedMessages(self._messages(originals, memo, has_tools=has_tools), memo)

    def schema(self, schema: JsonObject) -> JsonObject:
        """Return a portable schema in the form that these rules ask for."""
        return narrow_schema(schema) if self.narrow_schemas else schema

    def _messages(
        self, messages: Sequence[Message], memo: Memo, *, has_tools: bool
    ) -> Sequence[Message]:
        if not self.signatures:
            messages = memo.collect(_unsigned, messages, _unsigned)
        if not (self.calls or has_tools):
            messages = memo.collect(_calls_as_text, messages, _calls_as_text)
        elif self.ids or self.stand_in_names:
            # A numbered id depends on the calls before it, so the chat's memo cannot keep it.
            numbers, remembers = itertools.count(), Memo() if self.ids == "named" else memo
            messages = remembers.collect(self, messages, lambda m: [self._renamed(m, numbers)])
        return alternating(messages) if self.alternating_roles else messages

    def _changed(self, table: list[tuple[Wordings, JsonObject]], text: str) -> Self:
        found = (changes for words, changes in table if words.search(text))
        return attrs.evolve(self, **{k: v for changes in found for k, v in changes.items()})

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        schema = tool.parameters
        if self.plain_keys and (names := plain_keys(schema)):
            schema = schema | {
                "properties": {names.get(k, k): v for k, v in schema["properties"].items()},
                "required": [names.get(name, name) for name in schema.get("required", ())],
            }
        return attrs.evolve(tool, name=self._name(tool.name), parameters=self.schema(schema))

    def _name(self, name: str) -> str:
        return stand_in_name(name) if self.stand_in_names else name

    def _renamed(self, step: Message, numbers: Iterator[int]) -> Message:
        if all(not self.ids and self._name(c.tool_name) == c.tool_name for c in step.tool_calls):
            return step
        parts: list[Part] = []
        for part in step.parts:
            if isinstance(part, ToolPart):
                call_id = part.tool_call_id
                if self.ids == "named":
                    call_id = f"functions.{part.tool_name}:{next(numbers)}"
                elif self.ids and not (len(call_id) == 9 and call_id.isalnum()):
                    call_id = short_id(call_id)
                part = attrs.evolve(
                    part, tool_call_id=call_id, tool_name=self._name(part.tool_name)
                )
            parts.append(part)
        return attrs.evolve(step, parts=parts)


_NONE = PromptRules()


def _unsigned(message: Message) -> list[Message]:
    return [attrs.evolve(message, parts=map(_without_metadata, message.parts))]


def _without_metadata(part: Part) -> Part:
    if isinstance(part, TextPart | ReasoningPart):
        return attrs.evolve(part, provider_metadata=None)
    return attrs.evolve(part, call_provider_metadata=None) if isinstance(part, ToolPart) else part


def _calls_as_text(message: Message) -> Iterator[Message]:
    """Yield a step with its calls described, and then a user's message with their results."""
    if not (calls := message.tool_calls):
        yield message
        return
    made = (f"[Called the tool {c.tool_name} with {codec.dumps(c.input).decode()}]" for c in calls)
    said = [part for part in message.parts if isinstance(part, TextPart)]
    yield attrs.evolve(message, parts=[*said, *map(TextPart, made)])
    intro = "[This is the result of the tool {}, and is not from the user:]\n"
    results = [TextPart(intro.format(call.tool_name) + result_text(call)) for call in calls]
    yield Message(f"{message.id}:results", "user", results)
