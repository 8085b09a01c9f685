"""Gets the user's reply to a call that waits: an approval, a question or a client tool."""

import unicodedata
from contextlib import suppress

from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import JSONError
from ....core.protocol.messages import ToolPart
from ....core.protocol.records import UNSET
from ....transports.client.replies import Reply, approve, deny, tool_error, tool_result
from ....transports.dialects.forms import Form
from ....transports.dialects.questions import question_in
from .inputs import Lines
from .screen import BOLD, RED, YELLOW, Screen, spell_out

_NO_RESULT = "The user's terminal cannot run this tool."
_HEADING = f"{BOLD};{YELLOW}"


class Asker:
    """Shows a call and reads the reply. A script answers only approvals."""

    def __init__(self, screen: Screen, lines: Lines, *, is_script: bool) -> None:
        self._screen = screen
        self._lines = lines
        self._is_script = is_script

    def reply_to(self, call: ToolPart) -> Reply:
        """Ask until there is a reply, or raise what `Lines` raises."""
        if call.state == "approval-requested":
            return self._decide(call)
        if self._is_script:
            return tool_error(call, _NO_RESULT)
        if question := question_in(call):
            return self._answer(call, *question)
        return self._stand_in(call)

    def _decide(self, call: ToolPart) -> Reply:
        self._show_request(call, "needs your approval")
        line = self._lines.answer("Allow it? [y/N, or say why not] ").strip()
        word = _narrow(line).lower().rstrip(".!")
        if word in ("y", "yes"):
            return approve(call)
        return deny(call, None if word in ("", "n", "no") else line)

    def _answer(self, call: ToolPart, text: str, schema: JsonObject) -> Reply:
        form = Form(schema)
        self._screen.note(text, _HEADING)
        if form.hint:
            self._screen.note(spell_out(form.hint))
        while line := self._lines.answer("Answer (Enter to decline): ").strip():
            if (value := _read_answer(line, form)) is not UNSET:
                return tool_result(call, value)
            self._screen.note(spell_out(f"That does not fit. {form.hint}"), RED)
        return tool_error(call, "They declined.")

    def _stand_in(self, call: ToolPart) -> Reply:
        """Have the user give the result of a tool that a front end would run."""
        self._show_request(call, "wants a result from you")
        if line := self._lines.answer("Result (JSON or text; Enter to decline): ").strip():
            with suppress(JSONError):
                return tool_result(call, codec.loads(line))
            return tool_result(call, line)
        return tool_error(call, _NO_RESULT)

    def _show_request(self, call: ToolPart, wants: str) -> None:
        """Show all of the call's input, since the user answers for all of it."""
        self._screen.note(spell_out(f"{call.tool_name} {wants}:"), _HEADING)
        if call.approval and call.approval.request_reason:
            self._screen.note(spell_out(f"  ({call.approval.request_reason})"))
        fields = call.input if call.input.__class__ is dict else {"input": call.input}
        for name, value in fields.items():
            self._screen.note(spell_out(f"  {name}: {codec.dumps(value).decode()}"), YELLOW)


def _read_answer(line: str, form: Form) -> Json:
    value = form.read_text(line)
    return form.read_text(_narrow(line)) if value is UNSET else value


def _narrow(text: str) -> str:
    """Turn the full-width letters and digits of an East Asian keyboard into plain ones."""
    return unicodedata.normalize("NFKC", text)
