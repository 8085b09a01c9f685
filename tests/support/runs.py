"""Runs handlers with no server, and checks the rules that every stream obeys."""

from manywire.core import Abort, Error, Finish, RecordingWriter, Start, run_handler


async def play(handler, messages="hi", **options):
    """Run a handler. Gives its result and a `RecordingWriter` with `.types`."""
    writer = RecordingWriter()
    result = await run_handler(handler, writer, messages, **options)
    check_stream(writer, result)
    return result, writer


def check_stream(writer, result):
    writer.types = [chunk.TYPE or f"data-{chunk.name}" for chunk in writer.chunks]
    first, *middle, last = writer.chunks
    assert isinstance(first, Start) and isinstance(last, Finish | Abort | Error)
    assert not any(isinstance(chunk, Start | Finish | Abort | Error) for chunk in middle)
    assert not any("streaming" in str(getattr(p, "state", "")) for p in result.message.parts)
    if result.outcome != "paused":
        assert all(call.is_settled for call in result.message.tool_calls)
    if not result.is_continuation:
        assert writer.message == result.message


def says(text, part_id="0"):
    """Give the whole stream of a model's answer, as another framework would."""
    return [
        {"type": "start", "messageId": "theirs"},
        {"type": "start-step"},
        {"type": "text-start", "id": part_id},
        *({"type": "text-delta", "id": part_id, "delta": letter} for letter in text),
        {"type": "text-end", "id": part_id},
        {"type": "finish-step"},
        {"type": "finish"},
    ]
