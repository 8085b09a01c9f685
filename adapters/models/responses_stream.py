"""Reads a Responses answer. It does no I/O, and runs for every token."""

import attrs

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol import codec
from ...core.protocol.chunks import FinishReason
from ...core.protocol.codec import JsonObject
from ...core.protocol.content import SourceDocument, SourceUrl
from ...core.protocol.messages import new_id
from ...core.protocol.usage import Usage
from .chat_held import HeldBytes
from .event_stream import EventReader
from .failures import Rejection
from .finish_reasons import finish_reason
from .responses_items import KeptItem

_TEXT = "response.output_text.delta"
_REFUSAL = "response.refusal.delta"
_SUMMARY = "response.reasoning_summary_text.delta"
_RAW_REASONING = "response.reasoning_text.delta"
_ARGUMENTS = "response.function_call_arguments.delta"
_DELTAS = frozenset({_TEXT, _REFUSAL, _SUMMARY, _RAW_REASONING, _ARGUMENTS})
_DELTA_OF_PART = {
    "output_text": _TEXT,
    "refusal": _REFUSAL,
    "summary_text": _SUMMARY,
    "reasoning_text": _RAW_REASONING,
}
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


@attrs.define(eq=False)
class _Item:
    """An output item. `shown` is the type of the deltas that have been written for it."""

    index: int
    shown: str | None = None
    is_call: bool = False
    is_finished: bool = False


class ResponseReader(EventReader):
    """Writes what a response says to `output`.

    Each part keeps `template` with its item's own fields. `limit` is the request's limit on tokens.
    """

    API = "Responses"

    def __init__(self, output: ModelOutput, template: KeptItem, limit: int | None) -> None:
        super().__init__()
        self._output = output
        self._template = template
        self._limit = limit
        self._held = HeldBytes()
        self._items: list[_Item] = []
        self._by_id: dict[str, _Item] = {}
        self._open: _Item | None = None
        """The item whose text or reasoning part is open."""
        self._sources: set[str] = set()
        self._is_refusal = False
        self._ending: ModelResponse | None = None
        self._deltas: list[str] = []
        """Deltas of one type and item that came in one read. They are written as one."""
        self._delta_type = ""
        self._delta_id: str | None = None

    @property
    def is_whole(self) -> bool:
        return self._ending is not None

    def finish(self) -> ModelResponse:
        assert self._ending is not None
        return self._ending

    def _event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind in _DELTAS:
            if kind != self._delta_type or event.get("item_id") != self._delta_id:
                self._flush()
                self._delta_type, self._delta_id = kind, event.get("item_id")
            self._deltas.append(event["delta"])
            return
        self._flush()
        if kind == "response.output_item.added":
            self._begin(event["item"])
        elif kind == "response.output_item.done":
            self._end(event["item"])
        elif kind == "response.reasoning_summary_part.added":
            if (item := self._find(event.get("item_id"))).shown == _SUMMARY:
                self._write(item, _SUMMARY, "\n\n")
        elif kind == "response.output_text.annotation.added":
            self._cite(event["annotation"])
        elif kind in _ENDINGS:
            self._conclude({"status": kind.removeprefix("response."), **event["response"]})
        elif event.get("object") == "response":
            self._conclude(event)
        elif kind == "error" or self._is_error or event.get("error"):
            raise Rejection(200, event)

    def _flush(self) -> None:
        if self._deltas:
            deltas, self._deltas = self._deltas, []
            self._write(self._find(self._delta_id), self._delta_type, codec.join_text(deltas))

    def _write(self, item: _Item, kind: str, text: str) -> None:
        is_reasoning = kind in (_SUMMARY, _RAW_REASONING)
        # A server that sends both the reasoning and its summary would have it shown twice.
        if not text or (is_reasoning and item.shown not in (None, kind)):
            return
        item.shown, self.has_output, self._has_news = kind, True, True
        if kind == _ARGUMENTS:
            self._output.tool_input(item, text)
            return
        self._switch_to(item)
        self._is_refusal |= kind == _REFUSAL
        (self._output.reasoning if is_reasoning else self._output.text)(text)

    def _switch_to(self, item: _Item | None) -> None:
        if self._open is not item:
            if self._open:
                self._output.end_part()
            self._open = item

    def _find(self, item_id: str | None) -> _Item:
        """Return the item that an event belongs to. Some gateways give each event a new id."""
        return self._by_id.get(item_id or "") or (self._items or [self._begin({})])[-1]

    def _begin(self, wire: JsonObject) -> _Item:
        self._held.add(_ids_of(wire))
        self._items.append(item := _Item(len(self._items)))
        self._by_id |= dict.fromkeys(_ids_of(wire), item)
        self._has_news = True
        self._show_call(item, wire)
        return item

    def _show_call(self, item: _Item, wire: JsonObject) -> None:
        if wire.get("type") == "function_call" and wire.get("name") and not item.is_call:
            item.is_call = self.has_output = True
            self._switch_to(None)
            self._output.tool_call(item, wire["name"], wire.get("call_id") or None)

    def _known(self, wire: JsonObject) -> _Item | None:
        """Return the item that has begun and that this one is the end of."""
        if item := next(filter(None, map(self._by_id.get, _ids_of(wire))), None):
            return item
        return self._items[-1] if self._items and not self._items[-1].is_finished else None

    def _end(self, wire: JsonObject, item: _Item | None = None) -> None:
        """Write what no delta has brought, and keep with the part what must be sent back."""
        item = item or self._known(wire) or self._begin(wire)
        if item.is_finished:
            return
        item.is_finished = True
        self._show_call(item, wire)
        parts: list[JsonObject] = [*(wire.get("summary") or ()), *(wire.get("content") or ())]
        if not item.shown:
            self._write_whole(item, wire, parts)
        for part in parts:
            for annotation in part.get("annotations") or ():
                self._cite(annotation)
        kept = attrs.evolve(
            self._template,
            index=-1 if wire.get("status") == "incomplete" else item.index,
            id=wire.get("id") or "",
            phase=wire.get("phase") or "",
            encrypted=wire.get("encrypted_content") or "",
            is_raw=item.shown == _RAW_REASONING,
        )
        self._held.add(metadata := kept.to_metadata(), is_new_object=False)
        if item.is_call:
            self._output.tool_input(item, "", metadata)
        elif wire["type"] == "reasoning" and (self._open is item or kept.encrypted):
            self.has_output = True
            self._switch_to(item)
            self._output.reasoning("", metadata)
        elif wire["type"] == "message" and self._open is item:
            self._output.text("", metadata)
        if self._open is item:
            self._switch_to(None)

    def _write_whole(self, item: _Item, wire: JsonObject, parts: list[JsonObject]) -> None:
        if item.is_call:
            self._write(item, _ARGUMENTS, wire.get("arguments") or "")
        for part in parts:
            if kind := _DELTA_OF_PART.get(part["type"]):
                gap = "\n\n" if item.shown == kind == _SUMMARY else ""
                self._write(item, kind, gap + (part.get("text") or part.get("refusal") or ""))

    def _cite(self, annotation: JsonObject) -> None:
        url, name = annotation.get("url"), annotation.get("filename")
        if (key := url or name) and key not in self._sources:
            self._held.add(key)
            self._sources.add(key)
            self.has_output = True
            self._output.content(
                SourceUrl(new_id(), url, annotation.get("title"))
                if url
                else SourceDocument(new_id(), "application/octet-stream", key, key)
            )

    def _conclude(self, response: JsonObject) -> None:
        usage = _usage(response.get("usage") or {})
        if response.get("error") or response["status"] not in ("completed", "incomplete"):
            error = response.get("error") or {"code": "server_error"}
            raise Rejection(200, {"error": error}, usage=usage if usage.total_tokens else None)
        output: list[JsonObject] = response.get("output") or []
        # The last event repeats every item, which matters where a server has not streamed one.
        if len(output) >= len(self._items):
            for index, wire in enumerate(output):
                self._end(wire, self._items[index] if index < len(self._items) else None)
        self._ending = ModelResponse(self._reason(response, usage), usage, response.get("model"))
        self.is_done = True

    def _reason(self, response: JsonObject, usage: Usage) -> FinishReason:
        said = ""
        if response["status"] == "incomplete":
            details: JsonObject = response.get("incomplete_details") or {}
            said = details.get("reason") or "length"
        elif self._is_refusal:
            said = "refusal"
        elif self._limit and usage.output_tokens == self._limit:
            # llama.cpp calls an answer that it has cut at the limit completed.
            said = "length"
        return finish_reason(said, has_calls=any(item.is_call for item in self._items))


def _ids_of(wire: JsonObject) -> list[str]:
    """llama.cpp gives a call no id of its own, and names it by `call_id` in its deltas."""
    return [wire[key] for key in ("id", "call_id") if wire.get(key)]


def _usage(wire: JsonObject) -> Usage:
    read: JsonObject = wire.get("input_tokens_details") or {}
    written: JsonObject = wire.get("output_tokens_details") or {}
    return Usage(
        int(wire.get("input_tokens") or 0),
        int(wire.get("output_tokens") or 0),
        cached_tokens=int(read.get("cached_tokens") or 0),
        cache_write_tokens=int(read.get("cache_write_tokens") or 0),
        reasoning_tokens=int(written.get("reasoning_tokens") or 0),
    )
