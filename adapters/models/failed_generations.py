"""Reads Groq's errors that are really answers: output that failed Groq's own schema check.

The model can correct such output, so it becomes the step's output and not a failure.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...core.agents.model import INVALID_INPUT, ModelOutput
from ...core.protocol import codec
from ...core.protocol.chunks import FinishReason
from ...core.protocol.codec import Json
from ...core.protocol.errors import JSONError

_NAME = re.compile(r"""(?:<function[=/ ]\s*|"name":\s*")([\w.-]{1,64})"?[\s>=,]*""")
_NAME_IN_MESSAGE = re.compile(r"(?:for|call) tool '?([\w.-]{1,64})")


class FailedGeneration(NamedTuple):
    """A call's input, or the text of a structured answer if there is no `tool_name`."""

    text: str
    tool_name: str | None = None

    def write(self, output: ModelOutput) -> FinishReason:
        """Write it as the end of a step, and return the step's finish reason."""
        if not self.tool_name:
            output.text(self.text)
            return "stop"
        output.tool_call(self, self.tool_name)
        output.tool_input(self, self.text, INVALID_INPUT)
        return "tool-calls"


def failed_generation(body: Json, tools: Sequence[str]) -> FailedGeneration | None:
    """Return what the model wrote, if an error's body is such a report."""
    if body.__class__ is list and body:
        body = body[-1]  # `rejection_in` puts the words of an SDK's error before the body.
    error: Json = body.get("error", body) if body.__class__ is dict else None
    if error.__class__ is not dict:
        return None
    written = text if isinstance(text := error.get("failed_generation"), str) else ""
    if error.get("code") == "json_validate_failed":
        return FailedGeneration(written)
    if error.get("code") != "tool_use_failed":
        return None
    try:
        match codec.loads_exactly(written):
            case {"name": str(name), **call} | [{"name": str(name), **call}, *_] if name:
                given = call.get("arguments", call.get("parameters", {}))
                return FailedGeneration(codec.dumps(given).decode(), name[:64])
            case _:
                pass
    except JSONError:
        pass
    if found := _NAME.search(written):
        return FailedGeneration(written[found.end() :].partition("</function")[0], found[1])
    found = _NAME_IN_MESSAGE.search(str(error.get("message")))
    return FailedGeneration(written, found[1] if found else tools[0] if len(tools) == 1 else "tool")
