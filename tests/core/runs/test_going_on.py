"""A run goes on after a pause, a shutdown or Continue, or else ends as interrupted."""

import sqlite3
from contextlib import asynccontextmanager, closing

import anyio
import pytest

from manywire.composition import Runtime
from manywire.core import Limits, User
from support.chatting import calls_of, decide, say, states_of
from support.cluster import decided, eventually, says, summary
from support.puppets import joined, refusal
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio
RESTARTED = {"type": "error", "errorText": "The server restarted. Resume to go on."}


async def final_answer(server, chat="c"):
    async def check():
        return (history := await server.history(chat))[-1]["role"] == "assistant" and history[-1]

    return await eventually(check)


async def cut_off(shop, db, **options):
    """Leave a run in the middle of its second step, and give what its sender got."""
    async with live(shop.handler, store=db, **options) as ann:
        sent = await ann.send("c", "do look stall", key="a-secret")
        await sent.until(says(" a"))
        await ann.runtime.chats.shut_down(grace=0)
        return await sent.rest()


def stored(db):
    with closing(sqlite3.connect(db)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return str([connection.execute(f"SELECT * FROM {t}").fetchall() for (t,) in list(tables)])


async def test_a_half_streamed_step_is_asked_again_at_the_next_start(shop, db):
    finished = []
    seen = await cut_off(shop, db, on_finish=finished.append)
    assert seen[-1] == RESTARTED
    shop.gates["stall"].set()
    async with Runtime(shop.handler, store=db, on_finish=finished.append):
        await eventually(lambda: anyio.to_thread.run_sync(len, finished))
    (result,) = finished
    assert (result.outcome, result.message.text) == ("completed", "Half a sentence.")
    assert result.message.id == seen[0]["messageId"] and shop.effects == ["look"]
    assert shop.seen == [(User("ann"), {"key": "a-secret"})] * 2
    assert "a-secret" not in stored(db)


async def test_a_shutdown_lets_the_step_finish_and_viewers_elsewhere_just_go_on(shop, db, oracle):
    async with live(shop.handler, store=db) as old, live(shop.handler, store=db) as new:
        sent = await old.send("c", "do hold look")
        await shop.reached["hold"].wait()
        viewer = await new.resume("c")
        await viewer.until("tool-input-available")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(old.runtime.chats.shut_down, 60)
            await anyio.wait_all_tasks_blocked()
            shop.gates["hold"].set()
        assert (await sent.rest())[-1] == RESTARTED
        assert "tool-output-available" in str(sent.seen) and "look" not in str(sent.seen)
        (state,) = await oracle.fold([await viewer.rest()])
        assert state["messages"][-1] == (answer := await final_answer(new))
    assert (states_of(answer), shop.effects) == (["output-available"] * 2, ["hold", "look"])


async def test_viewers_who_saw_a_dropped_step_get_it_afresh_or_are_told_to_resume(shop, db, oracle):
    async with live(shop.handler, store=db) as old, live(shop.handler, store=db) as new:
        await (await old.send("c", "do look stall")).until(says(" a"))
        async with new.socket() as frames:
            member, reader = await joined(frames, "c"), await frames.request("resume", id="c")
            for viewer in (member, reader):
                await viewer.until(says(" a"))
            await old.runtime.chats.shut_down(grace=0)
            assert (await reader.frame("error"))["code"] == "restarted"
            start = await member.until("start")
            resumed = await new.resume("c")
            shop.gates["stall"].set()
            await member.until("finish")
        afresh = member.seen[len(member.seen) - 1 - member.seen[::-1].index(start) :]
        states = await oracle.fold([afresh, await resumed.rest()])
        assert [state["messages"][-1] for state in states] == [await final_answer(new)] * 2
        assert text_of(afresh) == "Half a sentence."


async def test_a_call_that_outlasts_the_grace_is_not_run_again(shop, db):
    async with live(shop.handler, store=db) as ann:
        await ann.send("c", "do hold")
        await shop.reached["hold"].wait()
    async with live(shop.handler, store=db) as ann:
        answer = await final_answer(ann)
    assert (text_of(answer), shop.effects) == ("Done.", ["hold"])
    assert "may have" in calls_of(answer)[0]["errorText"]


async def test_a_run_is_taken_up_three_times_without_progress_and_no_more(shop, db):
    await cut_off(shop, db)
    for _ in range(3):
        async with live(shop.handler, store=db) as ann:
            await (await ann.resume("c")).until(says(" a"))
    async with live(shop.handler, store=db) as ann:
        assert summary(await ann.history("c"))[1] == ("Half a ", "interrupted")
    assert len(shop.seen) == 4


async def test_a_run_that_makes_progress_is_taken_up_as_often_as_needed(shop, db):
    async with live(shop.handler, store=db) as ann:
        await ann.send("c", "do" + " look hold" * 5)
        await shop.reached["hold"].wait()
    for _ in range(4):
        shop.reached.clear()
        async with live(shop.handler, store=db):
            await shop.reached["hold"].wait()
    async with live(shop.handler, store=db) as ann:
        assert text_of(await final_answer(ann)) == "Done."
    assert shop.effects == ["look", "hold"] * 5


def with_data(credentials):
    return User(credentials.token, "Ann", data="from auth")


def broken(_):
    raise ConnectionError


@pytest.mark.parametrize(
    "options",
    [
        {"limits": Limits(resume_within=0.001)},
        {"load_user": lambda _: None},
        {"load_user": broken},
        {"authorize": lambda _, action, __: action != "write"},
    ],
    ids=["too late", "refused user", "failing load_user", "lost access"],
)
async def test_a_run_that_may_not_go_on_ends_as_interrupted(shop, db, options):
    await cut_off(shop, db)
    finished = []
    async with live(shop.handler, store=db, on_finish=finished.append, **options) as ann:
        answer = (await ann.history("c"))[1]
    assert summary([answer]) == [("Half a ", "interrupted")] and len(shop.seen) == 1
    assert [result.outcome for result in finished] == ["interrupted"]
    assert states_of(answer) == ["output-available"] and answer["metadata"]["usage"]["totalTokens"]


async def test_a_user_with_data_goes_on_only_through_load_user(shop, db, tmp_path):
    assert (
        "interrupted" in (await cut_off(shop, tmp_path / "b.db", auth=with_data))[-1]["errorText"]
    )
    options = {"auth": with_data, "load_user": lambda user_id: User(user_id, data="loaded")}
    await cut_off(shop, db, **options)
    shop.gates["stall"].set()
    async with live(shop.handler, store=db, **options) as ann:
        assert text_of(await final_answer(ann)) == "Half a sentence."
    assert [user.data for user, _ in shop.seen] == ["from auth", "from auth", "loaded"]


async def test_a_stop_ends_a_run_whose_agent_no_node_has(shop, puppet, db):
    async with live({"shop": shop.handler}, store=db) as ann:
        await (await ann.send("c", "do stall")).until(says(" a"))
    async with live({"other": puppet}, store=db) as ann:
        assert summary(await ann.history("c")) == ["do stall"]
        assert await ann.stop("c")
        assert summary(await ann.history("c"))[1] == ("Half a ", "interrupted")


async def test_without_a_hand_over_live_and_queued_runs_end_as_interrupted(shop, db):
    async with live(shop.handler, store=db, on_busy="queue") as ann:
        await (await ann.send("c", "do stall")).until(says(" a"))
        await ann.send("c", "do look")
        await ann.runtime.chats.shut_down(grace=0, hand_over=False)
    async with live(shop.handler, store=db) as ann:
        answers = summary(await ann.history("c"))[1::2]
    assert answers == [("Half a ", "interrupted"), ("", "interrupted")]


async def test_cancelling_the_runtime_hands_its_runs_over(shop, db):
    @asynccontextmanager
    async def cancelled_runtime():
        with anyio.CancelScope() as scope:
            async with Runtime(shop.handler, store=db, limits=Limits(shutdown_grace=0)) as runtime:
                yield runtime
                scope.cancel()
                await anyio.sleep_forever()

    async with cancelled_runtime() as runtime:
        await runtime.chats.start("c", "do stall", user=User("ann"))
        await shop.reached["stall"].wait()
    shop.gates["stall"].set()
    async with live(shop.handler, store=db) as ann:
        assert text_of(await final_answer(ann)) == "Half a sentence."


async def test_a_continuation_has_the_first_body_updated_by_the_answers(shop, db):
    async with live(shop.handler, store=db) as ann:
        paused = await say(ann, "c", "do pay", key="a-secret", tone="dry")
        assert "a-secret" not in str(paused)
    async with live(shop.handler, store=db) as ann:
        await ann.ask("c", decided(paused), tone="warm")
    assert shop.seen[-1][1] == {"key": "a-secret", "tone": "warm"} and shop.effects == ["pay"]
    assert "a-secret" not in stored(db)


@pytest.mark.parametrize("trigger", ["submit-message", "regenerate-message"])
async def test_a_body_is_erased_when_the_chat_moves_on_from_its_answer(shop, db, trigger):
    async with live(shop.handler, store=db) as ann:
        await ann.ask("c", "do fail", key="a-secret")
        assert "a-secret" in stored(db)
        question = (await ann.history("c"))[0] if trigger == "regenerate-message" else "do"
        await ann.ask("c", question, trigger=trigger)
        assert "a-secret" not in stored(db)


async def test_continue_goes_on_from_an_approved_calls_result(shop, oracle):
    async with live(shop.handler) as ann:
        failed = await decide(ann, "c", await say(ann, "c", "do pay fail", key=1), True)
        assert failed["metadata"]["outcome"] == "failed"
        request = {"trigger": "continue", "messageId": failed["id"]}
        chunks = await ann.ask("c", **request)
        _, answer = await ann.history("c")
        assert (text_of(chunks), answer["id"], shop.effects) == ("Done.", failed["id"], ["pay"])
        assert answer["parts"][: len(failed["parts"])] == failed["parts"]
        assert not answer["metadata"].get("errorText") and shop.seen[-1][1] == {"key": 1}
        status, text = await refusal(await ann.send("c", answer, **request))
        assert status == 409 and "complete" in text


async def test_only_a_last_answer_that_ended_early_can_be_continued(shop):
    async def refused(message):
        return (await refusal(await ann.send("c", trigger="continue", messageId=message["id"])))[1]

    async with live(shop.handler) as ann:
        assert "waits for" in await refused(paused := await say(ann, "c", "do pay"))
        start = await (await ann.send("c", "do stall")).until("start")
        assert "moved on" in await refused(paused)
        live_answer = {"id": start["messageId"]}
        assert "still being written" in await refused(live_answer)
        await ann.stop("c")
        continued = await ann.send("c", trigger="continue", messageId=live_answer["id"])
        assert "still being written" in await refused(live_answer)
        shop.gates["stall"].set()
        assert (await continued.rest())[-1]["type"] == "finish"
    assert len(shop.seen) == 3
