"""Writes a prompt in the one form that all providers take, whoever wrote the chat.

A message's form depends only on it and on the messages before it, so prompt caches keep working.
What is valid already is left as it is.
"""

import hashlib
import re
import string
from collections.abc import Sequence

from attrs import evolve

from ...engine.memo import Memo
from ...protocol import codec
from ...protocol.content import File
from ...protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart, call_ids_in
from ..model import ToolSpec
from ..tools import Tool
from .json_cache import json_cache
from .schemas import portable_schema

OPENING = Message("opening", "user", [TextPart("[The chat begins.]")])
"""Stands in for a user's first message, where a provider needs one and the chat has none."""

# OpenAI limits the length of an id, and Anthropic and Bedrock limit its characters.
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_DIGITS = string.ascii_letters + string.digits


async def portable_prompt(messages: Sequence[Message], memo: Memo) -> list[Message]:
    """Return what `PortablePrompt` does, and convert only the messages that `memo` lacks."""
    prompt = await memo.convert(PortablePrompt, messages, lambda m: [PortablePrompt().message(m)])
    call_ids = memo.collect(portable_prompt, prompt, call_ids_in)
    if len(set(call_ids)) < len(call_ids):
        # A call whose id is taken gets another, which depends on the messages before it.
        return PortablePrompt().convert(messages)
    return _opened(prompt)


def _opened(prompt: list[Message]) -> list[Message]:
    return [*prompt, OPENING] if all(message.role == "system" for message in prompt) else prompt


class PortablePrompt:
    """Converts one conversation."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}
        """How many calls so far have had each id."""

    def convert(self, messages: Sequence[Message]) -> list[Message]:
        """Return the portable form of messages that `as_prompt` gave."""
        return _opened([*map(self.message, messages)])

    def message(self, message: Message) -> Message:
        """Return the portable form of the next message."""
        parts: list[Part] = []
        first_call, is_changed = None, False
        for part in message.parts:
            if isinstance(part, ToolPart):
                first_call = len(parts) if first_call is None else first_call
                parts.append(new := self._call(part))
            elif isinstance(part, TextPart) and not part.text.strip():
                new = None
            elif isinstance(part, TextPart) and first_call is not None:
                # Anthropic wants nothing between a call and its result.
                parts.insert(first_call, _well_formed(part))
                first_call, new = first_call + 1, None
            else:
                parts.append(new := _well_formed(part))
            is_changed = is_changed or new is not part
        return evolve(message, parts=parts) if is_changed else message

    def _call(self, call: ToolPart) -> ToolPart:
        call_id = call.tool_call_id
        while (uses := self._uses.get(call_id, 0)) or not _ID.fullmatch(call_id):
            self._uses[call_id] = uses + 1
            call_id = short_id(f"{uses}:{call_id}")
        self._uses[call_id] = 1
        if call_id is not call.tool_call_id:
            call = evolve(call, tool_call_id=call_id)
        if not _NAME.fullmatch(call.tool_name):
            call = evolve(call, tool_name=plain_name(call.tool_name))
        for field in ("input", "output" if call.state == "output-available" else "error_text"):
            if (value := codec.well_formed(old := getattr(call, field))) is not old:
                call = evolve(call, **{field: value})
        if call.approval and (reason := call.approval.reason) is not codec.well_formed(reason):
            call = evolve(call, approval=evolve(call.approval, reason=codec.well_formed(reason)))
        return call


def portable_tools(tools: Sequence[Tool]) -> list[ToolSpec]:
    """Return tools as all providers take them. The schemas are the caller's to change."""
    described = codec.dumps([(tool.name, *tool.describe()) for tool in tools])
    return [ToolSpec(*fields) for fields in codec.loads(_portable_tools(described))]


@json_cache(entries=64, longest=1 << 16)
def _portable_tools(described: bytes) -> bytes:
    # Some providers refuse a blank description, or none.
    return codec.dumps(
        [
            (name, codec.well_formed(text) if text.strip() else name, portable_schema(schema))
            for name, text, schema in codec.loads(described)
        ]
    )


def portable_instructions(instructions: str | None) -> str | None:
    """Return instructions as all providers take them, or `None` for blank ones."""
    return codec.well_formed(instructions) if instructions and instructions.strip() else None


def plain_name(name: str) -> str:
    """Return the nearest name of 1 to 64 ASCII letters, digits, `_` and `-`."""
    return _NOT_IN_NAME.sub("_", name[:64]) or "_"


def stand_in_name(name: str) -> str:
    """Return a tool's name, or a distinct one if it starts with a digit or `-`."""
    return name if name[0].isalpha() or name[0] == "_" else f"_{name[:53]}_{short_id(name)}"


def short_id(text: str) -> str:
    """Return a hash of nine letters and digits, which is the only id that every provider takes."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=9).digest()
    return "".join(_DIGITS[byte % len(_DIGITS)] for byte in digest)


def _well_formed(part: Part) -> Part:
    if isinstance(part, TextPart | ReasoningPart):
        text = codec.well_formed(part.text)
        return part if text is part.text else evolve(part, text=text)
    if isinstance(part, File) and (name := codec.well_formed(part.filename)) is not part.filename:
        return evolve(part, filename=name)
    return part
