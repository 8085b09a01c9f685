"""Posts and versions, as each release of the stock client meets them."""

import pytest

from support import chat_app
from support.oracle import VERSIONS
from support.puppets import Puppet, anyone, texts
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio
CLIENTS = [*((version, "http") for version in VERSIONS), (VERSIONS[-1], "ws")]
every_client = pytest.mark.parametrize(("version", "over"), CLIENTS)


@pytest.fixture
def tab(oracle, version, over):
    async def open_tab(server):
        messages = await server.history("c")
        return await oracle.chat("c", server, version=version, over=over, messages=messages)

    return open_tab


def shown(state):
    return [text_of(message) for message in state["messages"]]


@every_client
async def test_a_send_that_becomes_a_post_adds_no_answer(tab):
    async with live(puppet := Puppet(), should_answer=lambda send: "@" in send.text) as ann:
        chat = await tab(ann)
        await chat.send("one")
        state = await chat.send("two")
        assert (state["status"], shown(state)) == ("ready", ["one", "two"])
        state = await chat.send("@ three")
        assert shown(state) == await texts(ann, "c") == ["one", "two", "@ three", "re: @ three"]
        assert puppet.prompts == [["one", "two", "@ three"]]


# The two oldest releases cannot approve a call in an earlier message.
@pytest.mark.parametrize(("version", "over"), CLIENTS[2:])
async def test_an_answer_that_a_post_follows_is_approved(tab):
    async with live(chat_app.handler, should_answer=lambda send: send.text == "wipe") as ann:
        chat = await tab(ann)
        call = (await chat.send("wipe"))["messages"][1]["parts"][-1]
        await chat.send("careful")
        await chat.do("addToolApprovalResponse", {"id": call["approval"]["id"], "approved": True})
        state = await chat.do("sendMessage")
        assert (state["error"], shown(state)) == (None, await texts(ann, "c"))
        assert shown(state)[1].startswith("wipe: ") and shown(state)[2] == "careful"


@every_client
async def test_a_stale_tab_is_answered_from_what_it_shows(tab):
    async with live(puppet := Puppet()) as ann:
        question = (await (await tab(ann)).send("old"))["messages"][0]
        stale, other = await tab(ann), await tab(ann)
        await other.do("sendMessage", {"text": "new", "messageId": question["id"]})
        state = await stale.send("next")
        assert puppet.prompts[-1] == ["old", "re: old", "next"]
        assert shown(state) == await texts(ann, "c")


@every_client
async def test_a_stale_tab_cannot_hide_another_users_turn(tab):
    async with live(puppet := Puppet(), authorize=anyone) as ann:
        question = (await (await tab(ann)).send("old"))["messages"][0]
        stale, other = await tab(ann), await tab(ann)
        await other.do("sendMessage", {"text": "new", "messageId": question["id"]})
        await ann.as_user("bob").ask("c", "bob's")
        state = await stale.send("next")
        assert state["status"] == "error" and len(puppet.prompts) == 3
        assert await texts(ann, "c") == ["new", "re: new", "bob's", "re: bob's"]


@every_client
async def test_a_failed_regeneration_costs_nothing_and_the_tab_goes_on(tab):
    puppet = Puppet()

    async def handler(ctx):
        if ctx.body.get("fail"):
            raise RuntimeError("The model is down.")
        await puppet(ctx)

    async with live(handler) as ann:
        chat = await tab(ann)
        answer = (await chat.send("one"))["messages"][1]
        await chat.send("two")
        state = await chat.do("regenerate", {"messageId": answer["id"], "body": {"fail": True}})
        assert state["status"] == "error"
        assert await texts(ann, "c") == ["one", "re: one", "two", "re: two"]

        state = await chat.send("three")
        assert (state["status"], shown(state)[-1]) == ("ready", "re: three")
        # The tab no longer shows the first answer or the second turn, so the model gets neither.
        assert [text for text in puppet.prompts[-1] if text] == ["one", "three"]
        assert "re: one" in map(
            text_of, await ann.json("GET", f"/c/messages/{state['messages'][1]['id']}/versions")
        )
