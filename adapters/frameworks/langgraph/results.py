"""Reads a LangChain tool's result, with its files as file parts."""

import ast
import re
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, ToolMessage

from ....core.agents.tool_files import bytes_as_files
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import File
from ....core.protocol.data_urls import is_data_url
from ....core.protocol.errors import JSONError
from ....core.protocol.file_parts import LINK_PATH, held_files, without_urls
from ....core.protocol.records import UNSET

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_FILE_REPR = re.compile(
    rf"File\(url=('(?:data:|{LINK_PATH})[^'\\]*'), media_type=({_STRING}), "
    rf"filename=(None|{_STRING}), provider_metadata=(?:None|\{{.{{0,2000}}?\}})\)"
)


class ToolResults(BaseCallbackHandler):
    """Takes each `File` out of a result before the graph gets it, and keeps it for `read`.

    LangChain turns a result that is not JSON into its `repr` before any callback sees it, so the
    file has to be read back from that text.
    """

    run_inline = True

    def __init__(self) -> None:
        self._taken: dict[tuple[str, str], Json] = {}

    def on_tool_end(self, output: Any, **_: Any) -> None:
        if isinstance(output, ToolMessage):
            self._take_files(output)

    def read(self, message: ToolMessage) -> tuple[Json, Json]:
        """Return a call's output, and what later prompts show if that is something else."""
        # A node may have made the message itself.
        self._take_files(message)
        content: Json = message.content
        if isinstance(content, str):
            # The text is part of the key, so a result that middleware has redacted stays so.
            taken = self._taken.pop((message.tool_call_id, content), None)
            return taken or output_of(message), UNSET
        output, text = [_as_file_part(block) or block for block in content], str(message.text)
        files = [file.to_wire() for file in held_files(output)]
        return output, [*filter(None, [text]), *files] if files else text

    def _take_files(self, message: ToolMessage) -> None:
        content: Json = message.content
        if isinstance(content, str) and _FILE_REPR.search(content):
            value = _from_repr(content)
            message.content = text = codec.dumps(without_urls(value)).decode()
            self._taken[message.tool_call_id, text] = value


def output_of(message: ToolMessage) -> Json:
    """Return a tool's output. A dict or list, which LangChain made JSON text of, is decoded."""
    content: Json = message.content
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(JSONError):
            return codec.loads(content)
    return content


def _from_repr(text: str) -> Json:
    """Return the value that has this `repr`. If it is no literal, return its text and its files."""

    def part(found: re.Match[str]) -> JsonObject:
        return File(*map(ast.literal_eval, found.groups())).to_wire()

    try:
        literal = _FILE_REPR.sub(lambda found: repr(part(found)), text)
        return codec.plain(bytes_as_files(ast.literal_eval(literal)))
    except (ValueError, TypeError, SyntaxError, RecursionError, JSONError):
        return [_FILE_REPR.sub(r"File(\3)", text), *map(part, _FILE_REPR.finditer(text))]


def _as_file_part(block: Json) -> JsonObject | None:
    """Return the file in a content block, in whichever provider's format it is."""
    for standard in HumanMessage([block]).content_blocks:
        fields: JsonObject = {**standard.get("extras", {}), **standard}
        url = fields.get("url", "")
        if data := fields.get("base64"):
            url = f"data:{fields.get('mime_type', '')};base64,{data}"
        if is_data_url(url):
            return File(url, filename=fields.get("filename")).to_wire()
    return None
