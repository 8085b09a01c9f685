"""Sorts the fragments of streamed tool calls into calls.

OpenAI gives each call an index, and its id and name once. Others leave out the index or the id,
put every call at index 0, or repeat the name or make up a new id with each fragment. So no single
field tells calls apart. Some also send `{}` before the real input, or repeat a whole call.
"""

import re
from collections.abc import Container

import attrs

from ...core.agents.model import ModelOutput
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import JSONError, ModelError
from .held_bytes import HeldBytes
from .metadata import CHAT_COMPLETIONS

SIGNATURES = ("extra_content", "provider_specific_fields", "thought_signature")
"""The opaque fields of a call that its server wants back."""
_NO_INPUT = ("{}", "{ }", "null")
_LONGEST_NAME = 1024
_ESCAPE = re.compile(r"\\.")


@attrs.define(eq=False)
class _Call:
    id: str | None
    name: str = ""
    is_shown: bool = False
    has_placeholder: bool = False
    """Whether an empty input came. It is held back, since what is written cannot be replaced."""
    pieces: list[str] = attrs.field(factory=list[str])
    signatures: JsonObject = attrs.field(factory=JsonObject)
    _scanned: int = 0
    _quotes: int = 0
    _input: Json = None

    def has_ended(self) -> bool:
        """Whether the input ends in a brace that is not in a string. It reads each piece once."""
        if not self.pieces:
            return self.has_placeholder
        if not self.pieces[-1].rstrip().endswith("}"):
            return False
        self._quotes += _ESCAPE.sub("", "".join(self.pieces[self._scanned :])).count('"')
        self._scanned = len(self.pieces)
        return self._quotes % 2 == 0

    def has_input(self, text: str) -> bool:
        """Whether its input, which has ended, is `text` in any spacing. That is parsed once."""
        if self._input is None:
            self._input = _parsed(codec.join_text(self.pieces))
        return self._input == _parsed(text)


class CallSorter:
    """Writes one step's calls to `output`. `tools` has the names that the model was offered."""

    def __init__(
        self, output: ModelOutput, tools: Container[str], held: HeldBytes, origin: str
    ) -> None:
        self.calls: list[_Call] = []
        self._output = output
        self._tools = tools
        self._held = held
        self._origin = origin
        self._by_index: dict[Json, _Call] = {}
        self._by_id: dict[tuple[Json, str], _Call] = {}
        self._unwritten: dict[_Call, int] = {}
        """For each call with input that is not written yet, the first such piece."""

    def add(self, fragment: JsonObject) -> bool:
        """Take one item of a delta's `tool_calls`. Return whether it adds to the output."""
        function: JsonObject = fragment.get("function") or {}
        index, call_id = fragment.get("index"), fragment.get("id")
        name, text = function.get("name") or "", function.get("arguments")
        if not isinstance(text, str):
            text = "" if text is None else codec.dumps(text).decode()
        call = self._find(index, call_id, name)
        is_empty = text.strip() in _NO_INPUT
        if call and text.lstrip()[:1] == "{" and call.has_ended():
            # Where calls have no ids, a name is the only sign of a new one.
            may_be_same = call.id or not name
            if may_be_same and call.pieces and (is_empty or call.has_input(text)):
                text = ""
            elif name and call.is_shown and (call.pieces or not may_be_same):
                call = None
        if call is None:
            self.calls.append(call := _Call(call_id or None))
            if call_id:
                self._by_id[index, call_id] = self._by_id[None, call_id] = call
        is_new_index, self._by_index[index] = index not in self._by_index, call
        is_output = False
        if is_empty and not call.pieces:
            call.has_placeholder = True
        elif text:
            if call.is_shown:
                self._unwritten.setdefault(call, len(call.pieces))
                is_output = True
            call.pieces.append(text)
        if not call.is_shown:
            call.name = name if name == call.name else call.name + name
            if len(call.name) > _LONGEST_NAME:
                raise ModelError(f"The model sent a tool name of over {_LONGEST_NAME} characters.")
            # A name that is not a tool's may be the first piece of one.
            if is_output := call.name in self._tools or bool(call.name and text):
                self._show(call)
        if not fragment.keys().isdisjoint(SIGNATURES):
            self._sign(call, fragment)
        if is_new_index or not is_output:
            self._held.add(fragment, is_new_object=is_new_index or not call.is_shown)
        return is_output

    def write_input(self) -> None:
        """Write the input that `add` has taken since the last time, as one delta for each call."""
        for call, start in self._unwritten.items():
            self._output.tool_input(call, codec.join_text(call.pieces[start:]))
        self._unwritten.clear()

    def sign_last(self, delta: JsonObject) -> None:
        """Take a signature that came beside the calls and not in one."""
        if self.calls and not self.calls[-1].signatures:
            self._sign(self.calls[-1], delta)

    def finish(self) -> None:
        """Write what was held back."""
        for call in self.calls:
            if not call.name and (call.pieces or call.has_placeholder):
                raise ModelError("The model server sent a tool call with no name.")
            if call.name and not call.is_shown:
                self._show(call)
                self.write_input()
            if call.has_placeholder and not call.pieces:
                self._output.tool_input(call, "{}")
            if call.is_shown and call.signatures:
                signed = call.signatures | {"origin": self._origin}
                self._output.tool_input(call, "", {CHAT_COMPLETIONS: signed})

    def _find(self, index: Json, call_id: str | None, name: str) -> _Call | None:
        known = self._by_id.get((index, call_id)) if call_id else None
        call = known or self._by_index.get(index)
        if call is None:
            is_nameless = not name and not (call_id and index is not None)
            return self.calls[-1] if self.calls and is_nameless else None
        if name and call.name and call_id and not known:
            return None
        return None if name and call.is_shown and name != call.name else call

    def _show(self, call: _Call) -> None:
        call.is_shown = True
        self.write_input()
        self._output.tool_call(call, call.name, call.id)
        if call.pieces:
            self._unwritten[call] = 0

    def _sign(self, call: _Call, fields: JsonObject) -> None:
        call.signatures |= {key: fields[key] for key in SIGNATURES if fields.get(key)}


def _parsed(text: str) -> Json:
    try:
        return codec.loads_exactly(text)
    except JSONError:
        return text
