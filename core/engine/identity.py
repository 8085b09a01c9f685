"""The values that `Checkpoints` compares to tell one call of a stage from another."""

import zlib
from collections.abc import Callable

import attrs

from ..protocol import notes
from ..protocol.codec import Json

DEFAULT_NAME = "agent-"
"""How the name of an unnamed agent begins. A checksum of its tools' names follows."""


def checksum(text: str) -> int:
    """Return a number that stands for a text. The empty text has 0."""
    return zlib.crc32(text.encode(errors="replace"))


@attrs.frozen(kw_only=True)
class StageCall:
    """A call of a stage that is being made now. Texts are held as checksums."""

    name: str
    is_named: bool
    purpose: int
    prompt: int
    traits: int
    may_call: Callable[[str], bool]

    def to_note(self) -> Json:
        """Return the form that `EarlierCall` reads."""
        return [self.purpose, self.prompt, self.traits, self.name]


class EarlierCall:
    """A call of a stage that an earlier pass of the handler recorded."""

    def __init__(self, key: str, noted: notes.Notes) -> None:
        self.key = key
        self.caller, _, label = key.removesuffix("#1").rpartition("/@")
        head, _, number = label.rpartition("~")
        name = head if head and number.isdigit() else label
        self.scope = scope_of(self.caller, name)
        self.purpose, self.prompt, *rest = noted[notes.task(key)]
        # Release 0.1.0 recorded neither traits nor a name.
        self.traits, self.name = rest or (None, name)
        self.has_ended = notes.result(key) in noted or notes.failure(key) in noted
        self.position: int | None = None
        """Where its first part is."""
        self.tools: set[str] = set()
        """The tools that it called."""

    def resembles(self, call: StageCall) -> bool:
        """Whether `call` may be this one, after a change to its prompt, instructions or tools."""
        if call.name == self.name:
            return True
        if call.is_named or not all(n.startswith(DEFAULT_NAME) for n in (call.name, self.name)):
            return False
        return 0 != call.purpose == self.purpose or any(map(call.may_call, self.tools))


def scope_of(caller: str, name: str) -> str:
    """Return the source among whose calls a stage is looked for.

    `ctx.merge(stage)` calls it from a source of the stage's own name. That source is passed over,
    since an unnamed agent's name changes with its tools.
    """
    path = caller.rpartition("#")[0]
    return path.removesuffix(f"/{name}") if path.endswith(f"/{name}") else caller
