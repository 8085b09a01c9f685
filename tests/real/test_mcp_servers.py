"""The official MCP servers, and one on an old release of the Python package."""

import json
import subprocess
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from manywire.adapters.mcp import MCPServer
from manywire.composition import load_model
from manywire.core import Agent, ModelSettings
from support.chatting import assert_done, calls_of, click, say, states_of
from support.mcp_agents import agent_with
from support.oracle import NODE
from support.servers import live
from support.wire import text_of

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(300)]


def script_of(installed, name):
    return str(installed / f"node/node_modules/@modelcontextprotocol/server-{name}/dist/index.js")


def calling(tool, **arguments):
    return f"{tool} {json.dumps(arguments)}"


@pytest.fixture
def everything(installed):
    args = [script_of(installed, "everything")]
    return lambda **options: MCPServer("all", command=NODE, args=args, safe=["*"], **options)


async def test_everythings_tools_and_instructions(everything):
    with capture_logs() as logs:
        async with agent_with(everything()) as server:
            assert "5" in text_of(await say(server, "c", calling("all__get-sum", a=2, b=3)))
            weather = calling("all__get-structured-content", location="Chicago")
            assert "temperature" in json.loads(text_of(await say(server, "c", weather)))
            parts = (await say(server, "c", "all__get-tiny-image"))["parts"]
            assert [part["mediaType"] for part in parts if part["type"] == "file"] == ["image/png"]
    assert "> # Everything Server" in server.model.requests[0].instructions
    assert "all__simulate-research-query" not in server.offered()
    assert [entry["tool"] for entry in logs if "tool" in entry] == ["simulate-research-query"]


@pytest.mark.parametrize(
    ("call", "answer", "questions", "text"),
    [
        ("all__trigger-elicitation-request", {"name": "Ada"}, 1, "Name: Ada"),
        ("all__trigger-elicitation-request", False, 1, "User declined"),
        (calling("all__trigger-url-elicitation", url="https://a.example"), True, 1, "completed"),
        (
            calling("all__trigger-url-elicitation", url="https://a.example", errorPath=True),
            True,
            2,
            "completed",
        ),
    ],
    ids=["form", "declined", "link", "link-required"],
)
async def test_everythings_questions(everything, oracle, call, answer, questions, text):
    async with agent_with(everything()) as server:
        chat = await oracle.chat("c", server, auto=True, tools={"ask_user": answer})
        state = await chat.send(call)
        said = text_of(state["messages"][-1])
        assert text in said
        assert_done(state, await server.history("c"), said)
    assert state["toolCalls"] == ["ask_user"] * questions


async def test_the_filesystem_server(installed, oracle, tmp_path):
    args = [script_of(installed, "filesystem"), str(tmp_path)]
    path = tmp_path / "note.txt"
    async with agent_with(MCPServer("fs", command=NODE, args=args, safe=["read_*"])) as server:
        chat = await oracle.chat("c", server, auto=True)
        state = await chat.send(calling("fs__write_file", path=str(path), content="Buy milk."))
        assert states_of(state["messages"][-1]) == ["approval-requested"] and not path.exists()
        await click(chat, state, True)
        state = await chat.send(calling("fs__read_text_file", path=str(path)))
        assert_done(state, await server.history("c"), path.read_text())
    assert path.read_text() == "Buy milk."


async def test_the_git_server(installed, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    program = installed / "git/bin/mcp-server-git"
    git = MCPServer("git", command=program, args=["--repository", str(tmp_path)], safe=["*"])
    async with agent_with(git) as server:
        answer = await say(server, "c", calling("git__git_status", repo_path=str(tmp_path)))
    assert "new.txt" in text_of(answer)


async def test_a_server_on_mcp_1_8_1(installed):
    args = [str(Path(__file__).with_name("tools") / "old_server.py")]
    old = MCPServer("old", command=installed / "old/bin/python", args=args, safe=["*"])
    async with agent_with(old) as server:
        assert text_of(await say(server, "c", calling("old__add", a=2, b=3))) == "5"
    assert server.model.requests[0].instructions.endswith("> Use add for every sum.")


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses"])
async def test_the_real_model_calls_a_real_servers_tool(api, llama, everything, monkeypatch):
    for name, value in llama.env.items():
        monkeypatch.setenv(name, value)
    settings = ModelSettings(temperature=0, max_output_tokens=60)
    tools = [everything(include=["get-sum"])]
    async with live(Agent(load_model(f"{api}:granite"), tools=tools, settings=settings)) as server:
        answer = await say(server, "c", "Use the get-sum tool to add 1234 and 4321.")
    assert [call["input"] for call in calls_of(answer)] == [{"a": 1234, "b": 4321}]
    assert "5555" in text_of(answer).replace(",", "")
