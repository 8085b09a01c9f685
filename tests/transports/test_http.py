"""The routes: their headers, who may call them from where, and mounting."""

from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI

from manywire.composition import Runtime
from manywire.core import UsageError, User
from support.chatting import as_sent
from support.puppets import begun, refusal, texts
from support.servers import live, serve_asgi, token_is_user
from support.wire import http_client, text_of, user

pytestmark = pytest.mark.anyio
DEV_SERVER = "http://localhost:5173"


@asynccontextmanager
async def served(app, prefix="", **config):
    async with serve_asgi(app, **config) as url, http_client(url + prefix, "ann") as client:
        yield client


async def test_a_stream_has_the_sdks_headers_and_last_event(puppet):
    async with live(puppet) as ann:
        response = (await ann.send("c", "hi")).response
        assert (await response.read()).endswith(b"\n\ndata: [DONE]\n\n")
    assert response.headers["Content-Type"] == "text/event-stream"
    assert response.headers["X-Vercel-AI-UI-Message-Stream"] == "v1"
    assert response.headers["X-Accel-Buffering"] == "no"
    assert "no-transform" in response.headers["Cache-Control"]


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"id": ""}, "id:"),
        ({"id": "a\x1b[2J"}, "id:"),
        ({"id": "\ud800"}, "id:"),
        ({"messages": []}, "messages:"),
        ({"trigger": "again"}, "trigger:"),
        ({"messages": [{"id": "1", "role": "user", "content": "hi"}]}, "messages[0].parts:"),
        ({"messages": [user(" \n")]}, "messages[0].parts: the message is empty"),
        ({"messages": [user(5)]}, "messages[0].parts[0].text: expected a string"),
        ({"messages": [user("a", "1"), user("b", "1")]}, "messages[1].id:"),
        ({"messages": [user("a") | {"parts": [{"type": "step-start"}]}]}, "messages[0].parts[0]"),
    ],
)
async def test_a_bad_request_names_its_field(puppet, fields, start):
    async with live(puppet) as ann:
        body = {"id": "c", "messages": [user("hi")]} | fields
        status, text = await refusal(await ann.call("POST", json=body))
        assert status == 400 and text.startswith(start)
        assert await ann.history("c") == []


async def test_probes_need_no_token_and_readiness_ends_with_shutdown(puppet):
    async with live(puppet) as ann:

        async def statuses():
            return [(await ann.session.get(f"{ann.url}/{p}")).status for p in ("healthz", "readyz")]

        assert await statuses() == [200, 200]
        await ann.runtime.chats.shut_down()
        assert await statuses() == [200, 503]
        assert (await refusal(await ann.send("c", "hi")))[0] == 503


async def test_a_foreign_origin_is_refused_before_any_run_or_replay(puppet):
    async with live(puppet) as ann:
        await begun(await ann.send("c", "hold"))
        body = {"id": "c", "messages": [user("hi")]}
        for origin in (DEV_SERVER, "null", ann.url + ".other.example"):
            for route in (
                ("POST", ""),
                ("GET", "/c/stream"),
                ("POST", "/c/stop"),
                ("DELETE", "/c"),
            ):
                response = await ann.call(*route, {"Origin": origin}, json=body)
                assert "Access-Control-Allow-Origin" not in response.headers
                assert (await refusal(response))[0] == 403
        behind_a_proxy = {"Origin": "https://app.example", "Sec-Fetch-Site": "same-origin"}
        for headers in ({"Origin": ann.url}, behind_a_proxy):
            assert (await ann.call("GET", "", headers)).status == 200
        assert (puppet.prompts, puppet.cancelled) == ([["hold"]], [])


@pytest.mark.parametrize("listed", [[DEV_SERVER], " HTTP://LocalHost:5173/ "])
async def test_a_listed_origin_gets_cors_headers_also_on_refusals(puppet, listed):
    page = {"Origin": DEV_SERVER}
    asking = {
        "Access-Control-Request-Method": "DELETE",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    async with live(puppet, origins=listed) as ann:
        nobody = ann.as_user(None)
        responses = [
            await nobody.call("OPTIONS", "/c", page | asking),
            await ann.call("POST", "", page, json={"id": "c", "messages": [user("hi")]}),
            await nobody.call("GET", "", page),
        ]
        assert [response.status for response in responses] == [200, 200, 401]
        assert {r.headers["Access-Control-Allow-Origin"] for r in responses} == {DEV_SERVER}
        other = await nobody.call("OPTIONS", "/c", asking | {"Origin": "http://localhost:1"})
        assert "Access-Control-Allow-Origin" not in other.headers


@pytest.mark.parametrize("origin", ["*", "localhost:5173", "https://*.example.com"])
def test_an_origin_that_could_never_match_is_refused_at_once(puppet, origin):
    with pytest.raises(UsageError, match="a scheme and a host"):
        Runtime(puppet).asgi(auth=token_is_user, origins=[origin])


@pytest.mark.parametrize("hosts", [["chat.example"], "https://Chat.Example/"])
async def test_only_listed_host_names_are_served(puppet, hosts):
    app = Runtime(puppet, store="memory").asgi(auth=token_is_user, hosts=hosts, page=True)
    allowed = ["chat.example:8443", "localhost:80", "[::1]:80", "127.0.0.1"]
    async with served(app) as ann:
        for host in (*allowed, "rebound.example", "chat.example.other.example", "c"):
            for url in (ann.api, ann.url):
                async with ann.session.get(url, headers=ann.headers | {"Host": host}) as response:
                    assert response.status == (200 if host in allowed else 403)


async def test_mounted_in_fastapi_under_a_prefix(puppet, oracle):
    runtime = Runtime(puppet, store="memory")
    app = FastAPI(lifespan=runtime.lifespan)
    app.mount("/v1/agent", runtime.asgi(auth=token_is_user, page=True))
    async with served(app, "/v1/agent") as ann:
        for over in ("http", "ws"):
            state = await (await oracle.chat(over, ann, over=over)).send("hi")
            assert state["messages"] == as_sent(await ann.history(over))
            assert await texts(ann, over) == ["hi", "re: hi"]
        async with ann.session.get(f"{ann.url}/") as page:
            assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


async def test_auth_sees_what_the_hosts_middleware_put_in_the_scope(puppet):
    runtime = Runtime(puppet, store="memory")
    app = FastAPI(lifespan=runtime.lifespan)
    app.mount("/agent", runtime.asgi(auth=lambda seen: User(seen.scope["state"]["name"])))

    @app.middleware("http")
    async def sign_in(request, call_next):
        request.state.name = "ann"
        return await call_next(request)

    async with served(app, "/agent") as ann:
        stream = await begun(await ann.as_user(None).send("c", "hold"))
        puppet.release("hold")
        assert text_of(await stream.rest()) == "re: hold"


async def test_a_runtime_that_was_not_entered_says_so(puppet, caplog):
    runtime, app = Runtime(puppet), FastAPI()
    app.mount("/agent", runtime.asgi(auth=token_is_user))
    async with served(app, "/agent") as ann:
        status, text = await refusal(await ann.send("c", "hi"))
    assert status == 500 and "lifespan=runtime.lifespan" in text and text in caplog.text
    with pytest.raises(UsageError, match="not been entered"):
        runtime.serve_websockets("127.0.0.1", 0, auth=token_is_user)


async def test_misuse_of_a_runtime_is_named(puppet):
    with pytest.raises(TypeError, match="auth"):
        Runtime(puppet).asgi()
    with pytest.raises(UsageError, match="no option 'on_finnish'"):
        Runtime(puppet, on_finnish=print)
    with pytest.raises(UsageError, match="on_busy"):
        Runtime(puppet, on_busy="wait")
    async with Runtime(puppet, store="memory") as runtime:
        with pytest.raises(UsageError, match="already entered"):
            await runtime.__aenter__()
