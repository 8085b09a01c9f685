"""`before_send` sees each command once, before anything of it is stored."""

import re

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Forbidden, TooMany, Usage, User, tool
from support.chatting import decide, say
from support.files import attached, bytes_of, files_of, inline, photo, stored_bytes
from support.servers import ROOT, live
from support.wire import user

pytestmark = pytest.mark.anyio


@tool(needs_approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


async def echo(ctx):
    ctx.write_text("Hi")


def refuses(word):
    def check(send):
        if word in send.text:
            raise TooMany("Come back tomorrow.")

    return check


async def test_it_sees_every_kind_of_command_and_no_repeat():
    seen = []
    agent = Agent(ScriptedModel([Call("pay"), "Paid.", "Again.", "Edited.", "Job."]), tools=[pay])
    async with live({"shop": agent}, before_send=seen.append) as server:
        question = user("Buy", "q")
        await decide(server, "c", await say(server, "c", question, plan="gold"), True)
        await server.ask("c", question)
        await server.ask("c", question, trigger="regenerate-message")
        await server.ask("c", user("Sell", "q"), messageId="q")
        await server.json("POST", "/c/messages", json={"message": user("Psst")})
        await (await server.runtime.chats.start("c", "Job", user=User("ann"))).result()
    assert [(type(send.command).__name__, send.text, send.wants_answer) for send in seen] == [
        ("Append", "Buy", True),
        ("Answer", "", True),
        ("Regenerate", "", True),
        ("Edit", "Sell", True),
        ("Post", "Psst", False),
        ("Append", "Job", True),
    ]
    assert {(send.user.id, send.chat.id, send.agent) for send in seen} == {("ann", "c", "shop")}
    assert seen[0].body == {"plan": "gold"}


async def test_a_refused_send_leaves_no_chat_or_file_and_is_seen_again_with_the_next(db):
    picture = photo()
    refused, taken = attached(inline(picture), text="rude"), attached(inline(picture))
    async with live(echo, store=db, before_send=refuses("rude")) as server:
        response = await server.call("POST", json={"id": "c", "messages": [refused]})
        assert (response.status, await response.text()) == (429, "Come back tomorrow.")
        async with server.socket() as socket:
            request = await socket.request("send", id="c", messages=[refused, user("Sorry")])
            assert (await request.frame("error"))["status"] == 429
        assert not (await server.json("GET"))["chats"] and not stored_bytes(db)
        await say(server, "c", taken)
        [file] = files_of((await server.history("c"))[0])
        assert file["url"].startswith(("/", "http")) and await bytes_of(server, file) == picture


async def test_a_refused_send_does_not_interrupt_the_live_run():
    go_on = anyio.Event()
    agent = Agent(ScriptedModel([["Half", go_on.wait, " and half."]]))
    async with live(agent, before_send=refuses("rude")) as server:
        await (events := await server.send("c", "Go")).until("text-delta")
        with pytest.raises(TooMany):
            await server.runtime.chats.start("c", "rude", user=User("ann"))
        assert (await server.send("c", "rude")).status == 429
        go_on.set()
        assert (await events.rest())[-1]["type"] == "finish"


async def test_each_hook_is_asked_once_and_a_declined_message_wants_no_answer():
    asked, seen = [], []
    async with live(echo, should_answer=asked.append, before_send=seen.append) as server:
        await server.ask("c", attached(inline(photo())))
        assert len(await server.history("c")) == 1
    assert (len(asked), [send.wants_answer for send in seen]) == (1, [False])


@pytest.mark.parametrize(("hook", "status"), [(lambda _: False, 403), (lambda _: {}["key"], 500)])
async def test_a_hook_that_says_no_or_fails_lets_nothing_through(hook, status):
    async with live(echo, before_send=hook) as server:
        response = await server.call("POST", json={"id": "c", "messages": [user("Hi")]})
        assert (response.status, await server.history("c")) == (status, [])


async def test_access_is_checked_first():
    seen = []
    async with live(echo, before_send=seen.append) as server:
        await server.ask("c", "Hi")
        with pytest.raises(Forbidden):
            await server.runtime.chats.start("c", "Hi", user=User("bob"))
    assert len(seen) == 1


async def test_the_manuals_quota_holds_for_each_user_even_if_the_chat_is_deleted():
    async def costly(ctx):
        ctx.add_usage(Usage(150_000, 0), "large")

    manual, page = (ROOT / "docs/usage.md").read_text(encoding="utf-8"), {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[:2]), page)
    async with live(costly, before_send=page["check_quota"]) as server:
        page["runtime"] = server.runtime
        await server.ask("a", "One")
        await server.ask("a", "Two")
        await server.call("DELETE", "/a")
        assert (await server.send("b", "Three")).status == 429
        assert (await server.as_user("bob").ask("c", "One"))[-1]["type"] == "finish"
