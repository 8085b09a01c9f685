"""Splits a response body into server-sent events. It does no I/O, and runs for every token."""

import abc
import codecs
from typing import ClassVar

from ...core.agents.model import ModelResponse
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import JSONError, ModelError
from ...core.protocol.usage import Usage
from .failures import Rejection
from .held_bytes import EVENT_LIMIT

_KEEP_ALIVES = (b"", b"ping", b"keep-alive", b"keepalive", b"heartbeat")


class EventReader(abc.ABC):
    """Takes the lines of a response body. A subclass reads the events of one API."""

    API: ClassVar[str]

    def __init__(self) -> None:
        self.has_output = False
        self.is_done = False
        """Whether the server has said that no more events will come."""
        self._found_output = False
        """Whether the current `feed` has found output, and not just keep-alives or empty events."""
        self._unparsed = bytearray()
        self._is_error = False
        """Whether the current event has the name `error`."""

    @property
    @abc.abstractmethod
    def is_whole(self) -> bool:
        """Whether the server has said that the answer is complete."""

    @abc.abstractmethod
    def finish(self) -> ModelResponse:
        """Write what was held back and say how the answer ended."""

    @property
    def usage(self) -> Usage | None:
        """What the server has billed so far, if it has said."""
        return None

    @abc.abstractmethod
    def _event(self, event: JsonObject) -> None:
        """Take one event."""

    @abc.abstractmethod
    def _flush(self) -> None:
        """Write the deltas that one `feed` has gathered."""

    def feed(self, lines: list[bytes]) -> bool:
        """Take whole lines, and return whether they held any output.

        Raises `Rejection` for an error in them, and `ModelError` if they are malformed.
        """
        self._found_output = False
        try:
            self._read(lines)
        except (AttributeError, TypeError, KeyError) as error:
            raise ModelError(
                f"The model server sent an event that is not in the {self.API} format."
            ) from error
        return self._found_output

    def end_of_body(self) -> None:
        """Take a last event that no blank line followed, or a body that is one JSON document."""
        try:
            codec.loads(self._unparsed)
        except JSONError:
            return
        self.feed([b""])

    def _read(self, lines: list[bytes]) -> None:
        try:
            for line in lines:
                if not (line or self._unparsed):
                    continue
                if (start := line[:7]) == b"data: {" and not self._unparsed:
                    try:
                        event = codec.loads(line[6:])
                    except JSONError:
                        self._hold(line[6:])
                    else:
                        self._event(event)
                elif start == b"event: ":
                    self._is_error = line in (b"event: error", b"event: error\r")
                else:
                    self._other_line(line.removeprefix(codecs.BOM_UTF8).strip())
        finally:
            self._flush()

    def _other_line(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.strip()
        if not line:
            self._parse_held()
        elif field == b"data" and value == b"[DONE]":
            self._parse_held()
            self.is_done = True
        elif field == b"data":
            # Not every server puts a blank line between events.
            if value[:1] == b"{" and self._unparsed.endswith(b"}"):
                self._parse_held()
            self._hold(value)
        elif field == b"error":
            raise Rejection(200, value)
        elif field == b"event":
            self._is_error = value == b"error"
        elif field not in (b"", b"id", b"retry"):
            self._hold(line)

    def _hold(self, data: bytes) -> None:
        self._unparsed += data
        if len(self._unparsed) > EVENT_LIMIT:
            raise too_long()

    def _parse_held(self) -> None:
        data = bytes(self._unparsed)
        self._unparsed.clear()
        if data and self._is_error:
            raise Rejection(200, data)
        if data not in _KEEP_ALIVES:
            try:
                event = codec.loads(data)
            except JSONError:
                raise ModelError(
                    "The model server sent an event that is not JSON.",
                    kind="unavailable",
                    retryable=True,
                ) from None
            # Gemini wraps an error in a list.
            events: list[Json] = event if event.__class__ is list else [event]
            for item in filter(None, events):
                self._event(item)


def too_long() -> ModelError:
    """Return the error for an event past the limit."""
    return ModelError(f"The model server sent an event of more than {EVENT_LIMIT >> 20} MiB.")
