"""What a Chat Completions reader holds back before it can write it."""

from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import ModelError

EVENT_LIMIT = 32 << 20
"""The most bytes in one event, which may hold a generated image, and the most that is held back."""

_OBJECT_SIZE = 1024
_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class HeldBytes:
    """Counts what one step has sent without it becoming output, where `Limits` cannot see it."""

    def __init__(self) -> None:
        self._size = 0

    def add(self, value: Json, *, is_new_object: bool = True) -> None:
        """Count a value, or raise `ModelError` if that passes the limit."""
        self._size += len(codec.dumps(value)) + _OBJECT_SIZE * is_new_object
        if self._size > EVENT_LIMIT:
            raise ModelError(
                f"The model server sent more than {EVENT_LIMIT >> 20} MiB of tool-call fragments "
                "or reasoning details that never became output."
            )


class ReasoningBlocks:
    """Rebuilds OpenRouter's `reasoning_details`, since a signature holds only for a whole block."""

    def __init__(self, held: HeldBytes) -> None:
        self.blocks: list[tuple[JsonObject, list[str]]] = []
        """Each block's fields, and the pieces of its text."""
        self._held = held

    def add(self, detail: JsonObject) -> None:
        """Take one item of a delta's `reasoning_details`."""
        field = _TEXT_FIELDS.get(detail.get("type") or "")
        is_new = not (field and self.blocks and _key(self.blocks[-1][0]) == _key(detail))
        self._held.add(detail, is_new_object=is_new)
        if is_new:
            self.blocks.append(({} if field else detail, []))
        if field:
            fields, pieces = self.blocks[-1]
            fields |= {key: value for key, value in detail.items() if value or value == 0}
            pieces.append(detail.get(field) or "")

    def take(self) -> list[JsonObject]:
        """Return the blocks so far, and forget them."""
        blocks, self.blocks = self.blocks, []
        return [
            fields | {_TEXT_FIELDS[fields["type"]]: "".join(pieces)} if pieces else fields
            for fields, pieces in blocks
        ]


def _key(detail: JsonObject) -> tuple[Json, Json]:
    return detail.get("type"), detail.get("index")
