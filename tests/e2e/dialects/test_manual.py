"""The manual's servers and clients, run against each other as its pages say."""

import re
import sys

import pytest

from support.frameworks import answers, wants
from support.mock_openai import mock_openai
from support.servers import ROOT, TOKEN, command, serve

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("page", "app", "call", "client", "result"),
    [
        (
            "ag-ui",
            "app:agent",
            ("refund", {"euros": 20}),
            ("js", "node", "--input-type=module", "-e"),
            "Refunded 20 euros.",
        ),
        (
            "chat-completions",
            "app:runtime",
            ("order_status", {"order": "17"}),
            ("python", sys.executable, "-c"),
            "Order 17 ships on Friday.",
        ),
    ],
    ids=["ag-ui", "chat-completions"],
)
async def test_the_pages_client_gets_its_answer(page, app, call, client, result, tmp_path):
    text, (language, *program) = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), client
    blocks = re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    (tmp_path / "app.py").write_text(blocks[0][1])
    script = next(code for kind, code in blocks[1:] if kind == language)
    async with mock_openai(wants(call), answers("All done.")) as model:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
        async with serve(app, "--store", "memory", cwd=tmp_path, env=env) as server:
            script = script.replace("http://127.0.0.1:8000", server.url)
            script = re.sub("(choose-a-)?secret", TOKEN, script)
            async with command(*program, script, cwd=ROOT / "tests/oracle") as process:
                printed = await process.stdout.read()
    assert b"All done." in printed
    assert model.bodies[-1]["messages"][-1]["content"] == result


async def test_the_protocols_curl_command_gets_a_stream():
    text = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"^```sh\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    async with serve("--store", "memory") as server:
        script = script.replace("http://127.0.0.1:8000", server.url)
        async with command("sh", "-c", script, env={"TOKEN": TOKEN, "no_proxy": "*"}) as process:
            printed = await process.stdout.read()
    assert printed.startswith(b'data: {"type":"start"')
    assert b'data: {"type":"finish"' in printed
