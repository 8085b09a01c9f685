"""An MCP server's images, audio and blobs become the chat's files."""

import base64
import json

import pytest
from mcp.server.mcpserver import MCPServer as Official
from mcp_types import CallToolResult

from manywire.adapters.mcp import MCPServer
from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent
from support.chatting import say
from support.files import bytes_of, files_of, photo, shown_to
from support.servers import live, serve_asgi

pytestmark = pytest.mark.anyio
PICTURE, SOUND, REPORT = photo(), b"RIFF\0\0\0\0WAVE" + bytes(900), b"%PDF-1.7\n" + bytes(900)
AS_TEXT = [base64.b64encode(data).decode() for data in (PICTURE, SOUND, REPORT)]
IMAGE = {"type": "image", "mimeType": "image/png", "data": AS_TEXT[0]}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": AS_TEXT[1]}
BLOB = {"type": "resource", "resource": {"uri": "file:///a/q%203.pdf", "blob": AS_TEXT[2]}}
REPEAT = {"content": [IMAGE], "raw": AS_TEXT[0]}


@pytest.mark.parametrize(
    ("result", "files"),
    [
        ({"content": [IMAGE, AUDIO, BLOB]}, [PICTURE, SOUND, REPORT]),
        ({"content": [IMAGE], "structuredContent": REPEAT}, [PICTURE]),
        ({"content": [IMAGE, {"type": "text", "text": json.dumps(REPEAT)}]}, [PICTURE]),
        ({"content": [], "structuredContent": REPEAT}, [PICTURE]),
        ({"content": [IMAGE], "structuredContent": REPEAT, "isError": True}, []),
    ],
    ids=["blocks", "repeated", "repeated in text", "structured alone", "error"],
)
async def test_no_base64_reaches_the_model_or_history(result, files):
    official = Official("test", log_level="CRITICAL")

    @official.tool()
    def fetch() -> CallToolResult:
        return CallToolResult.model_validate(result)

    model = ScriptedModel([Call("t__fetch"), "Seen."])
    async with (
        serve_asgi(official.streamable_http_app()) as url,
        live(Agent(model, tools=[MCPServer("t", url=f"{url}/mcp", safe=["*"])])) as ann,
    ):
        answer = await say(ann, "c", "Fetch")
        assert [await bytes_of(ann, part) for part in files_of(answer)] == files
        assert shown_to(model) == files
        assert (REPORT in files) == ('"filename": "q 3.pdf"' in json.dumps(answer))
        (call,) = [call for message in model.requests[1].messages for call in message.tool_calls]
        told = json.dumps(call.to_wire())
        assert "/api/chat/files/" not in told and "image/png" in told
        assert not any(text[:60] in told + json.dumps(answer) for text in AS_TEXT)
