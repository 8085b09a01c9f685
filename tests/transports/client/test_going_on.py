"""The Python client with answers that are continued, steered, edited or handed over."""

import anyio
import pytest

from manywire.core import Conflict, Finish, Start
from manywire.transports.client import Restarted, approve, connect, spawn
from support.servers import MANYWIRE, ROOT, TOKEN, serve
from support.services import Postgres

pytestmark = pytest.mark.anyio

APP = "support.durable_app:runtime"
ENV = {"PYTHONPATH": str(ROOT / "tests")}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def client(tmp_path):
    async with spawn([MANYWIRE, "sidecar", APP], cwd=tmp_path, env=ENV) as client:
        yield client


async def until_stalled(answer):
    while not answer.message.text.endswith("First try"):
        await anext(answer)


async def test_a_failed_answer_goes_on_from_a_call_with_edited_input(client, tmp_path):
    paused = await client.ask("chat", "fail asked")
    replies = [approve(paused.tool_calls[0], input={"name": "edited"})]
    async with client.reply("chat", paused, replies) as failed:
        async for _ in failed:
            pass
    assert failed.message.metadata["outcome"] == "failed"

    async with client.continue_("chat", failed.message) as answer:
        whole = await answer.whole()
    assert whole == (await client.history("chat"))[-1]
    assert whole.text.endswith("Second try.")
    assert [(c.input, c.output) for c in whole.tool_calls] == [({"name": "edited"}, "paid edited")]
    assert [path.read_text() for path in tmp_path.glob("*.paid")] == ["paid\n"]
    with pytest.raises(Conflict):
        async with client.continue_("chat", whole) as answer:
            await answer.whole()


async def test_a_send_picks_its_agent_and_what_it_does_on_a_busy_chat(client):
    assert (await client.ask("greeting", "Hi", agent="greeter")).text == "Hello."
    async with client.send("chat", "other a") as answer:
        await until_stalled(answer)
        with pytest.raises(Conflict, match="busy"):
            await client.ask("chat", "other b", when_busy="refuse")


async def test_after_a_hand_over_the_sender_resumes_and_a_room_starts_afresh(tmp_path):
    with Postgres() as postgres:
        options = {"cwd": tmp_path, "env": ENV | {"MANYWIRE_STORE": postgres.url()}}
        async with (
            serve(APP, **options) as first,
            serve(APP, **options) as second,
            connect(first.url, token=TOKEN) as sender,
            connect(second.url, token=TOKEN) as watcher,
            watcher.join("chat") as room,
        ):
            async with sender.send("chat", "other a") as answer:
                while not (room.messages and room.messages[-1].text.endswith("First try")):
                    await anext(room)
                first.process.terminate()
                with pytest.raises(Restarted):
                    await answer.whole()
            starts = []
            with anyio.fail_after(20):
                while not isinstance(event := await anext(room), Finish):
                    starts += [event.message_id] if isinstance(event, Start) else []
            assert starts == [answer.message.id]
            assert room.messages == await watcher.history("chat")
            async with watcher.resume("chat") as resumed:
                assert (await resumed.whole()).text == "Paying.\n\nSecond try."
