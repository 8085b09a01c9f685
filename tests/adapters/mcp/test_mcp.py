"""MCP servers as child processes and over HTTP on loopback."""

import json
import re
import sys

import anyio
import psutil
import pytest
from structlog.testing import capture_logs

from manywire.adapters.mcp import MCPServer
from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent
from support import mcp_server
from support.chatting import assert_done, calls_of, click, data_of, decide, say, states_of
from support.mcp_agents import agent_with, remote
from support.mock_openai import call, calls, mock_openai, says
from support.servers import command, live, serve
from support.wire import text_of

pytestmark = pytest.mark.anyio

CHILD = {"command": sys.executable, "args": [mcp_server.__file__]}


@pytest.fixture(params=["child", "http", "legacy", "sse"])
async def place(request):
    if request.param == "child":
        yield CHILD
    else:
        async with remote(request.param) as front:
            yield {"url": front.url}


async def test_tools_work_over_each_transport(place):
    async with agent_with(MCPServer("t", **place, safe=["*"])) as server:
        first = await server.ask("c", 't__echo {"text": "héllo"}')
        status = {"type": "data-agent-state", "data": {"text": "Connecting to t"}}
        assert status | {"transient": True} in first
        assert len(server.offered()) == 8
        answer = (await server.history("c"))[-1]
        (echo,) = calls_of(answer)
        assert (echo["type"], text_of(answer), data_of(answer)) == ("dynamic-tool", "héllo", [])
        assert echo["output"]["content"] == [{"type": "text", "text": "héllo"}]

        second = await server.ask("c", "t__refuse")
        assert "data-agent-state" not in [chunk["type"] for chunk in second]
        assert re.fullmatch("Error: .*No such city.", text_of(second))

        answer = await say(server, "c", "t__picture")
        assert text_of(answer) == '{"text":"","files":[{"type":"file","mediaType":"image/png"}]}'
        assert calls_of(answer)[0]["output"]["content"][0] in answer["parts"]

        answer = await say(server, "c", r't__echo {"text": "\ud83d"}')
        assert "not valid Unicode" in text_of(answer)

        running = await server.send("c", "t__hang")
        progress = await running.until("tool-output-available")
        assert progress["output"] == {"progress": 1, "total": 4, "message": "Working"}
        assert progress["preliminary"]
        assert await server.stop("c")
        assert (await running.rest())[-1]["type"] == "abort"
        assert text_of(await server.ask("c", "t__was_cancelled")) == "yes"


async def test_only_the_users_list_makes_a_tool_safe():
    async with remote() as front:
        toolset = MCPServer("t", url=front.url, safe=["refuse"], exclude=["d*", "w*", "hang"])
        async with agent_with(toolset) as server:
            assert states_of(await say(server, "a", "t__refuse")) == ["output-error"]
            assert server.offered() == ["t__echo", "t__refuse", "t__picture", "t__grow"]
            # The server marks this one read-only.
            asked = await say(server, "b", 't__echo {"text": "stored"}')
            assert states_of(asked) == ["approval-requested"]
            answer = await decide(server, "b", asked, True)
            assert text_of(answer) == "stored"


async def test_new_tools_appear_under_names_that_are_valid_and_distinct():
    odd = ["a.b", "a_b", "a/b", "天气", "时间", "x" * 99 + "1", "x" * 99 + "2", "b__c", "c"]
    async with remote() as front:
        servers = [MCPServer(name, url=front.url, safe=["*"]) for name in ("t", "t__b", "1 t")]
        async with agent_with(*servers) as server:
            await server.ask("c", f"t__grow {json.dumps({'names': odd})}")
            await server.ask("c", "hi")
            names = server.offered()
            assert len(set(names)) == 3 * (8 + len(odd))
            assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII) for name in names)
            answer = await say(server, "c", "\n".join(names[8 : 8 + len(odd)]))
            replies = [call["output"]["content"][0]["text"] for call in calls_of(answer)]
            assert replies == [f"I am {name}" for name in odd]


async def test_a_child_gets_no_keys_and_is_started_again_when_it_dies(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")

    async def whoami():
        return json.loads(text_of(await server.ask("c", "t__whoami")))

    async with agent_with(MCPServer("t", **CHILD, env={"OWN": "1"}, safe=["*"])) as server:
        first = await whoami()
        assert first["env"]["OWN"] == "1"
        assert "sk-secret" not in first["env"].values()
        with capture_logs() as logs:
            answer = await say(server, "c", "t__die")
            second = await whoami()
        assert "lost before it answered" in calls_of(answer)[0]["errorText"]
        assert answer["metadata"]["outcome"] == "completed"
        assert "MCP server was lost" in [entry["event"] for entry in logs]
        psutil.Process(second["pid"]).kill()
        third = await whoami()
        assert len({first["pid"], second["pid"], third["pid"]}) == 3
    assert not psutil.pid_exists(third["pid"])


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"command": "no-such-program"}, "no program no-such-program on the PATH"),
        ({"command": "npx", "env": {"PATH": "/nowhere"}}, "no program npx on the PATH /nowhere"),
        ({"command": sys.executable, "cwd": "no-such-folder"}, "no-such-folder, does not exist"),
        ({"command": sys.executable, "args": ["-c", "pass"]}, "exited"),
        ({"url": "/mcp?key=secret"}, "ConnectError"),
        ({"url": "/sse?key=secret"}, "ConnectError"),
    ],
)
async def test_a_server_that_cannot_start_is_left_out(where, cause, port):
    if "url" in where:
        where = {"url": f"http://127.0.0.1:{port}{where['url']}"}
    with capture_logs() as logs:
        async with agent_with(MCPServer("t", **where)) as server:
            answer = await say(server, "c", "hi")
            again = await server.ask("c", "hi")
    assert text_of(answer) == "Hello."
    assert [(kind, data["server"]) for kind, data in data_of(answer)] == [
        ("data-mcp-unavailable", "t")
    ]
    assert "data-agent-state" not in [chunk["type"] for chunk in again]
    (entry,) = [entry for entry in logs if entry["event"] == "MCP server is not available"]
    assert cause in entry["cause"]
    assert "secret" not in entry["cause"]


async def test_only_the_first_turn_waits_for_a_silent_server():
    silent = ["-c", "import sys; sys.stdin.read()"]
    toolset = MCPServer("t", command=sys.executable, args=silent, connect_wait=0.3)
    async with agent_with(toolset) as server:
        turns = [[chunk["type"] for chunk in await server.ask("c", "hi")] for _ in range(2)]
    assert ["data-agent-state" in turn for turn in turns] == [True, False]
    assert all("data-mcp-unavailable" in turn and turn[-1] == "finish" for turn in turns)


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_server_that_refused_is_connected_once_it_accepts(kind):
    async with remote(kind) as front:
        front.status = 401
        toolset = MCPServer("t", url=front.url + "?key=secret", headers={"X-Key": "secret\n"})
        async with agent_with(toolset) as server:
            with capture_logs() as logs:
                assert data_of(await say(server, "c", "hi"))
            assert "HTTP 401; check the credentials" in str(logs)
            assert "secret" not in str(logs)
            front.status = None
            while data_of(await say(server, "c", "hi")):
                await anyio.sleep(0.1)
            assert len(server.offered()) == 8
            assert front.headers[b"x-key"] == b"secret"


async def test_a_call_in_a_session_that_the_server_forgot_is_made_in_a_new_one():
    async with remote("legacy") as front:

        async def forget():
            front.forget = front.headers[b"mcp-session-id"]

        model = ScriptedModel([[forget, Call("t__echo", {"text": "again"})], "Done."])
        async with live(Agent(model, tools=[MCPServer("t", url=front.url, safe=["*"])])) as server:
            assert states_of(await say(server, "c", "hi")) == ["output-available"]
        assert front.headers[b"mcp-session-id"] != front.forget


async def test_the_command_line_makes_an_agent_of_a_config(tmp_path, oracle):
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"t": CHILD}}))
    wants = calls(call("t__whoami", "{}", id="c1", index=0))
    async with mock_openai(wants, says("Found", " you.")) as model:
        env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-secret"}
        async with serve("--model", "openai:m", "--mcp-config", config, env=env) as server:
            chat = await oracle.chat("c", server, auto=True)
            state = await click(chat, await chat.send("Who are you?"), True)
            assert_done(state, await server.history("c"), "Found you.")
            server.process.terminate()
            await server.process.wait()
    echo = model.bodies[0]["tools"][0]["function"]
    assert (echo["name"], echo["description"]) == ("t__echo", "Say it back.")
    child = json.loads(model.bodies[1]["messages"][-1]["content"])
    assert not {"OPENAI_API_KEY", "OPENAI_BASE_URL"} & child["env"].keys()
    assert not psutil.pid_exists(child["pid"])


async def test_the_package_is_imported_late_but_missed_early():
    program = """
import sys
from manywire.adapters.mcp import MCPServer
import manywire.adapters.frameworks
MCPServer("t", command="x")
print(sorted({"mcp", "pydantic", "httpx2", "langgraph", "pydantic_ai"} & set(sys.modules)))
sys.modules["mcp"] = None
MCPServer("t", command="x")
"""
    async with command(sys.executable, "-c", program) as process:
        assert await process.stdout.read() == b"[]\n"
        await process.wait()
        assert 'pip install "manywire[mcp]"' in process.log()
