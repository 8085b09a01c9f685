"""AG-UI's events as bytes."""

from collections.abc import Iterable, Sequence

from ....core.delivery.encoder import Payload, concatenate, json_array
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject

_OWNS_ALL_ACTIVITIES = b'"metadata":{"@ag-ui/client":{"authoritativeActivityTypes":null}}'
"""Without it, the client keeps its activities when a snapshot has none."""


def event(kind: str, **fields: Json) -> JsonObject:
    """Return an event without the fields that are `None`, which the client would reject."""
    return {"type": kind, **{key: value for key, value in fields.items() if value is not None}}


def custom(name: str, value: Json) -> JsonObject:
    """Return a `CUSTOM` event, whose value may be `null`."""
    return {"type": "CUSTOM", "name": name, "value": value}


def state_snapshot(state: Json) -> JsonObject:
    """Return the event that replaces the front end's state."""
    return {"type": "STATE_SNAPSHOT", "snapshot": state}


def encode_events(events: Iterable[JsonObject]) -> list[Payload]:
    """Return each event as one server-sent event."""
    return [concatenate(b"data: ", codec.dumps(item), b"\n\n") for item in events]


def encode_snapshot(messages: Sequence[bytes]) -> Payload:
    """Return the `MESSAGES_SNAPSHOT` of messages that are JSON already."""
    head = b'data: {"type":"MESSAGES_SNAPSHOT",%b,"messages":' % _OWNS_ALL_ACTIVITIES
    return concatenate(head, *json_array(messages), b"}\n\n")


def delta_prefix(kind: str, id_key: str, item_id: str) -> bytes:
    """Return all that comes before the text in each delta event of one message or call."""
    return b'data: %b,"delta":' % codec.dumps({"type": kind, id_key: item_id})[:-1]
