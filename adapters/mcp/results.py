"""What a server gives, in plain values."""

import attrs

from ...core.protocol import codec
from ...core.protocol.codec import JsonObject


@attrs.frozen
class ListedTool:
    """A tool under the server's own name."""

    name: str
    description: str
    schema: JsonObject


def text_for_model(result: JsonObject) -> str:
    """Return the text of a call's result. Binary content is named, since base64 tells nothing."""
    blocks: list[JsonObject] = result["content"]
    lines = [_describe(block) for block in blocks]
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        lines.append(codec.dumps(result["structuredContent"]).decode())
    return "\n".join(lines) or "The tool gave no output."


def _describe(block: JsonObject) -> str:
    body = block.get("resource", block)
    if "text" in body:
        return body["text"]
    facts = (body[key] for key in ("name", "uri", "mimeType") if key in body)
    return f"[{block['type']}, not shown here: {', '.join(facts)}]"
