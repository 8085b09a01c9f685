"""Turns UI messages into what a model may be shown."""

from collections.abc import Callable, Iterable, Iterator

from attrs import evolve

from ...engine.endings import CALL_INTERRUPTED
from ...protocol import codec, notes
from ...protocol.codec import JsonObject
from ...protocol.content import File
from ...protocol.file_parts import held_files, may_hold_files, without_urls
from ...protocol.messages import Message, Part, Said, StepStartPart, TextPart, ToolPart
from ...protocol.notes import Notes
from ...protocol.records import UNSET
from ...protocol.reducer import Reducer

GO_ON = "Your answer was cut off. Go on from exactly where it ends, and repeat nothing."


def steps_of(
    parts: Iterable[Part], noted: Notes, wanted: Callable[[str], bool] | None = None
) -> list[list[Part]]:
    """Group an answer's text, reasoning and calls by the source and step that wrote them.

    Merged agents interleave their parts, so the message's own step boundaries do not tell this.
    """
    steps: dict[tuple[str, int], list[Part]] = {}
    boundaries = 0
    for index, part in enumerate(parts):
        if isinstance(part, StepStartPart):
            boundaries += 1
        elif isinstance(part, ToolPart) and notes.relayed(part.tool_call_id) in noted:
            continue
        elif isinstance(part, Said):
            source, step = notes.origin_of(noted, index)
            if wanted is None or wanted(source):
                # For a source that numbers no steps, the message's step boundaries are used.
                steps.setdefault((source, step or -boundaries), []).append(part)
    return list(steps.values())


def as_prompt(messages: Iterable[Message]) -> list[Message]:
    """Return messages in the form that `ModelRequest` promises. Doing it twice changes nothing."""
    prompt: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            prompt += as_steps(message, steps_of(message.parts, message.notes))
        elif parts := [p for p in message.parts if isinstance(p, File) or _is_text(p)]:
            whole = len(parts) == len(message.parts)
            prompt.append(message if whole else evolve(message, parts=parts))
    return prompt


def as_steps(message: Message | Reducer, steps: Iterable[list[Part]]) -> Iterator[Message]:
    """Return one message for each step of an answer. A step with only reasoning is left out.

    The files that a step's tools returned move from their results to the new message's notes.
    """
    for step in steps:
        if any(isinstance(part, ToolPart) or _is_text(part) for part in step):
            parts: list[Part] = []
            files: JsonObject = {}
            for part in step:
                if isinstance(part, ToolPart):
                    call, key = _as_result(part, message.notes), notes.files(part.tool_call_id)
                    if returned := _files_returned(call):
                        files[key] = [file.to_wire() for file in returned]
                        call = evolve(call, output=without_urls(call.output))
                    elif key in message.notes:
                        files[key] = message.notes[key]
                    parts.append(call)
                elif not isinstance(part, TextPart) or part.text:
                    parts.append(part)
            yield Message(message.id, "assistant", parts, author=message.author, notes=files)


def result_text(call: ToolPart) -> str:
    """Return what a model is told of a settled call."""
    if call.state == "output-denied":
        reason = call.approval.reason if call.approval else None
        return "The user denied this call." + (f" Their reason: {reason}" if reason else "")
    if call.state == "output-error":
        return f"Error: {call.error_text}"
    # Some providers refuse a blank result, so that is written as JSON too.
    is_text = isinstance(call.output, str) and call.output and not call.output.isspace()
    return call.output if is_text else codec.dumps(call.output).decode()


def _is_text(part: Part) -> bool:
    return isinstance(part, TextPart) and bool(part.text.strip())


def _files_returned(call: ToolPart) -> list[File]:
    is_structured = call.state == "output-available" and call.output.__class__ in (dict, list)
    may_hold = is_structured and may_hold_files(codec.dumps(call.output))
    return held_files(call.output) if may_hold else []


def _as_result(call: ToolPart, noted: Notes) -> ToolPart:
    if not call.is_settled:
        call = evolve(call, state="output-error", error_text=CALL_INTERRUPTED, preliminary=None)
    elif (key := notes.seen(call.tool_call_id)) in noted:
        call = evolve(call, output=noted[key])
    elif call.state == "output-available" and call.output is UNSET:
        call = evolve(call, output=None)
    if call.input.__class__ is not dict:
        # Providers refuse a history whose arguments are not an object.
        call = evolve(call, input={"invalid_input": "" if call.input is UNSET else call.input})
    if call.result_provider_metadata and not call.call_provider_metadata:
        # That is where the client puts the metadata of a call whose input was invalid.
        call = evolve(call, call_provider_metadata=call.result_provider_metadata)
    return call
