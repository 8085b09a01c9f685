"""Reads a Responses answer. It does no I/O, and runs for every token."""

from collections import defaultdict

import attrs

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol import codec
from ...core.protocol.chunks import FinishReason
from ...core.protocol.codec import JsonObject
from ...core.protocol.records import ProviderMetadata
from ...core.protocol.usage import Usage
from .event_stream import EventReader
from .failures import Rejection
from .finish_reasons import finish_reason
from .held_bytes import HeldBytes
from .reported_usage import billed_usage
from .responses_items import KeptItem
from .sources import SourceWriter
from .think_tags import ThinkTags

_TEXT = "response.output_text.delta"
_REFUSAL = "response.refusal.delta"
_SUMMARY = "response.reasoning_summary_text.delta"
_RAW_REASONING = "response.reasoning_text.delta"
_ARGUMENTS = "response.function_call_arguments.delta"
_ITEM_OF_DELTA = {
    _TEXT: "message",
    _REFUSAL: "message",
    _SUMMARY: "reasoning",
    _RAW_REASONING: "reasoning",
    _ARGUMENTS: "function_call",
}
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
    type: str
    kept: KeptItem
    """The metadata for its part, as far as the event that began the item gave it."""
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
        self._by_id: dict[str | None, _Item] = {}
        self._open: _Item | None = None
        """The item whose text or reasoning part is open."""
        self._sources = SourceWriter(output, self._held)
        self._tags = ThinkTags(self._write_text, output.reasoning)
        self._pending_metadata: ProviderMetadata | None = None
        """The metadata of the open message, until it has text that is not reasoning in tags."""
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
        self._tags.end()
        return self._ending or ModelResponse("other")

    def _event(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind in _ITEM_OF_DELTA:
            if kind != self._delta_type or event.get("item_id") != self._delta_id:
                self._flush()
                self._delta_type, self._delta_id = kind, event.get("item_id")
            self._deltas.append(event["delta"])
            return
        self._flush()
        if kind == "response.output_item.added":
            self._begin(event["item"])
        elif kind == "response.output_item.done":
            wire = event["item"]
            self._end(self._find(wire["type"], *_ids_of(wire)), wire)
        elif kind == "response.reasoning_summary_part.added":
            if (item := self._find("reasoning", event.get("item_id"))).shown == _SUMMARY:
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
            item = self._find(_ITEM_OF_DELTA[self._delta_type], self._delta_id)
            self._write(item, self._delta_type, codec.join_text(deltas))

    def _write(self, item: _Item, kind: str, text: str) -> None:
        is_reasoning = item.type == "reasoning"
        # A server that sends both the reasoning and its summary would have it shown twice.
        is_repeat = is_reasoning and item.shown not in (None, kind)
        # A call whose name is still to come is written when it ends.
        if not text or is_repeat or (kind == _ARGUMENTS and not item.is_call):
            return
        item.shown, self.has_output, self._found_output = kind, True, True
        if item.is_call:
            self._output.tool_input(item, text)
            return
        metadata = None
        if self._open is not item:
            # llama.cpp ends all items at once, when the parts of most have been closed.
            item.kept = attrs.evolve(item.kept, is_raw=kind == _RAW_REASONING)
            metadata = item.kept.to_metadata()
            self._switch_to(item)
        if is_reasoning:
            self._output.reasoning(text, metadata)
        else:
            self._is_refusal |= kind == _REFUSAL
            self._pending_metadata = metadata or self._pending_metadata
            self._tags.write(text)

    def _write_text(self, text: str) -> None:
        self._output.text(text, self._pending_metadata)
        self._pending_metadata = None

    def _switch_to(self, item: _Item | None) -> None:
        if self._open is not item:
            if self._open:
                self._tags.end()
                self._output.end_part()
            self._open = item

    def _find(self, item_type: str, *ids: str | None) -> _Item:
        """Return an event's item. Some servers announce none, or give each event a new id."""
        for item_id in ids:
            if (item := self._by_id.get(item_id)) and item.type == item_type:
                return item
        last = self._items[-1] if self._items else None
        if last and last.type == item_type and not last.is_finished:
            return last
        return self._begin({"type": item_type, "id": next(iter(ids), None)})

    def _begin(self, wire: JsonObject) -> _Item:
        kept = _with_fields(self._template, wire)
        self._held.add(kept.to_metadata())
        self._items.append(item := _Item(len(self._items), wire["type"], kept))
        self._by_id |= dict.fromkeys(_ids_of(wire), item)
        self._found_output = True
        self._show_call(item, wire)
        return item

    def _show_call(self, item: _Item, wire: JsonObject) -> None:
        if item.type == "function_call" and wire.get("name") and not item.is_call:
            item.is_call = self.has_output = True
            self._switch_to(None)
            self._output.tool_call(item, wire["name"], wire.get("call_id") or None)

    def _end(self, item: _Item, wire: JsonObject) -> None:
        """Write what no delta has brought, and keep with the part what must be sent back."""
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
            _with_fields(item.kept, wire),
            index=-1 if wire.get("status") == "incomplete" else item.index,
            encrypted=wire.get("encrypted_content") or "",
        )
        self._held.add(metadata := kept.to_metadata(), is_new_object=False)
        if item.is_call:
            self._output.tool_input(item, "", metadata)
        elif item.type == "reasoning" and (
            self._open is item or (kept.encrypted and not item.shown)
        ):
            self.has_output = True
            self._switch_to(item)
            self._output.reasoning("", metadata)
        elif self._open is item:
            self._tags.end()
            if not self._pending_metadata:
                self._output.text("", metadata)
        if self._open is item:
            self._switch_to(None)

    def _write_whole(self, item: _Item, wire: JsonObject, parts: list[JsonObject]) -> None:
        if item.is_call:
            self._write(item, _ARGUMENTS, wire.get("arguments") or "")
        for part in parts:
            if (kind := _DELTA_OF_PART.get(part["type"])) and _ITEM_OF_DELTA[kind] == item.type:
                gap = "\n\n" if item.shown == kind == _SUMMARY else ""
                self._write(item, kind, gap + (part.get("text") or part.get("refusal") or ""))

    def _cite(self, annotation: JsonObject) -> None:
        self.has_output |= self._sources.add(annotation)

    def _conclude(self, response: JsonObject) -> None:
        usage = billed_usage(response.get("usage") or {})
        if response.get("error") or response["status"] not in ("completed", "incomplete"):
            error = response.get("error") or {"code": "server_error"}
            raise Rejection(200, {"error": error}, usage=usage if usage.total_tokens else None)
        self._end_all(response.get("output") or [])
        self._ending = ModelResponse(self._reason(response, usage), usage, response.get("model"))
        self.is_done = True

    def _end_all(self, output: list[JsonObject]) -> None:
        """Take the last event's copy of every item, since a server may not have streamed one."""
        begun = defaultdict[str, list[_Item]](list)
        for item in reversed(self._items):
            begun[item.type].append(item)
        for wire in output:
            alike = begun[wire["type"]]
            self._end(alike.pop() if alike else self._begin(wire), wire)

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


def _with_fields(kept: KeptItem, wire: JsonObject) -> KeptItem:
    return attrs.evolve(kept, id=wire.get("id") or kept.id, phase=wire.get("phase") or kept.phase)


def _ids_of(wire: JsonObject) -> list[str]:
    """Return the ids that deltas may name an item by. llama.cpp uses a call's `call_id`."""
    return [wire[key] for key in ("id", "call_id") if wire.get(key)]
