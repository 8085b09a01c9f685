"""A join over server-sent events."""

import pytest

from manywire.core import Data, Limits
from support.puppets import anyone, begun, joined, joined_by_events, refusal, shown_history
from support.servers import live, served
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def comparable(request):
    return [f | {"requestId": ""} for f in request.frames if f["type"] != "presence"]


async def test_each_event_is_the_frame_that_a_socket_gets(puppet):
    async with served(puppet, authorize=anyone) as ann, ann.socket() as frames:
        for text in ("one", "two"):
            await ann.ask("c", text)
        bob = ann.as_user("bob")
        joins = [await joined(frames, "c", limit=2), await joined_by_events(bob, "c", limit=2)]
        await begun(await ann.send("c", "hold"))
        for join in joins:
            await join.until("text-delta")
        await bob.json("POST", "/c/messages", json={"message": user("x" * 100_000)})
        for join in joins:
            await join.frame("history")
        ann.runtime.broadcast("c", Data("tick", 1))
        puppet.release("hold")
        for join in joins:
            await join.until("finish")
            await join.frame("history")

    assert comparable(joins[1]) == comparable(joins[0])
    assert joins[1].frames[0]["hasEarlier"] is True
    shown = [text_of(message)[:8] for message in shown_history(joins[1])]
    assert shown == ["two", "re: two", "hold", "re: hold", "xxxxxxxx"]


async def test_a_reader_is_present_until_its_connection_closes(puppet):
    async with live(puppet, authorize=anyone) as ann, ann.socket() as frames:
        room = await joined(frames, "c")
        bob = await joined_by_events(ann.as_user("bob"), "c", name="Bo")
        (member,) = (await room.frame("presence"))["joined"]
        assert member["name"] == "Bo"
        bob.events.drop()
        assert (await room.frame("presence"))["left"] == [member["connection"]]


async def test_a_quiet_stream_has_heartbeats_and_counts_as_a_connection(puppet):
    async with live(puppet, limits=Limits(heartbeat=0.02, user_connections=1)) as ann:
        response = (await joined_by_events(ann, "c")).events.response
        assert response.headers["X-Accel-Buffering"] == "no"
        await response.content.readuntil(b": keep-alive\n\n")
        status, text = await refusal(await ann.call("GET", "/c/events"))
        assert status == 429 and "user_connections" in text


async def test_a_bad_query_names_its_field(puppet):
    async with live(puppet) as ann:
        status, text = await refusal(await ann.call("GET", "/c/events?limit=0"))
        assert status == 400 and text.startswith("limit:")


@pytest.mark.parametrize(("cause", "status"), [("delete", 410), ("shutdown", 503)])
async def test_the_stream_ends_with_an_error_frame_that_says_why(puppet, cause, status):
    async with served(puppet) as ann:
        await ann.ask("c", "hi")
        join = await joined_by_events(ann, "c")
        if cause == "delete":
            await ann.call("DELETE", "/c")
        else:
            ann.server.should_exit = True
        assert (await join.frame("error"))["status"] == status
        assert await join.events.next() is None
