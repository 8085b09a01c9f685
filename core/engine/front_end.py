"""What a front end brings to a run: its own tools, and text for the model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from ..protocol.codec import Json, JsonObject
from ..protocol.errors import BadRequest

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""The names that every provider takes."""

_BODY_KEY = "manywire:frontEnd"


@attrs.frozen
class FrontEndTool:
    """A tool that the front end declares and runs. `parameters` is the JSON Schema of its input."""

    name: str
    description: str = ""
    parameters: JsonObject | None = None


@attrs.frozen(kw_only=True)
class FrontEnd:
    """What the top-level agents of a run get besides their own tools and instructions.

    A tool that has the name of one of the agent's own is left out. Raises `BadRequest` if a tool
    cannot be offered to a model.
    """

    tools: Sequence[FrontEndTool] = attrs.field(default=(), converter=tuple[FrontEndTool, ...])
    instructions: str = ""
    """Follows the agent's own instructions."""
    allowed_tools: Sequence[str] | None = None
    """The names of those `tools` that a model is offered. By default that is all."""
    requires_call: bool = False
    """Whether an agent has to call one of them. It is then offered no other."""
    sampling: JsonObject = attrs.field(factory=JsonObject)
    """Fields of `ModelSettings`, for an agent that answers in text and has not set them."""
    output_schema: JsonObject | None = None
    """The JSON Schema that the model of such an `Agent` is given."""
    toolsets: Sequence[Any] = ()
    """`Toolset`s that run in this process. They are never stored: see `chats.lend_toolsets`."""

    def __attrs_post_init__(self) -> None:
        names: set[str] = set()
        for index, tool in enumerate(self.tools):
            if not TOOL_NAME.fullmatch(tool.name):
                raise BadRequest(
                    f"tools[{index}].name: models take up to 64 ASCII letters, digits, _ and -"
                )
            if tool.name in names:
                raise BadRequest(f"tools[{index}].name: two tools are named {tool.name}")
            if tool.parameters and tool.parameters.get("type", "object") != "object":
                raise BadRequest(f"tools[{index}].parameters: expected the schema of an object")
            names.add(tool.name)


def pack_body(body: Mapping[str, Json], front_end: FrontEnd | None) -> JsonObject:
    """Return a request's body for storing, with the front end under a key that no client can set.

    The front end then lasts as the body does, and a later request that has one replaces it.
    """
    packed = {key: value for key, value in body.items() if key != _BODY_KEY}
    if front_end is not None:
        packed[_BODY_KEY] = stored = attrs.asdict(front_end, recurse=False)
        stored["tools"] = [attrs.asdict(tool, recurse=False) for tool in front_end.tools]
        del stored["toolsets"]
    return packed


def unpack_body(packed: Mapping[str, Json]) -> tuple[JsonObject, FrontEnd]:
    """Undo `pack_body`."""
    body = dict(packed)
    if (stored := body.pop(_BODY_KEY, None)) is None:
        return body, FrontEnd()
    tools = [FrontEndTool(**fields) for fields in stored["tools"]]
    return body, FrontEnd(**stored | {"tools": tools})
