"""Every route and frame in the server's tables, tried by those who have no right to a chat.

Each request is then repeated by the owner, which shows that only its sender was at fault. A new
route or frame is tried without being named here, and fails until `fields_for` suits it.
"""

import json
import re

import pytest

from manywire.composition import Runtime
from manywire.composition.dialects import HTTP_DIALECTS, load_dialects
from manywire.core import Limits, UsageError, User
from manywire.transports.frames.request import REQUEST_TYPES
from manywire.transports.sse.routes import routes
from support.puppets import begun, joined
from support.servers import live, serve_asgi, token_is_user
from support.tables import by_route
from support.wire import http_client, user

pytestmark = pytest.mark.anyio

ANN = User("ann")
SECRET = "zanzibar"
CASES = [
    *(
        (route.method, route.path, dialect.prefix)
        for dialect in load_dialects(["ai-sdk", "ag-ui", "copilotkit"]).values()
        for route in dialect.routes
    ),
    *REQUEST_TYPES,
]
SUGGEST = ("POST", "/agent/{agent}/suggest", "/copilotkit")
WITHOUT_A_CHAT = {
    SUGGEST: 200,
    ("GET", "", "/api/chat"): 200,
    ("GET", "/agents/names", "/api/chat"): 200,
    ("GET", "/info", "/copilotkit"): 200,
    "agents": 200,
    "list": 200,
    "ping": 200,
    "download": 404,
}
"""Anyone who is known may make these, and must learn nothing of the chats of others."""
GUESSED_LINK = f"/api/chat/files/{'0' * 32}"
FOREIGN_PAGE = {"Origin": "http://localhost:5173"}


def fields_for(chat, link=GUESSED_LINK):
    """Return fields that every request accepts. Each ignores those that it does not know."""
    return {
        "id": chat,
        "messageId": f"{chat}-question",
        "threadId": chat,
        "runId": "run",
        "agent": "default",
        "messages": [user("mine now") | {"content": "mine now"}],
        "message": user("mine now"),
        "title": "Mine now",
        "version": 0,
        "rating": "down",
        "data": "bWluZQ==",
        "url": link,
        "q": SECRET,
        "metadata": {"plan": SECRET},
    }


async def furnish(ann, chat):
    """Make a chat that has the secret in its versions, title, metadata, feedback and file.

    Return the file's link, which is the right to read it.
    """
    chats, question = ann.runtime.chats, f"{chat}-question"
    await ann.ask(chat, user(f"first {SECRET}", question))
    await ann.ask(chat, user(f"second {SECRET}", question), messageId=question)
    await chats.rename(chat, SECRET, ANN)
    await chats.set_metadata(chat, {"plan": SECRET})
    await chats.rate(chat, question, ANN, "up", SECRET)
    part = await ann.json("POST", f"/{chat}/files?filename={SECRET}", data=SECRET)
    await ann.json("POST", f"/{chat}/messages", json={"message": user("") | {"parts": [part]}})
    return part["url"]


async def attempt(client, case, fields, headers=None):
    """Return the status, and all that the server said. An accepted stream is left unread."""
    if isinstance(case, str):
        async with client.socket() as frames:
            request = await frames.request(case, **fields)
            first = await request.frame()
            # Anything that followed a refusal would come before the answer to this.
            await (await frames.request("ping")).frame()
            return first.get("status", 200), json.dumps([first, *frames.unread(request.id)])
    method, path, prefix = case
    async with await by_route(client, method, path, fields, headers, prefix) as response:
        is_stream = response.content_type == "text/event-stream"
        return response.status, f"{response.headers} {'' if is_stream else await response.read()}"


async def state_of(ann, chat):
    chats = ann.runtime.chats
    return [
        await ann.history(chat),
        await chats.describe(chat, ANN),
        await chats.versions(chat, f"{chat}-question", ANN),
        [given async for given in chats.feedback()],
        [found async for found in chats.export_user("eve")],
        await chats.list_chats(User("eve")),
    ]


async def assert_all_refused(ann, case, fields):
    tries = [(ann.as_user("eve"), None, WITHOUT_A_CHAT.get(case, 403))]
    tries.append((ann.as_user(None), None, 401))
    if not isinstance(case, str):
        tries.append((ann, FOREIGN_PAGE, 403))
    for client, headers, expected in tries:
        status, said = await attempt(client, case, fields, headers)
        assert status == expected and SECRET not in said, (case, status, said)


async def test_a_stranger_learns_and_changes_nothing_in_an_idle_chat(puppet):
    async with live(puppet) as ann:
        for number, case in enumerate(CASES):
            link = await furnish(ann, chat := f"chat-{number}")
            before, runs = await state_of(ann, chat), len(puppet.prompts)
            await assert_all_refused(ann, case, fields_for(chat))
            assert await state_of(ann, chat) == before, case
            assert puppet.prompts[runs:] == ([["mine now"]] if case == SUGGEST else []), case
            status, said = await attempt(ann, case, fields_for(chat, link))
            assert status < 300, (case, said)


async def test_a_stranger_neither_sees_nor_disturbs_a_live_run_or_its_room(puppet):
    async with live(puppet) as ann, ann.socket() as frames:
        await furnish(ann, "c")
        stream = await begun(await ann.send("c", f"hold {SECRET}"))
        room, before = await joined(frames, "c"), await state_of(ann, "c")
        for case in CASES:
            await assert_all_refused(ann, case, fields_for("c"))
        assert await state_of(ann, "c") == before

        puppet.release(f"hold {SECRET}")
        assert (await stream.rest())[-1]["type"] == "finish" and not puppet.cancelled
        await room.until("finish")
        assert [frame["type"] for frame in room.frames if frame["type"] != "chunk"] == [
            "history",
            "presence",
        ]


async def test_outside_the_table_there_are_only_links_and_probes(puppet):
    paths = {route.path for route in routes(None, [])}
    assert paths == {"/api/chat/files/{file_id}", "/healthz", "/readyz"}
    async with live(puppet) as ann:
        link = await furnish(ann, "c")
        for path, status in (GUESSED_LINK, 404), (link, 200), ("/healthz", 200), ("/readyz", 200):
            async with ann.session.get(ann.url + path) as response:
                assert (response.status, SECRET in await response.text()) == (status, path == link)


EVERY_ROUTE = [
    (route.method, dialect.prefix + re.sub(r"\{\w+\}", "default", route.path))
    for dialect in load_dialects(HTTP_DIALECTS).values()
    for route in dialect.routes
]


@pytest.mark.parametrize(("method", "path"), EVERY_ROUTE)
async def test_every_dialects_routes_are_behind_the_gate_and_the_quotas(puppet, method, path):
    page, ann = "http://localhost:3000", {"Authorization": "Bearer ann"}
    runtime = Runtime(puppet, store="memory", limits=Limits(user_request_rate=1))
    app = runtime.asgi(auth=token_is_user, origins=[page], hosts=[], dialects=HTTP_DIALECTS)
    async with serve_asgi(app) as url, http_client(url, None) as client:

        async def send(headers, method=method):
            async with client.session.request(method, url + path, headers=headers) as response:
                return response

        assert (await send({})).status == 401
        assert (await send(ann | FOREIGN_PAGE)).status == 403
        assert (await send(ann | {"Host": "other.example"})).status == 403
        preflight = await send({"Origin": page, "Access-Control-Request-Method": method}, "OPTIONS")
        assert preflight.headers["Access-Control-Allow-Origin"] == page
        first, second = await send(ann | {"Origin": page}), await send(ann)
        assert first.headers["Access-Control-Allow-Origin"] == page
        assert first.status not in (401, 429) and second.status == 429


@pytest.mark.parametrize(
    ("options", "statuses"), [({}, [200, 404]), ({"dialects": ["chat_completions"]}, [404, 200])]
)
async def test_an_app_has_only_the_dialects_that_it_lists(puppet, options, statuses):
    app = Runtime(puppet, store="memory").asgi(auth=token_is_user, **options)
    async with serve_asgi(app) as url, http_client(url, "ann") as ann:
        for path, status in zip(["/api/chat", "/v1/models"], statuses, strict=True):
            async with ann.session.get(url + path, headers=ann.headers) as response:
                assert response.status == status


def test_an_unknown_dialect_is_refused_with_the_list(puppet):
    with pytest.raises(UsageError, match=r"'openai'.*ai-sdk.*chat-completions"):
        Runtime(puppet).asgi(auth=token_is_user, dialects=["openai"])
