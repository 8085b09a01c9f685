"""The earlier turns that a client may bring to a new chat.

The server did not see them happen, so it keeps only what a user could have typed or attached. A
tool call or an approval from a client would otherwise pass for real with the model and readers.
"""

from collections import Counter
from collections.abc import Sequence

from ..protocol.codec import JsonObject
from ..protocol.content import File
from ..protocol.messages import Message, Part, StepStartPart, TextPart, ToolPart


def import_turns(messages: Sequence[Message]) -> tuple[list[Message], JsonObject]:
    """Return the messages with text and files only, and the metadata for the next answer."""
    imported: list[Message] = []
    left_out: list[Part] = []
    for message in messages:
        parts = [_plain(part) for part in message.parts if isinstance(part, TextPart | File)]
        dropped = [p for p in message.parts if not isinstance(p, TextPart | File | StepStartPart)]
        is_users_own = message.role == "user" and message.metadata.__class__ is dict
        own: JsonObject = message.metadata if is_users_own else {}
        metadata = {**own, "imported": True, **_notices(dropped)}
        imported.append(Message(message.id, message.role, parts, metadata))
        left_out += dropped
    return imported, _notices(left_out)


def _plain(part: TextPart | File) -> Part:
    if isinstance(part, File):
        return File(part.url, part.media_type, part.filename)
    return TextPart(part.text, part.state and "done")


def _notices(left_out: Sequence[Part]) -> JsonObject:
    counts = Counter("tool" if isinstance(p, ToolPart) else p.TYPE or "data" for p in left_out)
    listed = ", ".join(f"{n} {kind} part{'s' * (n > 1)}" for kind, n in counts.items())
    text = f"Only the text and files of earlier turns were imported. Left out: {listed}."
    return {"notices": [{"code": "import-incomplete", "text": text}]} if left_out else {}
