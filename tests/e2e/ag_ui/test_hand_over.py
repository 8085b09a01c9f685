"""A run that goes on elsewhere takes its half-streamed step back."""

import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import Agent
from support.servers import ROOT, live, serve

pytestmark = pytest.mark.anyio


async def test_a_viewer_and_the_sender_both_lose_the_dropped_step(
    clients, client, shop, db, assert_as_stored
):
    stalled = [Reasoning("Hmm."), "Half a ", shop.gates["never"].wait]
    agent = Agent(ScriptedModel([Call("look"), stalled, "Whole."]), tools=[shop.look])
    async with live(agent, store=db) as old, live(agent, store=db) as new:
        sender = await (await (await clients.thread("c", old, client)).start("Go")).until("Half")
        viewer = await (await clients.thread("c", new, client)).start(method="connect")
        await viewer.until("Half")
        await old.runtime.chats.shut_down(grace=0)
        await viewer.settle()
        assert (viewer.errors, len(viewer.of_type("RUN_STARTED"))) == ([], 1)
        assert viewer.events[-1]["outcome"] == {"type": "success"}

        # The sender's own node has gone. It keeps what it has, and asks another.
        await sender.settle()
        assert (sender.events[-1]["type"], sender.texts) == ("RUN_ERROR", ["Go", "Half a "])
        again = await (await clients.thread("c", new, client)).run(messages=sender.messages)
        for thread in viewer, again:
            assert (thread.texts, thread.calls) == (["Go", "Whole."], [("look", {}, "seen")])
            await assert_as_stored(thread, new)
    assert shop.effects == ["look"]


async def test_an_answer_goes_on_after_its_server_is_killed(
    clients, client, tmp_path, assert_as_stored
):
    arguments = "support.durable_app:handler", "--store", tmp_path / "chats.db"
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(ROOT / "tests")}}
    async with serve(*arguments, **options) as old:
        thread = await (await clients.thread("c", old, client)).start("pay ann")
        await thread.until("First try")
        old.process.kill()
        await thread.settle()
    async with serve(*arguments, **options) as new:
        again = await (await clients.thread("c", new, client)).run(messages=thread.messages)
        assert again.texts == ["pay ann", "Paying.", "Second try."]
        await assert_as_stored(again, new)
    assert (tmp_path / "ann.paid").read_text() == "paid\n"
