"""Puts a tool's or a sub-agent's question to the client, as a call of the message itself.

Clients and the chat layer then answer it like any other. The asking call is on hold meanwhile.
"""

from typing import Any

from ..protocol import codec, notes
from ..protocol.chunks import FINISH_STEP, START_STEP
from ..protocol.codec import JsonObject
from ..protocol.errors import ToolError, UsageError, explain_invalid
from ..protocol.messages import ToolPart, new_id
from ..protocol.tool_chunks import ToolApprovalRequest, ToolInputAvailable
from .hints import for_pydantic
from .source import Source

ASK_USER = "ask_user"


def find_question(source: Source, name: str) -> ToolPart | None:
    """Return the call that stands for this source's question, with the answer if there is one."""
    draft = source.draft
    return draft.reducer.call(draft.notes.get(notes.question(f"{source.key}/{name}"), ""))


def put_question(source: Source, asker: str, name: str, question: ToolPart) -> str:
    """Show a question unless it is shown, and put the call `asker` on hold. Return its id."""
    draft = source.draft
    if shown := find_question(source, name):
        call_id = shown.tool_call_id
    else:
        call_id, dynamic = f"call_{new_id()}", question.dynamic or None
        # In a new step, because clients send answers only when the last step has no open call.
        source.write(START_STEP)
        source.write(
            ToolInputAvailable(
                call_id, question.tool_name, question.input, dynamic=dynamic
            ).frozen()
        )
        if question.approval:
            source.write(ToolApprovalRequest(call_id, new_id()).frozen())
        draft.note(notes.relayed(call_id), True)
        draft.note(notes.question(f"{source.key}/{name}"), call_id)
    draft.note(notes.on_hold(asker), [*draft.notes.get(notes.on_hold(asker), ()), call_id])
    source.write(FINISH_STEP)
    return call_id


def question_call(text: str, schema: JsonObject, **details: str) -> ToolPart:
    """Return the call that shows a question, whose answer has this JSON Schema."""
    shown = {"question": text, "responseSchema": schema, **details}
    return ToolPart("", ASK_USER, "input-available", shown, dynamic=True)


class Question:
    """What `ctx.ask` asks. `schema` is any type that pydantic can read."""

    def __init__(self, text: str, schema: Any) -> None:
        from pydantic import TypeAdapter

        if isinstance(schema, dict):
            raise UsageError("ask() takes a type, such as bool or a dataclass, not a JSON Schema.")
        self._adapter = TypeAdapter[Any](for_pydantic(schema))
        self.call = question_call(text, self._adapter.json_schema())

    def read_answer(self, call: ToolPart) -> Any:
        """Return the user's answer, or raise `ToolError` if there is none that fits."""
        from pydantic import ValidationError

        if call.state != "output-available":
            raise ToolError(f"The user gave no answer: {call.error_text}")
        try:
            return self._adapter.validate_json(codec.dumps(call.output))
        except ValidationError as error:
            raise ToolError(f"The user's answer does not fit: {explain_invalid(error)}") from None
