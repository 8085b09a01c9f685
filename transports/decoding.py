"""Decodes a request's JSON a slice at a time, and refuses it as soon as it passes a limit."""

from ..core.engine.limits import Limits
from ..core.protocol import codec
from ..core.protocol.codec import Json, JsonObject
from ..core.protocol.errors import BadRequest, JSONError
from ..core.protocol.sliced_json import SLICE, SlicedReader, Steps
from .requests import too_large

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def decode_request(
    raw: bytes | bytearray, limits: Limits, slice_size: int = SLICE
) -> Steps[JsonObject]:
    """Decode a request or frame, or raise a `Refusal` as soon as it passes a limit."""
    try:
        value = yield from _Decoder(raw, limits, slice_size).document()
    except JSONError as error:
        raise BadRequest(f"The request is unreadable: {error}") from None
    except RecursionError:
        raise _too_deep(limits) from None
    if value.__class__ is not dict:
        raise BadRequest("The request must be a JSON object.")
    return value


def _too_deep(limits: Limits) -> BadRequest:
    return BadRequest(f"The request is nested past {limits.describe('nesting')}.")


class _Decoder(SlicedReader):
    def __init__(self, raw: bytes | bytearray, limits: Limits, slice_size: int) -> None:
        start = len(_BYTE_ORDER_MARK) if raw.startswith(_BYTE_ORDER_MARK) else 0
        super().__init__(raw, slice_size, start)
        self._limits = limits
        self._values = 0

    def document(self) -> Steps[Json]:
        if b"\0" in self._raw[: self._slice_size]:
            raise JSONError("it has NUL bytes. Send JSON in UTF-8.")
        if len(self._raw) <= self._slice_size:
            return self._check(codec.loads(self._raw), 0)
        return (yield from super().document())

    def _check(self, value: Json, depth: int) -> Json:
        for level_depth, level in enumerate(codec.levels(value), depth):
            self._count(level_depth, sum([len(container) or 1 for container in level]))
        return value

    def _count(self, depth: int, values: int) -> None:
        """Count the values of containers at this depth. An empty one counts as holding one."""
        self._values += values
        if depth >= self._limits.nesting:
            raise _too_deep(self._limits)
        if self._values > self._limits.request_values:
            raise too_large(self._limits, "request_values")

    def _check_string(self, length: int, *, is_ascii: bool) -> None:
        # One character outside ASCII can make Python take four bytes for every character.
        if length > self._limits.request_characters and not is_ascii:
            raise too_large(self._limits, "request_characters")
