"""The two hooks hold on every route and frame."""

import anyio
import pytest
from structlog.testing import capture_logs

from manywire.core import ChatInfo, Data, Limits, User
from support.puppets import begun, joined, refusal, result, texts
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio

ROUTES = {
    "send": ("POST", ""),
    "resume": ("GET", "/c/stream"),
    "stop": ("POST", "/c/stop"),
    "history": ("GET", "/c/messages"),
    "delete": ("DELETE", "/c"),
    "list": ("GET", ""),
}
ACTIONS = {
    "send": "write",
    "resume": "read",
    "join": "read",
    "history": "read",
    "stop": "stop",
    "delete": "delete",
}


async def refusals(client, kind):
    """Ask for the same thing as a frame and, if it has one, on its route."""
    fields = {"id": "c", "messages": [user("intrusion")]}
    async with client.socket() as frames:
        found = {await refusal(await frames.request(kind, **fields))}
    if kind in ROUTES:
        found.add(await refusal(await client.call(*ROUTES[kind], json=fields)))
    return found


async def test_nothing_is_served_without_credentials(ann, puppet):
    await begun(await ann.send("c", "hold"))
    for kind in (*ROUTES, "join", "ping"):
        expected = (401, "The credentials are missing or wrong.")
        assert await refusals(ann.as_user(None), kind) == {expected}
    assert (puppet.prompts, puppet.cancelled) == ([["hold"]], [])


@pytest.mark.parametrize("text", ["hi", "hold"], ids=["idle", "busy"])
async def test_a_chat_is_its_creators_alone(ann, puppet, text):
    stream = await ann.send("c", text)
    await stream.until("finish" if text == "hi" else "text-delta")
    for kind, action in ACTIONS.items():
        expected = (403, f"You may not {action} this chat.")
        assert await refusals(ann.as_user("bob"), kind) == {expected}
    assert (puppet.prompts, puppet.cancelled) == ([[text]], [])
    assert (await texts(ann, "c"))[0] == text


async def test_authorize_is_told_the_user_the_action_and_the_owner(puppet):
    asked = []

    async def authorize(user, action, chat):
        asked.append((user.id, action, chat))
        return user.id == "ann"

    async with live(puppet, authorize=authorize) as ann:
        await ann.ask("c", "hi")
        assert asked == [("ann", "write", ChatInfo("c", None))]
        for kind, action in ACTIONS.items():
            asked.clear()
            await refusals(ann.as_user("bob"), kind)
            assert set(asked) == {("bob", action, ChatInfo("c", "ann"))}


async def test_a_list_leaves_out_what_may_not_be_read(puppet):
    async with live(puppet, authorize=lambda _, act, chat: (act, chat.id) != ("read", "b")) as ann:
        for chat in "ab":
            await ann.ask(chat, "hi")
        assert [chat["id"] for chat in (await ann.json("GET"))["chats"]] == ["a"]


async def test_whoever_may_not_stop_cannot_do_it_another_way(puppet):
    options = {"authorize": lambda _, action, __: action != "stop", "on_busy": "queue"}
    async with live(puppet, **options) as ann, ann.socket() as frames:
        sent = await begun(await frames.send("c", "hold"))
        queued = await ann.send("c", "two")
        await frames.request("abort", requestId=sent.id)
        assert (await refusal(await frames.request("stop", id="c")))[0] == 403
        puppet.release("hold")
        await queued.rest()
        assert await texts(ann, "c") == ["hold", "re: hold", "two", "re: two"]


async def test_joining_an_unused_id_gives_no_view_of_the_chat_that_takes_it(ann):
    async with ann.as_user("eve").socket() as frames:
        room = await joined(frames, "c")
        await ann.ask("c", "a-secret")
        ann.runtime.broadcast("c", Data("note", "a-secret"))
        assert (await refusal(room))[0] == 403
        assert "a-secret" not in str(room.frames)


async def test_a_member_who_lost_access_misses_the_next_run(puppet):
    allowed = {"ann", "bob"}
    async with (
        live(puppet, authorize=lambda user, *_: user.id in allowed) as ann,
        ann.as_user("bob").socket() as frames,
    ):
        await ann.ask("c", "hi")
        room = await joined(frames, "c")
        allowed.remove("bob")
        await ann.ask("c", "a-secret")
        assert (await refusal(room))[0] == 403
        assert "a-secret" not in str(room.frames)


async def test_each_frame_is_its_own_senders(ann):
    async with ann.socket() as frames:
        await (await frames.send("c", "hi")).rest()
        as_bob = {"Authorization": "Bearer bob"}
        assert (await refusal(await frames.request("history", id="c", headers=as_bob)))[0] == 403
        assert (await refusal(await frames.request("history", id="c", headers={})))[0] == 401


async def test_a_frame_cannot_pass_for_a_header_that_a_proxy_sets(puppet):
    seen = []

    def auth(credentials):
        seen.append(credentials.frame_headers)
        return (name := credentials.headers.get("x-user")) and User(name)

    forged = {"X-User": "ann"}
    async with live(puppet, auth=auth) as client:
        await (await client.call("POST", headers=forged, json=body())).read()
        for handshake, status in (({}, 401), ({"X-User": "bob"}, 403)):
            async with client.socket(additional_headers=handshake) as frames:
                request = await frames.request("history", id="c", headers=forged)
                assert (await refusal(request))[0] == status
    assert seen[-1] == {"x-user": "ann"}


def body():
    return {"id": "c", "messages": [user("hi")]}


async def test_a_cookie_on_the_handshake_serves_every_frame(puppet):
    async def auth(credentials):
        return (name := credentials.cookies.get("session")) and User(name)

    async with (
        live(puppet, auth=auth) as client,
        client.socket(additional_headers={"Cookie": "theme=dark; session=ann"}) as frames,
    ):
        assert text_of(await (await frames.send("c", "hi")).rest()) == "re: hi"
        assert len(await result(frames, "history", id="c")) == 2


@pytest.mark.parametrize(
    ("auth", "logged"),
    [
        (lambda credentials: {}[credentials.token], "auth raised KeyError"),
        (lambda credentials: credentials.token, "User or None, not str"),
        (lambda _: anyio.sleep_forever(), "auth raised TimeoutError"),
    ],
)
async def test_a_broken_hook_lets_nobody_in_and_logs_no_token(puppet, auth, logged):
    with capture_logs() as logs:
        async with live(puppet, auth=auth, limits=Limits(hook_timeout=0.05)) as client:
            status, text = await refusal(await client.as_user("a-secret").send("c", "hi"))
    (entry,) = logs
    assert status == 500 and entry["reference"] in text
    assert logged in entry["exception"] and "a-secret" not in str(entry)
