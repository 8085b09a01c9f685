"""A run belongs to its chat: disconnects, stops, busy chats, repeats and resumes."""

import anyio
import pytest

from manywire.adapters.models.scripted import ScriptedModel
from manywire.adapters.stores import MemoryStore
from manywire.core import Agent
from support.puppets import SlowSaves, anyone, begun, joined, refusal, result, texts
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def endings(chunks):
    return [chunk["type"] for chunk in chunks if chunk["type"] in ("finish", "abort", "error")]


async def test_a_dropped_connection_stops_nothing(ann, puppet):
    (await begun(await ann.send("c", "hold"))).drop()
    async with ann.socket() as frames:
        await begun(await frames.send("d", "hold"))
    resumed = [await begun(await ann.resume(chat)) for chat in "cd"]
    puppet.release("hold")
    assert [text_of(await stream.rest()) for stream in resumed] == ["re: hold"] * 2
    assert not puppet.cancelled


@pytest.mark.parametrize("over", ["http", "frames"])
async def test_a_stop_from_elsewhere_gives_every_viewer_one_abort(ann, puppet, over):
    async with ann.socket() as frames:

        async def stop():
            if over == "http":
                return await ann.stop("c")
            return (await result(frames, "stop", id="c"))["stopped"]

        assert not await stop()
        viewers = [
            await begun(await ann.send("c", "hold")),
            await begun(await ann.resume("c")),
            await begun(await frames.request("resume", id="c")),
        ]
        assert [await stop(), await stop()] == [True, False]
        assert puppet.cancelled == ["hold"]
        assert [endings(await viewer.rest()) for viewer in viewers] == [["abort"]] * 3


async def test_what_was_shown_before_a_stop_is_in_history_and_the_next_prompt():
    shown = "0 1 2 3 4 5 6 7 8 9"
    model = ScriptedModel([[shown, anyio.sleep_forever], "Next."])
    async with live(Agent(model)) as ann:
        stream = await ann.send("c", "count")
        await stream.until(lambda _: text_of(stream.seen) == shown)
        await ann.stop("c")
        answer = (await ann.history("c"))[1]
        assert (text_of(answer), answer["metadata"]["outcome"]) == (shown, "stopped")
        await ann.ask("c", "go on")
    assert [message.text for message in model.requests[1].messages] == ["count", shown, "go on"]


async def test_unwatched_runs_stop_if_that_is_set(puppet):
    ended = anyio.Event()
    async with live(puppet, stop_unwatched_after=0.05, on_finish=lambda _: ended.set()) as ann:
        watched = await begun(await ann.send("watched", "hold on"))
        (await begun(await ann.send("left", "hold"))).drop()
        await ended.wait()
        puppet.release("hold on")
        assert endings(await watched.rest()) == ["finish"]
    assert puppet.cancelled == ["hold"]


async def test_a_message_interrupts_its_own_users_run(ann):
    first = await begun(await ann.send("c", "hold"))
    assert text_of(await ann.ask("c", "two")) == "re: two"
    assert endings(await first.rest()) == ["abort"]
    assert await texts(ann, "c") == ["hold", "re: ", "two", "re: two"]


@pytest.mark.parametrize(
    ("on_busy", "others"), [("interrupt", ["bob", "cat"]), ("queue", ["ann", "ann"])]
)
async def test_messages_wait_their_turn_in_order(puppet, on_busy, others):
    async with live(puppet, authorize=anyone, on_busy=on_busy) as ann:
        streams = [await begun(await ann.send("c", "hold"))]
        streams += [await ann.as_user(name).send("c", f"{n}") for n, name in enumerate(others)]
        assert await texts(ann, "c") == ["hold"]
        puppet.release("hold")
        assert [text_of(await s.rest()) for s in streams] == ["re: hold", "re: 0", "re: 1"]
    assert puppet.prompts[-1] == ["hold", "re: hold", "0", "re: 0", "1"]


async def test_a_busy_chat_refuses_if_that_is_set(puppet):
    async with live(puppet, on_busy="refuse") as ann:
        await begun(await ann.send("c", first := user("hold")))
        assert (await refusal(await ann.send("c", "two")))[0] == 409
        await begun(await ann.send("c", first))
        assert await texts(ann, "c") == ["hold"]


@pytest.mark.parametrize("on_busy", ["interrupt", "queue"])
async def test_sends_at_once_never_interleave(puppet, on_busy):
    async with live(puppet, on_busy=on_busy) as ann, ann.socket() as frames:
        for stream in [await frames.send("c", f"{number}") for number in range(10)]:
            assert len(endings(await stream.rest())) == 1
        history = await ann.history("c")
    assert [message["role"] for message in history] == ["user", "assistant"] * 10
    assert [text_of(message) for message in history[::2]] == list("0123456789")


async def test_a_queued_send_that_is_refused_later_ends_with_an_error_chunk(puppet):
    async with live(puppet, authorize=anyone) as ann:
        await begun(await ann.send("c", "hold"))
        await ann.as_user("bob").send("c", user("bob's", "same"))
        clash = await ann.as_user("cat").send("c", user("cat's", "same"))
        puppet.release("hold")
        (chunk,) = await clash.rest()
    assert chunk["type"] == "error" and "sent before" in chunk["errorText"]


async def test_a_stop_overtakes_the_users_queued_message(puppet):
    async with live(puppet, on_busy="queue") as ann:
        await begun(await ann.send("c", "hold"))
        queued = await ann.send("c", "two")
        await ann.stop("c")
        assert endings(await queued.rest()) == ["abort"]
        assert await texts(ann, "c") == ["hold", "re: ", "two", ""]


async def test_frames_take_effect_in_the_order_sent(puppet):
    async with live(puppet) as ann:
        kinds = ["history", "stop", "delete"]
        async with ann.socket() as frames:
            asked = []
            for kind in kinds:
                await frames.send(kind, "hold")
                asked.append(await frames.request(kind, id=kind))
            history, stop, _ = [(await request.frame("result"))["data"] for request in asked]
        assert ([text_of(message) for message in history], stop) == (["hold"], {"stopped": True})
        assert (await ann.history("stop"))[1]["metadata"]["outcome"] == "stopped"
        assert (await ann.call("GET", "/delete/messages")).status == 410


async def test_a_repeated_send_joins_or_replays_its_run(ann, puppet):
    message = user("hold")
    async with ann.socket() as frames:
        streams = [await frames.send("c", message), await frames.send("c", message)]
        streams = [await begun(s) for s in (*streams, await ann.send("c", message))]
        puppet.release("hold")
        answers = [await stream.rest() for stream in streams]
    await ann.ask("c", "two")
    answers.append(await ann.ask("c", message))
    assert len({(chunks[0]["messageId"], text_of(chunks)) for chunks in answers}) == 1
    assert await texts(ann, "c") == ["hold", "re: hold", "two", "re: two"]
    assert len(puppet.prompts) == 2


async def test_a_regeneration_is_a_repeat_only_while_it_is_live(ann, puppet):
    async def regenerate():
        stream = await begun(await ann.send("c", message, trigger="regenerate-message"))
        return stream.seen[0]["messageId"]

    await begun(await ann.send("c", message := user("hold")))
    first = await regenerate()
    assert await regenerate() == first
    await ann.stop("c")
    assert await regenerate() != first
    assert len(puppet.prompts) == 3


async def test_an_ended_run_is_resumable_for_ten_seconds(puppet):
    class AgingStore(MemoryStore):
        async def age(self, seconds):
            query = "UPDATE {p}runs SET ended_at = {now} - ?"
            await self.write(lambda db: db.count(query, [seconds * 1000]))

    async with live(puppet, store=(store := AgingStore())) as ann, ann.socket() as frames:
        assert (await ann.resume("c")).status == 204
        await ann.ask("c", "hi")
        await store.age(7)
        assert text_of(await (await ann.resume("c")).rest()) == "re: hi"
        await store.age(11)
        assert (await ann.resume("c")).status == 204
        assert (await (await frames.request("resume", id="c")).frame())["type"] == "no-active"


@pytest.mark.parametrize("after_commit", [False, True])
async def test_there_is_no_gap_between_live_and_stored(puppet, after_commit):
    store = SlowSaves(after_commit=after_commit)
    async with live(puppet, store=store) as ann, ann.socket() as frames:
        (await begun(await ann.send("c", "hi"))).drop()
        await store.saving.wait()
        assert await texts(ann, "c") == ["hi"]
        resumed, room = await ann.resume("c"), await joined(frames, "c")
        store.proceed.set()
        assert text_of(await resumed.rest()) == "re: hi"
        await room.until("finish")
        assert text_of(room.seen) == "re: hi"
        assert await texts(ann, "c") == ["hi", "re: hi"]


async def test_a_source_that_never_awaits_does_not_starve_other_chats(puppet):
    async def endless():
        while True:
            yield {"type": "data-tick", "data": 1, "id": "one", "transient": True}

    async def handler(ctx):
        ctx.merge(endless() if ctx.chat_id == "greedy" else puppet)

    async with live(handler) as ann:
        greedy = await ann.send("greedy", "go")
        await greedy.until("data-tick")
        greedy.drop()
        assert text_of(await ann.ask("other", "hi")) == "re: hi"
        assert await ann.stop("greedy")
