"""A join lasts only as long as its credentials and its user's rights."""

import itertools
from contextlib import AsyncExitStack

import anyio
import anyio.lowlevel
import pytest

from manywire.core import Limits, TextDelta, TextEnd, TextStart, User
from support.puppets import begun, joined, joined_by_events, refusal, shown_history, site
from support.wire import text_of

pytestmark = pytest.mark.anyio

ANN = User("ann")


@pytest.fixture
def logins():
    """Users by token. Bob is logged in twice."""
    return {"ann": ANN, "phone": User("bob", data="phone"), "desk": User("bob", data="desk")}


@pytest.fixture(params=["asgi", "plain", "events"])
async def enter(request, puppet, logins):
    """Give a function that serves a chat of Ann and Bob, and joins it with each of Bob's logins."""
    async with AsyncExitStack() as stack:

        async def enter(auth=lambda credentials: logins.get(credentials.token), **options):
            server = "plain" if request.param == "plain" else "asgi"
            place = await stack.enter_async_context(site(server, puppet, auth=auth, **options))
            await place.http.runtime.chats.create("c", owner=ANN, members=["bob"])
            rooms = {}
            for token in ("phone", "desk"):
                if request.param == "events":
                    rooms[token] = await joined_by_events(place.http.as_user(token), "c")
                else:
                    socket = await stack.enter_async_context(place.socket(token))
                    rooms[token] = await joined(socket, "c")
            return place.http, rooms

        yield enter


async def assert_shut_out(room, status):
    assert (await refusal(room))[0] == status
    assert "secret" not in str(room.frames)


async def assert_reads_on(room):
    while "secret" not in map(text_of, shown_history(room)):
        await room.frame("history")


@pytest.mark.parametrize("news", ["send", "post", "post during a run"])
async def test_a_logout_ends_that_logins_join_before_the_next_message(enter, logins, news):
    ann, rooms = await enter()
    if news == "post during a run":
        await begun(await ann.send("c", "hold"))
    del logins["desk"]
    if news == "send":
        await ann.ask("c", "secret")
    else:
        await ann.runtime.chats.post("c", "secret", user=ANN)
    await assert_shut_out(rooms["desk"], 401)
    await assert_reads_on(rooms["phone"])


@pytest.mark.parametrize(("revoked", "valid"), [("phone", "desk"), ("desk", "phone")])
async def test_authorize_judges_each_login_of_a_user_by_itself(enter, revoked, valid):
    barred = set()
    ann, rooms = await enter(authorize=lambda user, action, chat: user.data not in barred)
    barred.add(revoked)
    await ann.ask("c", "secret")
    await assert_shut_out(rooms[revoked], 403)
    await assert_reads_on(rooms[valid])


@pytest.mark.parametrize(("now", "status"), [(User("bob", data="barred"), 403), (ANN, 401)])
async def test_a_join_is_judged_by_whom_auth_returns_now(enter, logins, now, status):
    ann, rooms = await enter(authorize=lambda user, action, chat: user.data != "barred")
    logins["desk"] = now
    await ann.ask("c", "secret")
    await assert_shut_out(rooms["desk"], status)


async def test_a_logout_ends_a_join_of_a_chat_that_does_not_change(enter, logins):
    _, rooms = await enter(limits=Limits(heartbeat=0.1))
    del logins["desk"]
    await assert_shut_out(rooms["desk"], 401)
    while not (await rooms["phone"].frame("presence"))["left"]:
        pass


async def test_an_auth_that_hangs_costs_only_its_own_join(enter, logins):
    stuck = set()

    async def auth(credentials):
        if credentials.token in stuck:
            await anyio.sleep_forever()
        return logins[credentials.token]

    ann, rooms = await enter(auth, limits=Limits(hook_timeout=0.1))
    stuck.add("desk")
    await ann.ask("c", "secret")
    await assert_shut_out(rooms["desk"], 500)
    await assert_reads_on(rooms["phone"])


async def test_an_erasure_ends_the_joins_of_a_user_whom_the_hooks_still_accept(enter):
    ann, rooms = await enter(authorize=lambda user, action, chat: True)
    own = await joined_by_events(ann, "c")
    await ann.runtime.chats.erase_user("bob")
    await ann.ask("c", "secret")
    for room in rooms.values():
        await assert_shut_out(room, 403)
    await assert_reads_on(own)


async def test_a_crowd_is_checked_a_few_at_a_time_and_not_for_each_token():
    turn, turns_of_calls = 0, []

    async def count_turns():
        nonlocal turn
        while True:
            turn += 1
            await anyio.lowlevel.checkpoint()

    def auth(credentials):
        turns_of_calls.append(turn)
        return ANN

    async def handler(ctx):
        ctx.write(TextStart("t"))
        for _ in range(50):
            ctx.write(TextDelta("t", "x"))
            await anyio.lowlevel.checkpoint()
        ctx.write(TextEnd("t"))

    async with site("asgi", handler, auth=auth) as place, AsyncExitStack() as stack:
        sockets = [await stack.enter_async_context(place.socket()) for _ in range(4)]
        rooms = [await joined(socket, "c") for socket in sockets for _ in range(250)]
        turns_of_calls.clear()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(count_turns)
            await place.http.ask("c", "hi")
            await rooms[-1].until("finish")
            await rooms[-1].frame("history")
            tasks.cancel_scope.cancel()
    assert len(rooms) < len(turns_of_calls) <= 3 * len(rooms) + 1
    assert max(len([*calls]) for _, calls in itertools.groupby(turns_of_calls)) <= 16


async def test_a_join_may_not_make_the_server_keep_large_headers(server, puppet):
    async with site(server, puppet) as place, place.socket() as ann:
        headers = place.http.headers | {"padding": "x" * 40_000}
        assert (await refusal(await ann.request("join", id="c", headers=headers)))[0] == 413
