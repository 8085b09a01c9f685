"""An answer's chunks as `session/update` notifications."""

from collections.abc import Iterator, Sequence

from ....core.engine.notices import notices_in
from ....core.protocol import codec
from ....core.protocol.chunks import (
    Abort,
    Chunk,
    Delta,
    Ending,
    Error,
    Finish,
    MessageMetadata,
    ReasoningDelta,
    ReasoningEnd,
    ResetStep,
    Start,
    StartStep,
    TextDelta,
    TextEnd,
)
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import Content, Data
from ....core.protocol.errors import Refusal
from ....core.protocol.json_shapes import as_dict
from ....core.protocol.messages import Message
from ....core.protocol.reducer import merge_metadata
from ..prose import Prose
from .content import block_for, text_block
from .tool_calls import CallEvent, ToolCalls

_KINDS: dict[type[Delta], str] = {
    TextDelta: "agent_message_chunk",
    ReasoningDelta: "agent_thought_chunk",
}
_AFTER_TEXT = b"}}}}\n"
_STOP_REASONS = {"length": "max_tokens", "content-filter": "refusal"}


def notification(session_id: str, update: JsonObject) -> bytes:
    """Return the line of one update."""
    params = {"sessionId": session_id, "update": update}
    return codec.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}) + b"\n"


def user_message(session_id: str, message: Message) -> list[bytes]:
    """Return the lines that show a user's message again."""
    update = {"sessionUpdate": "user_message_chunk", "messageId": message.id}
    blocks = filter(None, map(block_for, message.parts))
    return [notification(session_id, update | {"content": block}) for block in blocks]


class UpdateEncoder:
    """Encodes one answer, over all the runs that its pauses divide it into.

    A run's ending is not sent. It is kept, with the calls that wait, for the `Turn` that answers
    the prompt. `call_owners` is the session's, for `ToolCalls`. A client that does not
    `show_notices` gets them as text.
    """

    def __init__(self, session_id: str, call_owners: dict[str, str], *, show_notices: bool) -> None:
        self.ending: Ending | Refusal | None = None
        """How the last stream ended."""
        self._session_id = session_id
        self._call_owners = call_owners
        self._show_notices = show_notices
        self._notices_sent: set[str] = set()
        self._begin("")

    @property
    def stop_reason(self) -> str:
        """Why an answer ended, if it did not fail."""
        if isinstance(self.ending, Abort):
            return "cancelled"
        if any(notice.get("code") == "max-steps" for notice in notices_in(self._metadata)):
            return "max_turn_requests"
        reason = self.ending.finish_reason if isinstance(self.ending, Finish) else None
        return _STOP_REASONS.get(reason or "", "end_turn")

    @property
    def error_code(self) -> str:
        """The kind of an answer's failure."""
        return as_dict(self._metadata).get("errorCode", "other")

    def encode(self, chunk: Chunk) -> Sequence[bytes]:
        if stream := self._streams.get(chunk.__class__):
            assert isinstance(chunk, Delta)
            prose, head = stream
            if chunk.id == prose.current:
                return (b"%b%b%b" % (head, codec.dumps(chunk.delta), _AFTER_TEXT),)
            return self._text(chunk.__class__, prose.add(chunk.id, chunk.delta))
        return () if isinstance(chunk, Delta) else list(self._encode_whole(chunk))

    def encode_refusal(self, refusal: Refusal) -> Sequence[bytes]:
        self.ending = refusal
        return ()

    def say(self, text: str) -> Sequence[bytes]:
        """Return the lines that add a paragraph to the answer."""
        prose, _ = self._streams[TextDelta]
        return self._text(TextDelta, prose.insert(text))

    def notice(self, text: str, severity: str = "warning") -> Sequence[bytes]:
        """Return the lines that tell the user something about the answer, unless they were told."""
        if not text or text in self._notices_sent:
            return ()
        self._notices_sent.add(text)
        if not self._show_notices:
            return self.say(f"> {text}")
        return [self._line({"sessionUpdate": "notice", "severity": severity, "title": text})]

    def give_up_calls(self, reason: str) -> list[bytes]:
        """Return the lines that end each open call."""
        return [self._line(update) for update in self.calls.give_up(reason)]

    def _begin(self, message_id: str) -> None:
        self.message_id = message_id
        self._metadata: Json = None
        self.calls = ToolCalls(message_id, self._call_owners)
        self._streams: dict[type[Chunk], tuple[Prose, bytes]] = {}
        for delta, kind in _KINDS.items():
            empty = self._content(kind, text_block(""))
            self._streams[delta] = Prose(), empty.removesuffix(b'""' + _AFTER_TEXT)

    def _encode_whole(self, chunk: Chunk) -> Iterator[bytes]:
        if isinstance(chunk, Start) and chunk.message_id not in (None, self.message_id):
            self._begin(chunk.message_id or "")
        if isinstance(chunk, Start | MessageMetadata | Finish) and chunk.message_metadata:
            self._metadata = merge_metadata(self._metadata, chunk.message_metadata)
        if isinstance(chunk, TextEnd | ReasoningEnd):
            kind = TextDelta if isinstance(chunk, TextEnd) else ReasoningDelta
            yield from self._text(kind, self._streams[kind][0].end(chunk.id))
        elif isinstance(chunk, CallEvent):
            for update in self.calls.apply(chunk):
                if update["sessionUpdate"] == "tool_call":
                    self._separate_by_call()
                yield self._line(update)
        elif isinstance(chunk, StartStep):
            self.calls.begin_step()
        elif isinstance(chunk, ResetStep):
            yield from self._take_back()
        elif isinstance(chunk, Data):
            match chunk.name, chunk.data:
                case "mcp-unavailable", {"text": str(text)}:
                    yield from self.notice(text)
                case _:
                    pass
        elif isinstance(chunk, Content) and (block := block_for(chunk)):
            yield self._content(_KINDS[TextDelta], block)
        elif isinstance(chunk, Abort | Error | Finish):
            self.ending = chunk
            for notice in notices_in(self._metadata):
                yield from self.notice(str(notice.get("text", "")))

    def _separate_by_call(self) -> None:
        """Leave out the blank line before the next part, since the call stands between."""
        for prose, _ in self._streams.values():
            if prose.current is None:
                prose.gap = ""

    def _take_back(self) -> Iterator[bytes]:
        """Say that a step was dropped, since no update removes what a client shows."""
        yield from self._text(ReasoningDelta, self._streams[ReasoningDelta][0].end_all())
        yield from self.give_up_calls("The call was taken back.")
        yield from self.say("> The last step was taken back.")

    def _text(self, kind: type[Chunk], text: str) -> Sequence[bytes]:
        return (self._streams[kind][1] + codec.dumps(text) + _AFTER_TEXT,) if text else ()

    def _content(self, kind: str, block: JsonObject) -> bytes:
        named = {"messageId": self.message_id} if self.message_id else {}
        return self._line({"sessionUpdate": kind, **named, "content": block})

    def _line(self, update: JsonObject) -> bytes:
        return notification(self._session_id, update)
