"""What happens when two nodes, or a stop and a hand-over, meet on one chat."""

import datetime

import anyio
import pytest

from manywire.adapters.stores import SQLiteStore
from manywire.composition import Runtime
from manywire.core import Limits, Refusal, User
from manywire.core.protocol.errors import JSONError
from support.cluster import decided, says, summary
from support.puppets import anyone, begun, eventually, texts
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN = User("ann")


def in_seconds(seconds):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)


async def test_a_pause_lapses_though_its_queue_is_reserved_by_two_nodes(shop, db):
    options = {"store": db, "authorize": anyone, "auth": lambda c: User(c.token, data=1)}
    async with live(shop.handler, **options) as one, live(shop.handler, **options) as two:
        first = await one.send("c", "do hold pay")
        await shop.reached["hold"].wait()
        blocked = await one.as_user("bob").send("c", "do")
        shop.gates["hold"].set()
        await first.rest()
        with anyio.fail_after(10):
            assert text_of(await two.ask("c", "do")) == text_of(await blocked.rest()) == "Done."


async def test_a_pause_does_not_block_a_run_whose_time_has_not_come(shop):
    async with live(shop.handler) as ann:
        run = await ann.runtime.chats.start("c", "do", user=ANN, at=in_seconds(1))
        await ann.ask("c", "do pay")
        with anyio.fail_after(10):
            assert (await run.result()).message.text == "Done."


async def test_a_scheduled_message_joins_the_queue_at_its_time(puppet):
    async with live(puppet, on_busy="queue") as ann:
        chats = ann.runtime.chats
        await begun(await ann.send("c", "hold"))
        last = await chats.start("c", "four", user=ANN, at=in_seconds(0.6))
        await chats.start("c", "three", user=ANN, at=in_seconds(0.5))
        await ann.send("c", "two")
        await (await chats.start("clock", "now", user=ANN, at=in_seconds(0.6))).result()
        puppet.release("hold")
        await last.result()
        assert (await texts(ann, "c"))[::2] == ["hold", "two", "three", "four"]


async def test_a_stop_during_a_hand_over_reaches_the_next_node(shop, db):
    class SlowRelease(SQLiteStore):
        async def release(self, leases):
            releasing.set()
            await told.wait()
            await super().release(leases)

        async def post(self, entries):
            await super().post(entries)
            told.set()

    releasing, told = anyio.Event(), anyio.Event()
    async with live(shop.handler, store=SlowRelease(db)) as ann:
        await (await ann.send("c", "do stall")).until(says(" a"))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ann.runtime.chats.shut_down, 0)
            await releasing.wait()
            with pytest.raises(Refusal, match="not been saved yet"):
                await ann.runtime.chats.stop("c", ANN)
    shop.gates["stall"].set()
    async with live(shop.handler, store=db) as ann:
        await (await ann.resume("c")).rest()
        assert summary(await ann.history("c"))[1][1] == "stopped"


async def test_a_queued_message_is_refused_if_authorize_fails_in_its_turn(puppet):
    allowed = {"ann": True, "bob": True}
    async with live(puppet, authorize=lambda user, *_: allowed[user.id]) as ann:
        await begun(await ann.send("c", "hold"))
        queued = await ann.as_user("bob").send("c", "two")
        del allowed["bob"]
        puppet.release("hold")
        assert (await queued.rest())[-1]["type"] == "error"
        assert await texts(ann, "c") == ["hold", "re: hold"]


async def test_a_result_waits_for_an_answer_that_is_being_continued(shop):
    async with live(shop.handler) as ann:
        run = await ann.runtime.chats.start("c", "do pay hold", user=ANN)
        assert (await run.result()).outcome == "paused"
        await ann.send("c", decided((await ann.history("c"))[-1]))
        await shop.reached["hold"].wait()
        async with anyio.create_task_group() as tasks:

            @tasks.start_soon
            async def _():
                await anyio.sleep(0.2)
                shop.gates["hold"].set()

            assert (await run.result()).outcome == "completed"


async def test_a_result_that_is_awaited_as_its_node_closes_is_refused(shop, db):
    async def wait(run, turns):
        for _ in range(turns):
            await anyio.lowlevel.checkpoint()
        with pytest.raises(Refusal):
            await run.result()

    with anyio.fail_after(10):
        async with anyio.create_task_group() as tasks, Runtime(shop.handler, store=db) as runtime:
            run = await runtime.chats.start("c", "do", user=ANN, at=in_seconds(3600))
            for turns in range(20):
                tasks.start_soon(wait, run, turns)


async def test_a_started_runs_body_is_json_whether_or_not_it_waits(shop):
    async with Runtime(shop.handler, store="memory") as runtime:
        body = {"day": datetime.date(2027, 1, 2)}
        await (await runtime.chats.start("c", "do", user=ANN, body=body)).result()
        with pytest.raises(JSONError, match="object"):
            await runtime.chats.start("c", "do", user=ANN, body={"key": object()})
    assert shop.seen == [(ANN, {"day": "2027-01-02"})]


@pytest.mark.parametrize("then", ["repeat", "interrupt"])
async def test_a_slow_on_finish_does_not_hide_the_next_run_on_another_node(puppet, db, then):
    finishing, proceed = anyio.Event(), anyio.Event()

    async def on_finish(_):
        finishing.set()
        await proceed.wait()

    async with live(puppet, store=db, on_finish=on_finish) as one, live(puppet, store=db) as two:
        await one.send("c", "first")
        await finishing.wait()
        await begun(await two.send("c", held := user("hold")))
        stream = await one.send("c", held if then == "repeat" else "next")
        proceed.set()
        if then == "repeat":
            puppet.release("hold")
        with anyio.fail_after(10):
            assert text_of(await stream.rest()) == ("re: hold" if then == "repeat" else "re: next")


async def test_a_steered_run_that_starts_after_the_grace_is_interrupted(puppet):
    async with live(puppet, on_busy="steer") as ann:
        await begun(await ann.send("c", "hold"))
        for text in ("hold two", "three"):
            await ann.send("c", text)
        with anyio.fail_after(10):
            await ann.runtime.chats.shut_down(grace=0)
        assert [outcome for _, outcome in summary(await ann.history("c"))[1::2]] == [
            "interrupted"
        ] * 3


async def test_a_message_lets_a_pause_lapse_though_the_queue_is_full(shop):
    async with live(shop.handler, on_busy="queue", limits=Limits(queued_sends=1)) as ann:
        first = await ann.send("c", "do hold pay")
        await shop.reached["hold"].wait()
        await ann.send("c", "do look")
        shop.gates["hold"].set()
        await first.rest()
        assert text_of(await ann.ask("c", "do")) == "Done."
    assert shop.effects == ["hold", "look"]


async def test_a_run_that_the_server_started_needs_no_viewer(puppet):
    async with live(puppet, stop_unwatched_after=0.01) as ann:
        run = await ann.runtime.chats.start("c", "hold on", user=ANN, at=in_seconds(0))
        await eventually(lambda: puppet.prompts)
        (await begun(await ann.send("d", "hold"))).drop()
        await eventually(lambda: puppet.cancelled)
        puppet.release("hold on")
        assert (await run.result()).outcome == "completed"


async def test_a_viewer_who_lags_behind_a_hand_over_just_goes_on(shop, db):
    async with live(shop.handler, store=db) as old, live(shop.handler, store=db) as new:
        await old.send("c", "do hold look")
        await (viewer := await new.resume("c")).until("tool-input-available")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(old.runtime.chats.shut_down, 60)
            await anyio.wait_all_tasks_blocked()
            shop.gates["hold"].set()
        await new.history("c")
        assert text_of(await viewer.rest()) == "Done."


async def test_a_viewer_of_another_nodes_run_is_told_to_resume_when_its_own_node_closes(puppet, db):
    async with live(puppet, store=db) as one, live(puppet, store=db) as two, two.socket() as frames:
        await begun(await one.send("c", "hold"))
        viewer = await begun(await frames.request("resume", id="c"))
        await two.runtime.chats.shut_down()
        assert (await viewer.frame("error"))["code"] == "restarted"
