"""Frames and rooms, on the ASGI app and on a plain `websockets` server."""

import json
from contextlib import AsyncExitStack

import anyio
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from manywire.core import Data, Limits, TextDelta, TextEnd, TextStart, User
from support.chatting import as_sent
from support.puppets import anyone, begun, joined, refusal, result, shown_history, site, texts
from support.wire import Request, text_of, user

pytestmark = pytest.mark.anyio


@pytest.fixture
async def place(server, puppet):
    async with site(server, puppet, authorize=anyone) as place:
        yield place


async def test_a_send_is_numbered_chunks_and_an_end(place):
    async with place.socket() as frames:
        for text in ("one", "two"):
            request = await frames.send("c", text)
            assert text_of(await request.rest()) == f"re: {text}"
            *chunks, end = request.frames
            assert [frame["sequence"] for frame in chunks] == list(range(len(chunks)))
            assert end == {"type": "end", "requestId": request.id}
        assert await result(frames, "history", id="c") == await place.http.history("c")


@pytest.mark.parametrize("over", ["http", "frames"])
async def test_early_and_late_members_end_with_the_same_chat(place, puppet, oracle, over):
    async with place.socket() as ann, place.socket("bob") as bob, place.socket("cat") as cat:
        await place.http.ask("c", "earlier")
        early = await joined(bob, "c")
        sent = await begun(await (place.http if over == "http" else ann).send("c", "hold"))
        late = await joined(cat, "c")
        puppet.release("hold")
        for viewer in (sent, early, late):
            await viewer.until("finish")
        *before, answer = await place.http.history("c")
        assert shown_history(early) == shown_history(late) == before
        states = await oracle.fold([viewer.seen for viewer in (sent, early, late)])
        assert [state["messages"][-1] for state in states] == [answer] * 3


async def test_a_member_stays_for_later_runs_and_follows_edits(place):
    async with place.socket("bob") as bob:
        room = await joined(bob, "c")
        for message, fields in (
            (user("one"), {}),
            (user("two", "u2"), {}),
            (user("edited", "u2"), {"messageId": "u2"}),
        ):
            await place.http.ask("c", message, **fields)
            await room.until("finish")
        assert [text_of(m) for m in shown_history(room)] == ["one", "re: one", "edited"]
        last = [frame for frame in room.frames if frame["type"] == "history"][-1]
        assert last["from"] == 2
        assert "end" not in {frame["type"] for frame in room.frames}


async def test_presence_names_each_connection_as_it_comes_and_goes(server, puppet):
    def auth(credentials):
        return User(credentials.token, "Ann A." if credentials.token == "ann" else None)

    async with site(server, puppet, auth=auth, authorize=anyone) as place, place.socket() as ann:
        room = await joined(ann, "c", name="ignored")
        (own,) = room.frames[-1]["joined"]
        assert own == {"connection": room.frames[-1]["self"], "user": "ann", "name": "Ann A."}
        for leaving in ("abort", "close"):
            async with place.socket("bob") as bob:
                visit = await joined(bob, "c", name="Bobby")
                (came,) = (await room.frame("presence"))["joined"]
                assert (came["user"], came["name"]) == ("bob", "Bobby")
                assert visit.frames[-1]["joined"] == [own, came]
                if leaving == "abort":
                    await bob.request("abort", requestId=visit.id)
                else:
                    await bob.socket.close()
                assert (await room.frame("presence"))["left"] == [came["connection"]]


async def test_a_broadcast_reaches_the_room_with_or_without_a_run(place):
    async with place.socket() as ann, place.socket("bob") as bob:
        rooms, elsewhere = [await joined(ann, "c"), await joined(bob, "c")], await joined(bob, "d")
        place.http.runtime.broadcast("c", Data("note", "idle"))
        await begun(await place.http.send("c", "hold"))
        place.http.runtime.broadcast("c", Data("note", "busy"))
        place.http.runtime.broadcast("d", Data("note", "elsewhere"))
        for room in rooms:
            for text in ("idle", "busy"):
                expected = {"type": "data-note", "data": text, "transient": True}
                assert await room.until("data-note") == expected
        assert (await elsewhere.next())["data"] == "elsewhere"
        await place.http.stop("c")
        assert "data-note" not in str(await place.http.history("c"))


async def test_a_crowd_gets_every_delta_in_order(server):
    async def handler(ctx):
        async def counting():
            yield TextStart("t")
            for number in range(2000):
                yield TextDelta("t", f"{number} ")
            yield TextEnd("t")

        ctx.merge(counting())

    async with site(server, handler) as place, AsyncExitStack() as stack:
        sockets = [await stack.enter_async_context(place.socket()) for _ in range(4)]
        rooms = [await joined(frames, "c") for frames in sockets for _ in range(10)]
        await place.http.ask("c", "go")
        for room in rooms:
            await room.until("finish")
            assert text_of(room.seen) == "".join(f"{number} " for number in range(2000))


async def test_aborting_a_send_that_nobody_else_watches_stops_it(place):
    async with place.socket() as ann:
        sent = await begun(await ann.send("c", "hold"))
        await ann.request("abort", requestId=sent.id)
        assert (await (await ann.request("resume", id="c")).rest())[-1]["type"] == "abort"
        assert await texts(place.http, "c") == ["hold", "re: "]


async def test_an_abort_right_behind_its_send_keeps_the_message(place):
    async with place.socket() as ann:
        await ann.request("abort", requestId=(await ann.send("c", "hold")).id)
        assert (await (await ann.request("resume", id="c")).rest())[-1]["type"] == "abort"
        assert (await texts(place.http, "c"))[0] == "hold"


@pytest.mark.parametrize("case", ["member", "reader", "detach", "aborted resume", "aborted join"])
async def test_other_ways_of_leaving_stop_nothing(place, puppet, case):
    async with place.socket() as ann, place.socket("bob") as bob:
        request = await begun(await ann.send("c", "hold"))
        if case == "member":
            await joined(bob, "c")
        elif case == "reader":
            reader = await begun(await place.http.resume("c"))
        elif case.startswith("aborted"):
            await ann.request("detach", requestId=request.id)
            request = await begun(await ann.request(case.split()[1], id="c"))
        await ann.request("detach" if case == "detach" else "abort", requestId=request.id)
        await result(ann, "history", id="c")
        puppet.release("hold")
        if case != "reader":
            reader = await place.http.resume("c")
        assert text_of(await reader.rest()) == "re: hold"
        # The id is free again, and nothing of the run came for it in the meantime.
        again = await ann.request("ping", requestId=request.id)
        assert (await again.frame())["type"] == "result"


@pytest.mark.parametrize(
    ("frame", "request_id", "named"),
    [
        ("not json", "", "not valid JSON"),
        ("[]", "", "JSON object"),
        ('{"requestId": "r", "type": ', "r", "not valid JSON"),
        ({"type": "ping"}, "", "requestId"),
        ({"requestId": "r", "type": "dance"}, "r", "type"),
        ({"requestId": "r", "type": "send", "id": "c"}, "r", "messages"),
        ({"requestId": "r", "type": "join", "id": 7}, "r", "id"),
        ({"requestId": "r", "type": "resume", "id": "c", "lastSequence": 0}, "r", "no cursor"),
        ({"requestId": "r", "type": "ping", "headers": dict.fromkeys(range(101))}, "r", "100"),
    ],
)
async def test_a_bad_frame_is_named_and_disturbs_nothing(place, puppet, frame, request_id, named):
    async with place.socket() as ann:
        held = await begun(await ann.send("c", "hold"))
        await ann.send_raw(
            frame if isinstance(frame, str) else json.dumps({"headers": ann.headers} | frame)
        )
        status, text = await refusal(Request(ann, request_id))
        assert status == 400 and named in text
        puppet.release("hold")
        assert text_of(await held.rest()) == "re: hold"


async def test_a_request_id_in_use_is_refused(place):
    async with place.socket() as ann:
        room = await joined(ann, "c")
        status, text = await refusal(await ann.request("ping", requestId=room.id))
        assert (status, text) == (400, "requestId: a request with this id is still open")


async def test_a_binary_frame_is_read_as_text(place):
    async with place.socket() as ann:
        frame = {"type": "ping", "requestId": "r", "headers": ann.headers}
        await ann.send_raw(json.dumps(frame).encode())
        assert (await ann.receive("r"))["type"] == "result"


async def test_a_socket_that_never_authenticates_is_closed(server, puppet):
    async with site(server, puppet, limits=Limits(auth_timeout=1.5)) as place:
        by_handshake = {"additional_headers": {"Authorization": "Bearer ann"}}
        async with place.socket() as known, place.socket(None, **by_handshake) as quiet:
            await result(known, "ping")
            async with place.socket(None) as silent, place.socket(None) as wrong:
                await wrong.request("ping")
                for frames in (silent, wrong):
                    with pytest.raises(ConnectionClosed, match=r"1008.*auth_timeout"):
                        await frames.receive("nothing")
            for frames in (known, quiet):
                assert await result(frames, "ping") is None


async def test_only_its_own_and_listed_origins_may_open_a_socket(server, puppet):
    async with site(server, puppet, origins=["https://app.example"]) as place:
        for origin in ("https://app.example", place.rooms.url):
            async with place.socket(origin=origin) as frames:
                assert await result(frames, "ping") is None
        for origin in ("https://other.example", "http://app.example", "null"):
            with pytest.raises(InvalidStatus, match="403"):
                async with place.socket(origin=origin):
                    pass


async def test_the_stock_transport_ends_with_the_stored_message(place, oracle):
    chat = await oracle.chat("c", place.rooms, over="ws")
    state = await chat.send("hi")
    assert (state["status"], state["messages"]) == ("ready", as_sent(await place.http.history("c")))


async def test_a_delete_is_done_although_its_socket_closes_at_once(server, puppet):
    async def authorize(user, action, chat):
        if action == "delete":
            await has_left.wait()
        return True

    has_left = anyio.Event()
    async with site(server, puppet, authorize=authorize) as place:
        await place.http.ask("c", "hi")
        async with place.socket() as watching:
            room = await joined(watching, "c")
            async with place.socket() as leaving:
                await leaving.request("delete", id="c")
            has_left.set()
            with anyio.fail_after(5):
                assert (await refusal(room))[0] == 410
