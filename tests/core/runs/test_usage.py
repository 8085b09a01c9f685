"""Each model call is on record once, however it ends."""

import datetime
import threading

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.composition import Runtime
from manywire.core import (
    Agent,
    Model,
    ModelError,
    ModelResponse,
    Summarize,
    Usage,
    UsageError,
    User,
    tool,
)
from support.chatting import decide, say
from support.files import on_disk, until
from support.mock_openai import CUT, DONE, delta, mock_openai, refusal, says
from support.puppets import anyone
from support.servers import MANYWIRE, command, live, serve
from support.usage import counts, recorded, until_estimate

pytestmark = pytest.mark.anyio
ANN = User("ann")
LONG = "some plain words " * 200
"""About 600 tokens."""


def billed(*words, read=100, written=10):
    used = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }
    return [*says(*words)[:-1], {**delta(), "choices": [], "usage": used}, DONE]


def at(mock):
    return ChatCompletionsModel("m", base_url=mock.url, api_key="k")


class Costs(Model):
    """Plays a script, and bills each call 100 tokens in and 10 out."""

    name = provider = "costs"

    def __init__(self, script):
        self.played = ScriptedModel(script)

    async def generate(self, request, output):
        response = await self.played.generate(request, output)
        return ModelResponse(response.finish_reason, Usage(100, 10))


@tool(needs_approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


async def test_a_call_has_its_user_chat_model_and_counts(any_store):
    began = datetime.datetime.now(datetime.UTC)
    async with (
        mock_openai(billed("Hi"), billed("Ho", read=200)) as mock,
        live({"support": Agent(at(mock))}, store=any_store) as server,
    ):
        answer = await say(server, "c", "Hello")
        between = datetime.datetime.now()
        await say(server.as_user("bob"), "d", "Hello")
        [call] = await recorded(server, user="ann")
        assert (call.user, call.chat_id, call.message_id) == ("ann", "c", answer["id"])
        assert (call.agent, call.model, call.purpose) == ("support", "m", "answer")
        assert (call.total_tokens, call.cached_tokens, call.reasoning_tokens) == (110, 60, 4)
        assert not call.estimated and began <= call.started_at <= between.astimezone()
        assert [c.user for c in await recorded(server)] == ["ann", "bob"]
        assert [c.user for c in await recorded(server, since=between)] == ["bob"]
        assert [c.user for c in await recorded(server, until=between)] == ["ann"]
        assert sum(await recorded(server), Usage()).input_tokens == 300


async def test_a_stop_is_estimated_and_continue_adds_only_its_own_call():
    results = []
    agent = Agent(Costs([[LONG, anyio.sleep_forever], "The end."]))
    async with live(agent, on_finish=results.append) as server:
        await server.send("c", LONG * 2)
        await until_estimate(server, 500)
        await server.stop("c")
        answer = (await server.history("c"))[-1]
        await say(server, "c", answer, trigger="continue", messageId=answer["id"])
        cut, whole = await recorded(server)
    assert cut.estimated and 1000 < cut.input_tokens < 1800 and 500 < cut.output_tokens < 900
    assert counts([whole]) == [(100, 10, False)]
    assert counts(result.usage for result in results) == counts([cut, whole])


async def test_a_pause_in_a_sub_agent_counts_no_call_twice():
    results = []
    helper = Agent(Costs([Call("pay"), "Paid."]), tools=[pay])
    agent = Agent(Costs([Call("ask", {"task": "Pay"}), "Done."]), tools=[helper.as_tool("ask", "")])
    async with live(agent, on_finish=results.append) as server:
        answer = await decide(server, "c", await say(server, "c", "Go"), True)
        assert counts(await recorded(server)) == [(100, 10, False)] * 4
    assert answer["metadata"]["usage"]["totalTokens"] == 440
    assert [result.usage for result in results] == [Usage(200, 20)] * 2


async def test_a_refused_request_is_free_and_a_broken_or_uncounted_one_is_estimated():
    busy = refusal(429, "Slow down", {"retry-after": "0"})
    replies = busy, billed("One"), [delta(content=LONG), CUT], says(LONG), refusal(401, "No")
    async with mock_openai(*replies) as mock, live(Agent(at(mock))) as server:
        outcomes = [(await say(server, chat, "Hello"))["metadata"]["outcome"] for chat in "abcd"]
        calls = await recorded(server)
    assert outcomes == ["completed", "failed", "completed", "failed"]
    assert [(c.chat_id, c.estimated) for c in calls] == [("a", False), ("b", True), ("c", True)]
    assert all(500 < call.output_tokens < 900 for call in calls[1:])


async def test_a_failure_that_was_billed_counts_as_billed():
    failure = ModelError("Empty", retryable=True, retry_after=0, usage=Usage(50, 1))
    async with live(Agent(Costs([failure, "Hi"]))) as server:
        answer = await say(server, "c", "Hello")
        assert counts(await recorded(server)) == [(50, 1, False), (100, 10, False)]
    assert answer["metadata"]["usage"]["totalTokens"] == 161


async def test_summaries_and_titles_are_on_record():
    compaction = Summarize(Costs(lambda request: "They talked."))
    agent = Agent(Costs(lambda request: "Fine."), context_window=1500, compaction=compaction)
    async with live(agent, title_model=Costs(["A title"])) as server:
        for _ in range(3):
            await say(server, "c", LONG)
        calls = await recorded(server, user="ann")
        assert (await server.json("GET", "/c"))["title"] == "A title"
    purposes = [call.purpose for call in calls]
    assert purposes.count("answer") == 3 and purposes.count("title") == 1
    assert purposes.count("summary") == len(compaction.model.played.requests) > 0
    assert set(counts(calls)) == {(100, 10, False)}


async def test_a_tool_adds_a_call_of_its_own_even_from_a_thread_after_a_stop():
    started, stopped = anyio.Event(), threading.Event()

    async def handler(ctx):
        def work():
            anyio.from_thread.run_sync(started.set)
            stopped.wait(30)
            ctx.add_usage(Usage(2**70, 3), "odd\0\ud800")

        ctx.add_usage(Usage(7, 0), "embedder")
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True)

    async with live(handler) as server:
        await server.send("c", "Go")
        await started.wait()
        await server.stop("c")
        stopped.set()
        await until_estimate(server, 0)
        assert [call.model for call in await recorded(server)] == ["embedder", "odd??"]


APP = """
import os
from manywire.composition import Runtime, load_model
from manywire.core import Agent

runtime = Runtime(Agent(load_model("openai-chat:m")), store=os.environ["STORE"])
"""


@pytest.mark.parametrize("has_output", [False, True])
async def test_a_call_that_a_crash_cut_is_estimated(has_output, tmp_path, db):
    (tmp_path / "app.py").write_text(APP)
    first = [*[delta(content=LONG)] * has_output, anyio.sleep_forever]
    async with mock_openai(first, billed("Done.")) as mock:
        env = {"STORE": str(db), "OPENAI_BASE_URL": mock.url, "OPENAI_API_KEY": "k"}
        async with (
            serve("app:runtime", cwd=tmp_path, env=env) as server,
            live({"other": Agent(at(mock))}, store=db) as reader,
        ):
            await server.send("c", LONG)
            await until(lambda: mock.bodies)
            await until_estimate(reader, 500 if has_output else -1)
            server.process.kill()
        async with serve("app:runtime", cwd=tmp_path, env=env) as server:
            await (await server.resume("c")).rest()
            server.process.kill()
    async with live(Agent(Costs([])), store=db) as reader:
        cut, whole = await recorded(reader, user="local")
    assert cut.estimated and cut.input_tokens > 500 and (cut.output_tokens > 500) == has_output
    assert counts([whole]) == [(100, 10, False)]


async def test_the_record_outlasts_its_chat_and_loses_an_erased_users_id(tmp_path):
    db = tmp_path / "db"
    async with live(Agent(Costs(lambda request: "Hi")), store=db) as server:
        chats, carol = server.runtime.chats, server.as_user("carol-4217")
        await say(carol, "c", "Hello")
        await say(server, "d", "Hello")
        assert (await carol.call("DELETE", "/c")).status == 204
        await chats.purge(datetime.timedelta(0))
        assert len(await recorded(server, user="carol-4217")) == 1
        await chats.erase_user("carol-4217")
        assert [call.user[:6] for call in await recorded(server)] == ["erased", "ann"]
        assert b"carol-4217" not in on_disk(db.parent)
        assert await chats.purge_usage(datetime.timedelta(days=1)) == 0
        assert await chats.purge_usage(datetime.timedelta(0)) == 2
        assert await recorded(server) == []


async def test_an_erased_users_calls_can_stay_in_a_tenants_sum():
    async with live(Agent(Costs(lambda request: "Hi"))) as server:
        for name in ("carol", "dave"):
            await say(server.as_user(name), name, "Hello")
            await server.runtime.chats.erase_user(name, usage_to="tenant:acme")
        assert [call.chat_id for call in await recorded(server, user="tenant:acme")] == [
            "carol",
            "dave",
        ]


async def test_an_export_has_the_users_calls_also_in_a_deleted_chat():
    async with live(Agent(Costs(lambda request: "Hi")), authorize=anyone) as server:
        bob = server.as_user("bob")
        for client, chat in ((server, "kept"), (bob, "gone"), (server, "gone")):
            await say(client, chat, "Hello")
        await bob.call("DELETE", "/gone")
        kept, gone = [chat async for chat in server.runtime.chats.export_user("ann")]
    assert (kept["id"], gone["id"], gone["messages"]) == ("kept", "gone", [])
    assert kept.keys() == gone.keys()
    assert [call["totalTokens"] for call in kept["usage"] + gone["usage"]] == [110, 110]
    assert kept["usage"][0]["messageId"] == kept["messages"][1]["id"]


async def test_a_long_record_is_read_in_pages_and_copied(db, postgres):
    async def handler(ctx):
        for number in range(1, 2101):
            ctx.add_usage(Usage(number, 0), "m")

    async with Runtime(handler, store=db) as runtime:
        await (await runtime.chats.start("c", "Go", user=ANN)).result()
    async with command(MANYWIRE, "copy", db, target := postgres.new_database()) as process:
        assert await process.wait() == 0
    async with live(handler, store=target) as server:
        assert [call.input_tokens for call in await recorded(server)] == [*range(1, 2101)]


@pytest.mark.parametrize(
    ("options", "cause"), [({"user": ANN}, "user is a str"), ({"since": 5}, "since is a datetime")]
)
async def test_a_wrong_argument_is_named(options, cause):
    async with live(Agent(Costs([]))) as server:
        with pytest.raises(UsageError, match=cause):
            await recorded(server, **options)
