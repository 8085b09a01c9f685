"""What waits for a busy or paused chat is stored, and keeps its place."""

import datetime
import gc

import anyio
import pytest

from manywire.composition import Runtime
from manywire.core import (
    Forbidden,
    Limits,
    RecordingWriter,
    SendRequest,
    TooLarge,
    UsageError,
    User,
)
from manywire.core.engine.turn import LOCAL_USER
from support.chatting import states_of
from support.cluster import decided, eventually, summary
from support.puppets import anyone, begun, refusal, texts
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN = User("ann")


async def until_length(server, chat, length):
    async def check():
        return len(history := await server.history(chat)) == length and history

    return await eventually(check)


async def test_a_queued_message_outlasts_a_restart_and_its_repeat_joins_it(puppet, db):
    async with live(puppet, store=db, on_busy="queue") as ann:
        await begun(await ann.send("c", "hold"))
        for message in (second := user("hold two"), second, user("three")):
            assert (await ann.send("c", message)).status == 200
    async with live(puppet, store=db, on_busy="queue") as ann:
        repeated = await begun(await ann.send("c", second))
        puppet.release("hold two")
        assert text_of(await repeated.rest()) == "re: hold two"
        assert summary(await until_length(ann, "c", 6))[1::2] == [
            ("re: ", "interrupted"),
            ("re: hold two", "completed"),
            ("re: three", "completed"),
        ]


@pytest.mark.parametrize("ending", ["approval", "later message"])
async def test_a_message_queued_before_a_pause_waits_for_its_end(shop, db, ending):
    async with live(shop.handler, store=db, authorize=anyone) as ann:
        first = await ann.send("c", "do hold pay")
        await shop.reached["hold"].wait()
        await ann.as_user("bob").send("c", bobs := user("do"))
        shop.gates["hold"].set()
        await first.rest()
    async with live(shop.handler, store=db, authorize=anyone) as ann:
        waiting = await ann.as_user("bob").send("c", bobs)
        _, paused = await ann.history("c")
        assert states_of(paused) == ["output-available", "approval-requested"]
        await ann.ask("c", decided(paused) if ending == "approval" else "do")
        assert text_of(await waiting.rest()) == "Done."
        history = await ann.history("c")
    assert history[2]["id"] == bobs["id"]
    assert len(history) == (4 if ending == "approval" else 6)
    assert shop.effects == ["hold", "pay"][: 1 + (ending == "approval")]


@pytest.mark.parametrize("chosen_by", ["runtime", "request"])
async def test_steering_keeps_the_steps_results_and_answers_next(shop, chosen_by):
    options, fields = (
        ({"on_busy": "steer"}, {}) if chosen_by == "runtime" else ({}, {"whenBusy": "steer"})
    )
    async with live(shop.handler, **options) as ann:
        first = await ann.send("c", "do hold look")
        await shop.reached["hold"].wait()
        second = await ann.send("c", "do", **fields)
        shop.gates["hold"].set()
        assert (await first.rest())[-1]["type"] == "abort"
        assert text_of(await second.rest()) == "Done."
        assert states_of((await ann.history("c"))[1]) == ["output-available"]
    assert shop.effects == ["hold"] and shop.seen[-1][1] == {}
    assert shop.model.requests[-1].messages[1].tool_calls[0].output == "held"


async def test_an_unknown_when_busy_is_refused_by_name(ann):
    status, text = await refusal(await ann.send("c", "hi", whenBusy="later"))
    assert status == 400 and text.startswith("whenBusy")


async def test_access_is_checked_again_in_a_queued_messages_turn(puppet):
    allowed = {"ann", "bob"}
    async with live(puppet, authorize=lambda user, *_: user.id in allowed) as ann:
        await begun(await ann.send("c", "hold"))
        async with ann.as_user("bob").socket() as frames:
            queued = await frames.send("c", "two")
            await (await frames.request("history", id="c")).frame("result")
            allowed.remove("bob")
            puppet.release("hold")
            assert (await refusal(queued))[0] == 403
        assert await texts(ann, "c") == ["hold", "re: hold"]


async def test_a_queued_run_keeps_its_users_data_on_its_own_node_only(shop, db):
    def auth(credentials):
        return User(credentials.token, data="a-secret")

    async with live(shop.handler, store=db, auth=auth, on_busy="queue") as ann:
        await ann.send("c", "do hold")
        await shop.reached["hold"].wait()
        await ann.send("c", "do stall")
        await ann.send("c", "do look")
        shop.gates["hold"].set()
        await shop.reached["stall"].wait()
    assert [user.data for user, _ in shop.seen] == ["a-secret"] * 2
    assert b"a-secret" not in db.read_bytes()
    async with live(shop.handler, store=db, auth=auth) as ann:
        answers = summary(await until_length(ann, "c", 6))[1::2]
    assert answers == [("Done.", "completed"), ("Half a ", "interrupted"), ("", "interrupted")]


async def test_the_server_starts_a_run_that_interrupts_nothing(puppet):
    async with live(puppet) as ann:
        held = await begun(await ann.send("c", "hold"))
        run = await ann.runtime.chats.start("c", "two", user=ANN)
        puppet.release("hold")
        result = await run.result()
        assert text_of(await held.rest()) == "re: hold"
        assert (result.outcome, result.message.text) == ("completed", "re: two")
        assert [message.text for message in result.messages] == await texts(ann, "c")
        await ann.ask("c", "three")
        assert (await run.result()).message == result.message
        with pytest.raises(Forbidden):
            await ann.runtime.chats.start("c", "intrusion", user=User("bob"))


async def test_a_run_is_started_at_its_time_by_whichever_node_is_there(shop, db):
    now = datetime.datetime.now(datetime.UTC)
    async with live(shop.handler, store=db) as ann:
        chats = ann.runtime.chats
        await chats.start("c", "do look", user=ANN, at=now + datetime.timedelta(days=1))
        await chats.start(
            "c", "do", user=ANN, body={"n": 1}, at=now + datetime.timedelta(seconds=1)
        )
        with pytest.raises(UsageError, match="datetime"):
            await chats.start("c", "do", user=ANN, at="tomorrow")
        with pytest.raises(UsageError, match="user is a User, not str"):
            await chats.start("c", "do", user="ann")
    async with live(shop.handler, store=db) as ann:
        question, answer = await until_length(ann, "c", 2)
    assert (text_of(question), shop.seen) == ("do", [(ANN, {"n": 1})])
    assert answer["metadata"]["createdAt"] >= int(now.timestamp() * 1000) + 999


async def test_a_worker_takes_only_the_runs_of_its_own_agents(puppet, shop, db):
    soon = datetime.datetime.now() + datetime.timedelta(seconds=0.5)
    async with live({"echo": puppet}, store=db) as other:
        async with Runtime({"shop": shop.handler}, store=db) as runtime:
            await runtime.chats.start("c", "do", user=ANN, at=soon)
        marker = await other.runtime.chats.start("d", "hi", user=ANN, at=soon)
        await marker.result()
        assert await other.history("c") == []
        assert (await refusal(await other.send("c", "do")))[0] == 503
        async with Runtime({"shop": shop.handler}, store=db):
            assert summary(await until_length(other, "c", 2)) == ["do", ("Done.", "completed")]


async def test_a_chat_keeps_its_agent(puppet, shop):
    async with live({"echo": puppet, "shop": shop.handler}) as ann, ann.socket() as frames:
        assert text_of(await ann.ask("a", "do")) == "re: do"
        assert text_of(await ann.ask("b", "do", agent="shop")) == "Done."
        assert text_of(await ann.ask("b", "do")) == "Done."
        assert (
            text_of(await (await frames.send("c", "do", body={"agent": "shop"})).rest()) == "Done."
        )
        assert (await refusal(await ann.send("b", "do", agent="echo")))[0] == 409
        status, text = await refusal(await ann.send("d", "do", agent="typo"))
        assert status == 400 and "echo, shop" in text
    assert [body for _, body in shop.seen] == [{}] * 3


async def test_with_one_handler_the_agent_key_is_the_apps_own(puppet, shop, db):
    async with live(shop.handler, store=db) as ann:
        await ann.ask("c", "do", agent=["mine"])
    assert shop.seen == [(ANN, {"agent": ["mine"]})]
    async with live({"echo": puppet, "shop": shop.handler}, store=db) as ann:
        assert text_of(await ann.ask("c", "do", agent="shop")) == "Done."


async def test_one_users_runs_leave_room_for_others(puppet):
    async with live(puppet, limits=Limits(runs=8, user_runs=2), on_busy="queue") as ann:
        for chat in "ab":
            (await begun(await ann.send(chat, "hold"))).drop()
        status, text = await refusal(await ann.send("c", "hold"))
        assert status == 429 and "user_runs limit of 2" in text
        assert text_of(await ann.as_user("bob").ask("d", "hi")) == "re: hi"
        for chat in "efg":
            request = SendRequest(chat, [user("hold")])
            with ann.runtime.chats.send(request, LOCAL_USER, RecordingWriter()) as send:
                await send.accepted()
        await ann.stop("a")
        assert text_of(await ann.ask("c", "hi")) == "re: hi"


async def test_one_users_large_chats_run_one_after_another(puppet):
    async with live(puppet, limits=Limits(user_run_memory=30_000)) as ann:
        for chat in "ab":
            await ann.ask(chat, "x" * 10_000)
        await begun(await ann.send("a", "hold"))
        status, text = await refusal(await ann.send("b", "hi"))
        assert status == 429 and "user_run_memory" in text
        await ann.stop("a")
        assert text_of(await ann.ask("b", "hi")) == "re: hi"


async def test_many_small_values_count_for_the_memory_that_they_take(puppet):
    async with live(puppet, limits=Limits(chat_size=20_000, user_run_memory=10_000)) as ann:
        status, text = await refusal(await ann.send("a", "hi", x=[[0]] * 400))
        assert status == 413 and "chat_size" in text
        await begun(await ann.send("a", "hold", x=[[0]] * 40))
        status, text = await refusal(await ann.send("b", "hi"))
        assert status == 429 and "user_run_memory" in text


async def test_a_refused_request_is_freed_without_the_garbage_collector(puppet):
    async with live(puppet, limits=Limits(chat_size=20_000)) as ann:
        gc.disable()
        try:
            assert (await refusal(await ann.send("c", "hi", x=[["freed"]] * 400)))[0] == 413
            kept = [item for item in gc.get_objects() if type(item) is list and item == ["freed"]]
        finally:
            gc.enable()
        assert len(kept) < 400


async def test_continuing_cannot_grow_the_kept_body_for_ever(puppet):
    async with live(puppet, limits=Limits(chat_size=50_000)) as ann:
        await begun(await ann.send("c", "hold", first="x" * 30_000))
        await ann.stop("c")
        again = {"trigger": "continue", "messageId": (await ann.history("c"))[-1]["id"]}
        status, text = await refusal(await ann.send("c", second="x" * 30_000, **again))
        assert status == 413 and "chat_size" in text


async def test_a_full_chat_takes_no_new_message_version_or_post(puppet):
    async with live(puppet, limits=Limits(chat_size=30_000), on_busy="queue") as ann:
        await ann.ask("c", user("x" * 10_000, "first"))
        await begun(await ann.send("c", "hold"))
        for _ in ("while busy", "while idle"):
            status, text = await refusal(await ann.send("c", "y" * 10_000))
            assert status == 413 and "chat_size" in text
            await ann.stop("c")
        edit = await ann.send("c", user("y" * 10_000, "first"), messageId="first")
        assert (await refusal(edit))[0] == 413
        with pytest.raises(TooLarge):
            await ann.runtime.chats.post("c", "y" * 10_000, user=ANN)


async def test_a_hook_may_start_the_chats_next_run(puppet):
    started, follow_ups = anyio.Event(), []

    async def on_finish(result):
        if len(result.messages) == 2:
            follow_ups.append(await ann.runtime.chats.start("c", "two", user=ANN))
            started.set()

    async with live(puppet, on_finish=on_finish) as ann:
        await ann.ask("c", "one")
        await started.wait()
        assert (await follow_ups[0].result()).message.text == "re: two"
