"""Reads the reasoning of a Chat Completions answer, and writes it back into later requests."""

from ...core.agents.model import ModelOutput
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.json_shapes import as_list
from ...core.protocol.messages import Message, ReasoningPart
from .held_bytes import HeldBytes
from .metadata import CHAT_COMPLETIONS, issued_by

TEXT_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
"""The fields of a delta that hold reasoning. The first two also take it back in a request."""
BLOCK_FIELDS = ("reasoning_details", "thinking_blocks")
"""The fields in which OpenRouter and LiteLLM send signed blocks of it."""

_TEXT_OF_BLOCK = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
_TEXT_KEYS = ("text", "thinking", "reasoning", "summary", "content", "refusal")
_DEEPEST = 8
_ANTHROPIC_BLOCKS = ("thinking", "redacted_thinking")


class ReasoningWriter:
    """Writes one step's reasoning, and rebuilds its blocks: a signature holds for a whole one."""

    def __init__(self, output: ModelOutput, held: HeldBytes, origin: str) -> None:
        self.blocks: list[tuple[JsonObject, list[str]]] = []
        """Each block's fields, and the pieces of its text."""
        self._output = output
        self._held = held
        self._origin = origin
        self._field: str | None = None

    def add(self, delta: JsonObject) -> bool:
        """Take a delta, and return whether it had reasoning to show."""
        is_shown = False
        for field in TEXT_FIELDS:
            if (text := delta.get(field)) and (text.__class__ is str or (text := text_in(text))):
                is_shown = True
                if field == self._field:
                    self._output.reasoning(text)
                else:
                    self._field = field
                    self._keep(text, field=field)
                break  # Some servers send the same reasoning under several names.
        if blocks := delta.get("reasoning_details") or delta.get("thinking_blocks"):
            text = "".join(map(self._add_block, blocks))
            if text and self._field is None:
                is_shown = True
                self._output.reasoning(text)
        return is_shown

    def keep_blocks(self) -> None:
        """Keep the blocks so far with the reasoning's part."""
        blocks, self.blocks = self.blocks, []
        if details := [
            fields | {_TEXT_OF_BLOCK[fields["type"]]: "".join(pieces)} if pieces else fields
            for fields, pieces in blocks
        ]:
            self._keep("", details=details)

    def _keep(self, text: str, **fields: Json) -> None:
        self._output.reasoning(text, {CHAT_COMPLETIONS: {**fields, "origin": self._origin}})

    def _add_block(self, block: JsonObject) -> str:
        """Take a block or a piece of one, and return the text that it adds."""
        field = _TEXT_OF_BLOCK.get(block.get("type") or "")
        is_new = not (field and self.blocks and _continues(self.blocks[-1][0], block))
        self._held.add(block, is_new_object=is_new)
        if is_new:
            self.blocks.append(({} if field else block, []))
        if not field:
            return ""
        fields, pieces = self.blocks[-1]
        text: str = block.get(field) or ""
        # LiteLLM repeats the block's whole text in the piece that has its signature.
        if block.get("signature") and not fields.get("signature") and text == "".join(pieces):
            text = ""
        fields |= {key: value for key, value in block.items() if value or value == 0}
        pieces.append(text)
        return text


def text_in(value: Json, depth: int = 0) -> str:
    """Return the text of a string, a block or a list of them."""
    if isinstance(value, str):
        return value
    if value.__class__ not in (dict, list) or depth > _DEEPEST:
        return ""
    if value.__class__ is list:
        return "".join(text_in(item, depth + 1) for item in value)
    return next(filter(None, (text_in(value.get(key), depth + 1) for key in _TEXT_KEYS)), "")


def reasoning_fields(step: Message, origin: str, send: bool | None) -> JsonObject:
    """Return the fields that take a step's reasoning back, under the names that it came by.

    `send` is as `send_reasoning`. Blocks go back only to their `origin`.
    """
    field = TEXT_FIELDS[0] if send else None
    texts: list[str] = []
    wire: JsonObject = {}
    for part in step.parts:
        if isinstance(part, ReasoningPart):
            texts.append(part.text)
            stored = issued_by(part.provider_metadata, origin)
            if stored.get("field") in TEXT_FIELDS[:2]:
                field = stored["field"]
            for block in as_list(stored.get("details")):
                if block.__class__ is dict:
                    name = BLOCK_FIELDS[block.get("type") in _ANTHROPIC_BLOCKS]
                    wire.setdefault(name, []).append(block)
    return {field: "".join(texts), **wire} if field and send is not False else wire


def _continues(last: JsonObject, block: JsonObject) -> bool:
    """Return whether a piece belongs to the last block. With no index, a signature ends one."""
    is_closed = last.get("signature") and block.get("index") is None
    return not is_closed and all(last.get(key) == block.get(key) for key in ("type", "index"))
