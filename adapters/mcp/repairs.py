"""Mends replies that the `mcp` package would refuse whole because of one item in them."""

from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import explain_invalid


def repair_listing(page: JsonObject, version: str) -> tuple[JsonObject, dict[str, str]]:
    """Return a page with the tools that can be called, and by name why each other one cannot."""
    if page.get("tools").__class__ is not list:
        return page, {}
    tools: list[Json] = []
    left_out: dict[str, str] = {}
    for listed in page["tools"]:
        tool: JsonObject = _without_nulls(listed) if listed.__class__ is dict else {}
        # Results are not checked against it, so a faulty one need not cost the tool.
        tool.pop("outputSchema", None)
        if (schema := tool.get("inputSchema", {})).__class__ is dict:
            tool["inputSchema"] = {"type": "object", **schema}
        name = str(tool.get("name"))
        if fault := _fault("tools/list", version, page | {"tools": [tool]}):
            left_out[name] = f"its definition is invalid: {fault}"
        elif tool.get("execution", {}).get("taskSupport") == "required":
            left_out[name] = "it runs only as an MCP task, and tasks are not supported"
        else:
            tools.append(tool)
    return page | {"tools": tools}, left_out


def repair_result(result: JsonObject, version: str) -> JsonObject:
    """Return a call's result with each block that cannot be read turned into text."""
    if result.get("resultType") == "input_required" or not _fault("tools/call", version, result):
        return result
    result = _without_nulls(result)
    content: Json = result.get("content", [])
    blocks: list[Json] = content if content.__class__ is list else [content]
    # The first protocol versions had `toolResult`, and a few servers give a list as structure.
    for key in ("toolResult", "structuredContent"):
        if key in result and (key == "toolResult" or result[key].__class__ is not dict):
            blocks.append(result.pop(key))
    result["content"] = [
        _as_text(block) if _fault("tools/call", version, result | {"content": [block]}) else block
        for block in blocks
    ]
    return result


def _fault(method: str, version: str, result: JsonObject) -> str | None:
    try:
        validate_server_result(method, version, result)
    except ValidationError as error:
        return explain_invalid(error)
    return None


def _as_text(value: Json) -> JsonObject:
    return {
        "type": "text",
        "text": value if isinstance(value, str) else codec.dumps(value).decode(),
    }


def _without_nulls(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}
