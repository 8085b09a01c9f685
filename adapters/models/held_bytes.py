"""Limits what the reader of a model's answer holds back before it can write it."""

from ...core.protocol import codec
from ...core.protocol.codec import Json
from ...core.protocol.errors import ModelError

EVENT_LIMIT = 32 << 20
"""The most bytes in one event, which may hold a generated image, and the most that is held back."""

_OBJECT_SIZE = 1024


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
