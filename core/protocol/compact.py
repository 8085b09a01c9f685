"""Shortens a batch of chunks without changing the message that it builds."""

from collections.abc import Hashable, Iterable, Iterator

from .chunks import Delta, Ending, Item, MessageMetadata, ResetStep, Start, join_deltas
from .codec import Json
from .content import Data
from .tool_chunks import CallChunk, ToolApprovalRequest, ToolOutput, ToolOutputAvailable

_LASTING_FIELDS = ("provider_executed", "provider_metadata", "tool_metadata")
"""A tool part keeps these from an earlier chunk when a later one leaves them out."""


def compact(items: Iterable[Item]) -> Iterator[Item | Delta]:
    """Drop the values that a later item of the batch replaces, and join consecutive deltas.

    Those values are data with an id, preliminary outputs and metadata. Transient data and items
    that are not chunks pass as they are. Only the whole batch builds the same message as before,
    so store or send it as one.
    """
    kept: dict[int, Item] = {}
    latest: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        if isinstance(item, Delta):
            pass
        elif isinstance(item, Data) and item.id is not None and not item.transient:
            # The first write decides where the part stands, so the last value moves there.
            index = latest.setdefault((item.name, item.id), index)
        elif (key := _subject(item)) is not None:
            if key in latest and _replaces(item, kept[latest[key]]):
                del kept[latest[key]]
            latest[key] = index
        elif isinstance(item, Start | ResetStep | Ending):
            latest.clear()
        kept[index] = item
    return join_deltas(kept.values())


def _subject(item: object) -> Hashable:
    """Return what a chunk updates: a tool call, or some keys of the metadata."""
    if isinstance(item, CallChunk | ToolApprovalRequest):
        return item.tool_call_id
    if isinstance(item, MessageMetadata) and item.message_metadata.__class__ is dict:
        return frozenset[str](item.message_metadata)
    return None


def _replaces(later: object, earlier: object) -> bool:
    if isinstance(later, MessageMetadata) and isinstance(earlier, MessageMetadata):
        return _overwrites(later.message_metadata, earlier.message_metadata)
    return (
        isinstance(later, ToolOutput)
        and isinstance(earlier, ToolOutputAvailable)
        and bool(earlier.preliminary)
        and all(
            getattr(earlier, name) is None or getattr(later, name) is not None
            for name in _LASTING_FIELDS
        )
    )


def _overwrites(later: Json, earlier: Json) -> bool:
    """Whether a deep merge of `later` leaves no trace of `earlier`."""
    if later.__class__ is not dict:
        return True
    return earlier.__class__ is dict and all(
        key in later and _overwrites(later[key], value) for key, value in earlier.items()
    )
