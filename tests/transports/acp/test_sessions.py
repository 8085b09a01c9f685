"""Sessions as chats, the client's MCP servers, and bad requests."""

import sys

import anyio
import psutil
import pytest

from manywire.adapters.mcp import MCPServer
from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Limits, TextDelta, TextStart, TooMany, tool
from manywire.core.engine.turn import LOCAL_USER
from support import mcp_server
from support.acp import Failure, editor_of, last_message, text_of
from support.files import until
from support.servers import serve_asgi

pytestmark = pytest.mark.anyio


def saying(text):
    return Agent(ScriptedModel(lambda _: text))


async def fails(editor, method, **params):
    with pytest.raises(Failure) as failure:
        await editor.call(method, **params)
    return failure.value


async def test_sessions_are_listed_by_folder_in_pages_with_other_front_ends_chats():
    async with editor_of(saying("Hi.")) as editor:
        await editor.chats.create("web", owner=LOCAL_USER)
        await editor.chats.create("another user's", owner="ann")
        made = [await editor.new(f"/{'ab'[number % 2]}/") for number in range(104)]
        for session in made:
            await editor.call("session/set_title", sessionId=session, title="Plan")
        first = await editor.call("session/list", cwd="/a")
        rest = await editor.call("session/list", cwd="/a", cursor=first["nextCursor"])
        assert len((await editor.call("session/list"))["sessions"]) == 50
    listed = first["sessions"] + rest["sessions"]
    assert sorted(item["sessionId"] for item in listed) == sorted([*made[::2], "web"])
    assert {item["cwd"] for item in listed} == {"/a"} and "nextCursor" not in rest


async def test_a_session_is_titled_closed_resumed_and_deleted():
    async with editor_of(saying("Hi.")) as editor:
        await editor.prompt(session := await editor.new(), "Plan a trip")
        assert editor.updates[-1] == {
            "sessionUpdate": "session_info_update",
            "title": "Plan a trip",
        }
        named = await editor.call("session/set_title", sessionId=session, title=" Oslo ")
        assert (
            named["title"] == (await editor.call("session/list"))["sessions"][0]["title"] == "Oslo"
        )
        await editor.call("session/close", sessionId=session)
        assert (await fails(editor, "session/prompt", sessionId=session, prompt=[])).code == -32002
        editor.updates.clear()
        await editor.call("session/resume", sessionId=session, cwd="/")
        assert not editor.updates
        await editor.prompt(session, "Again")
        await editor.load(session)
        assert text_of(editor.updates, "user_message_chunk") == "Plan a tripAgain"
        assert editor.text == "Hi.Hi."
        await editor.call("session/delete", sessionId=session)
        assert await editor.call("session/list") == {"sessions": []}
        for unknown in (session, "never", "\0"):
            gone = await fails(editor, "session/load", sessionId=unknown, cwd="/", mcpServers=[])
            assert gone.code == -32002


async def test_a_session_has_no_chat_until_its_first_prompt():
    async with editor_of(saying("Hi.")) as editor:
        session, deleted = await editor.new("/a"), await editor.new("/b")
        listed = await editor.call("session/list", cwd="/a")
        assert listed == {"sessions": [{"sessionId": session, "cwd": "/a"}]}
        await editor.call("session/delete", sessionId=deleted)
        assert (await fails(editor, "session/resume", sessionId=deleted, cwd="/")).code == -32002
        await editor.call("session/load", sessionId=session, cwd="/a/", mcpServers=[])
        assert not (await editor.chats.list_chats(LOCAL_USER))["chats"]
        for prompt in [editor.start_prompt(session, text) for text in ("One", "Two")]:
            await editor.result(prompt)
        (chat,) = (await editor.chats.list_chats(LOCAL_USER))["chats"]
        assert (chat["id"], chat["title"], chat["metadata"]) == (session, "One", {"cwd": "/a"})
        assert len((await editor.call("session/list"))["sessions"]) == 1


async def test_a_generated_title_holds_no_prompt_up_and_needs_no_second_one():
    proceed = anyio.Event()
    titles = ScriptedModel([[proceed.wait, "Oslo in May"]])
    async with editor_of(saying("Hi."), title_model=titles) as editor:
        await editor.prompt(await editor.new(), "Plan a trip")
        proceed.set()
        await editor.until(lambda: editor.updates[-1].get("title") == "Oslo in May")


async def test_loading_follows_a_live_run_and_closing_leaves_it_to_its_sender():
    begun, more, end = anyio.Event(), anyio.Event(), anyio.Event()

    async def begin():
        begun.set()

    model = ScriptedModel([["One", begin, more.wait, " two", end.wait, " three"]])
    async with editor_of(Agent(model)) as editor:
        run = await editor.chats.start("web", "Count", user=LOCAL_USER)
        await begun.wait()
        await editor.load("web")
        assert editor.text == "One"
        more.set()
        await editor.until(lambda: editor.text == "One two")
        await editor.call("session/close", sessionId="web")
        end.set()
        assert (await run.result()).message.text == "One two three"


async def test_an_agent_is_chosen_until_the_chat_has_begun():
    async with editor_of({"sales": saying("Buy."), "default": saying("Hi.")}) as editor:
        made = await editor.call("session/new", cwd="/", mcpServers=[])
        session, option = made["sessionId"], {"configId": "agent", "value": "sales"}
        assert made["modes"]["currentModeId"] == "default"
        assert (
            await fails(editor, "session/set_mode", sessionId=session, modeId="x")
        ).code == -32602
        await editor.call("session/set_config_option", sessionId=session, **option)
        await editor.prompt(session, "Go")
        assert editor.text == "Buy."
        late = await fails(editor, "session/set_mode", sessionId=session, modeId="default")
        assert "belongs to sales" in str(late)
        assert (await editor.load(session))["configOptions"][0]["currentValue"] == "sales"


async def test_access_holds():
    async with editor_of(saying("Hi.")) as editor:
        await editor.chats.create("c", owner="ann")
        for method in ("load", "resume", "delete", "set_title", "close"):
            params = {"sessionId": "c", "cwd": "/", "mcpServers": [], "title": "Mine"}
            assert (await fails(editor, f"session/{method}", **params)).data["code"] == "forbidden"
    async with editor_of(saying("Hi."), authorize=lambda _, action, __: action == "read") as editor:
        assert (await fails(editor, "session/new", cwd="/", mcpServers=[])).data["status"] == 403


async def test_usage_is_recorded_and_the_app_may_refuse_a_prompt():
    async def once(send):
        if [call async for call in editor.chats.usage(user=send.user.id)]:
            raise TooMany("You are out of credit.")

    async with editor_of(saying("Hi."), before_send=once) as editor:
        await editor.prompt(session := await editor.new(), "Go")
        with pytest.raises(Failure, match="out of credit") as failure:
            await editor.prompt(session, "Again")
    assert failure.value.data == {"code": "too-many", "status": 429}


def calling(request):
    last = request.messages[-1]
    return "Done." if last.tool_calls else Call(*last.text.split(" ", 1))


async def test_a_stdio_server_is_its_sessions_alone_and_ends_with_it(tmp_path):
    @tool
    def kit__echo():
        """The agent's own."""
        return "own"

    env = [{"name": "KEY", "value": "hush-hush"}]
    kit = {"name": "kit", "command": sys.executable, "args": [mcp_server.__file__], "env": env}
    model = ScriptedModel(calling)
    async with editor_of(Agent(model, tools=[kit__echo]), store=tmp_path / "c.db") as editor:
        session = await editor.new(tmp_path, [kit])
        await editor.prompt(session, "kit__echo")
        assert editor.calls[0]["rawOutput"] == "own"
        assert not any(
            b"hush-hush" in file.read_bytes() for file in tmp_path.glob("c.db*") if file.is_file()
        )
        await editor.prompt(session, "kit__whoami", choices=["allow_once"])
        facts = editor.calls[0]["rawOutput"]["structuredContent"]
        child = psutil.Process(facts["pid"])
        assert (facts["env"]["KEY"], child.cwd()) == ("hush-hush", str(tmp_path))
        await editor.prompt(await editor.new(), "kit__echo")
        assert [offered.name for offered in model.requests[-1].tools] == ["kit__echo"]
        await editor.call("session/close", sessionId=session)
        await until(lambda: not child.is_running())


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_remote_server_gets_its_headers(kind):
    server, keys = mcp_server.make_server(), set()
    app = server.sse_app() if kind == "sse" else server.streamable_http_app()

    async def front(scope, receive, send):
        if scope["type"] == "http":
            keys.add(dict(scope["headers"]).get(b"x-key"))
        await app(scope, receive, send)

    async with serve_asgi(front) as origin, editor_of(Agent(ScriptedModel(calling))) as editor:
        url = origin + {"http": "/mcp", "sse": "/sse"}[kind]
        kit = {
            "type": kind,
            "name": "kit",
            "url": url,
            "headers": [{"name": "X-Key", "value": "k"}],
        }
        session = await editor.new(servers=[kit])
        await editor.prompt(session, 'kit__echo {"text": "ho"}', choices=["allow_once"])
    assert (editor.calls[0]["content"][0]["content"]["text"], keys) == ("ho", {b"k"})


async def test_the_editors_server_does_not_stand_in_for_the_apps_that_is_down(tmp_path):
    kit = {"name": "kit", "command": sys.executable, "args": [mcp_server.__file__], "env": []}
    model = ScriptedModel(["Hi."])
    own = MCPServer("kit", command=tmp_path / "missing")
    async with editor_of(Agent(model, tools=[own])) as editor:
        await editor.prompt(await editor.new(servers=[kit]), "Go")
    assert not model.requests[0].tools and "kit__echo was left out" in editor.text


async def test_a_server_that_cannot_start_is_told_of(tmp_path):
    kit = {"name": "kit", "command": str(tmp_path / "missing"), "args": [], "env": []}
    async with editor_of(saying("Hi.")) as editor:
        assert await editor.prompt(await editor.new(servers=[kit]), "Go") == "end_turn"
    assert "kit, which is not available" in editor.text and "Hi." in editor.text


async def test_a_bad_line_gets_an_error_and_disturbs_nothing():
    async with editor_of(saying("Hi."), limits=Limits(request_size=2000)) as editor:
        session = await editor.new()
        for line, code in [
            (b"{oops", -32700),
            (b"[]", -32600),
            (b'{"id": [1], "method": "initialize"}', -32600),
            (b'{"id": null, "error": 1}', -32600),
        ]:
            editor.write(line + b"\n")
            with pytest.raises(Failure) as failure:
                await editor.result(None)
            assert failure.value.code == code
        editor.cancel("unknown")
        editor.send(method="unknown")
        assert (await fails(editor, "session/fork")).code == -32601
        assert "cwd" in str(await fails(editor, "session/new", cwd="relative", mcpServers=[]))
        broken = {"type": "image", "mimeType": "image/png", "data": "*"}
        for block, cause in [(" ", "empty"), (broken, "base64"), ("x" * 3000, "request_size")]:
            with pytest.raises(Failure, match=cause) as failure:
                await editor.prompt(session, block)
            assert failure.value.code == -32602
        assert "prepareSendMessagesRequest" not in str(failure.value)
        assert await editor.prompt(session, "Go") == "end_turn"


async def test_open_requests_are_limited_and_a_cancel_still_gets_through():
    agent = Agent(ScriptedModel([["So", anyio.sleep_forever]]))
    async with editor_of(agent, limits=Limits(socket_requests=1)) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "Go")
        assert "socket_requests" in str(await fails(editor, "session/list"))
        editor.cancel(session)
        assert await editor.result(prompt) == {"stopReason": "cancelled"}


async def test_an_editor_that_stops_reading_can_still_cancel():
    flooded = anyio.Event()

    async def flood(ctx):
        ctx.write(TextStart("t"))
        for _ in range(100):
            ctx.write(TextDelta("t", "x" * 10_000))
            await anyio.lowlevel.checkpoint()
        flooded.set()
        await anyio.sleep_forever()

    stopped = anyio.Event()
    async with editor_of(flood, on_finish=lambda _: stopped.set()) as editor:
        session = await editor.new()
        editor.reading.pause_reading()
        prompt = editor.start_prompt(session, "Go")
        await flooded.wait()
        editor.cancel(session)
        await stopped.wait()
        editor.reading.resume_reading()
        assert await editor.result(prompt) == {"stopReason": "cancelled"}
        assert editor.text == (await last_message(editor, session)).text == "x" * 1_000_000
