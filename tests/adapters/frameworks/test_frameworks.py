"""What holds for both frameworks: the same agent in each, on their own OpenAI clients."""

import re

import anyio
import pytest
from structlog.testing import capture_logs

from support.chatting import as_sent, assert_done, calls_of, click, decide, say, states_of
from support.frameworks import (
    answers,
    scene,
    shown,
    wants,
    with_langgraph,
    with_langgraph_per_call,
    with_pydantic_ai,
)
from support.mock_openai import delta, refusal
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[with_pydantic_ai, with_langgraph])
def build(request):
    return request.param


asking = pytest.mark.parametrize(
    "build", [with_pydantic_ai, with_langgraph, with_langgraph_per_call]
)


async def test_text_calls_and_usage_come_through(build, oracle):
    replies = (
        wants(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})),
        wants(("weather", {"city": "Lima"})),
        answers("All ", "mild."),
        answers("Welcome."),
    )
    async with scene(build, *replies) as it, live(it.handler()) as server:
        chat = await oracle.chat("c", server, version="5.0.299", auto=True)
        state = await chat.send("Weather?")
        assert_done(state, await server.history("c"), "All mild.")
        assert (state["requests"], state["toolCalls"]) == (1, [])
        answer = state["messages"][-1]
        kinds = " ".join(part["type"] for part in answer["parts"]).replace("tool-", "")
        assert kinds == "step-start weather weather step-start weather step-start text"
        assert [(c["input"]["city"], c["output"]) for c in calls_of(answer)] == [
            (city, {"degrees": 21}) for city in ("Oslo", "Rome", "Lima")
        ]
        assert answer["metadata"]["model"] == "mock-1"
        assert answer["metadata"]["usage"] == {
            "inputTokens": 7,
            "outputTokens": 2,
            "totalTokens": 9,
        }

        assert_done(await chat.send("Thanks"), await server.history("c"), "Welcome.")
        result = ("tool", '{"degrees":21}')
        assert shown(it.model) == [
            *[("system", "Be brief."), ("user", "Weather?")],
            *[("assistant", None), result, result, ("assistant", None), result],
            *[("assistant", "All mild."), ("user", "Thanks")],
        ]


async def test_the_stored_history_is_all_that_the_agent_knows(build):
    async with scene(build, lambda _: answers("Hm.")) as it, live(it.handler()) as server:
        first, second = user("one"), user("two")
        await server.ask("a", first)
        await server.ask("a", second)
        await server.ask("b", "other")
        assert shown(it.model)[1:] == [("user", "other")]
        await server.ask("a", second, trigger="regenerate-message")
        assert shown(it.model)[1:] == [("user", "one"), ("assistant", "Hm."), ("user", "two")]
        await server.ask("a", user("edited", first["id"]), messageId=first["id"])
        assert shown(it.model)[1:] == [("user", "edited")]


async def test_attachments_reach_the_model_and_links_are_not_fetched(build):
    async with scene(build, answers("Seen.")) as it, live(it.handler()) as server:
        message, image = user("Look"), "data:image/png;base64,iVBORw0KGgo="
        message["parts"] += [
            {"type": "file", "mediaType": "image/png", "url": image},
            {"type": "file", "mediaType": "text/csv", "url": "data:text/csv,a%2Cb"},
            {"type": "file", "mediaType": "application/pdf", "url": f"{it.model.origin}/a.pdf"},
        ]
        assert text_of(await server.ask("c", message)) == "Seen."
        text, picture, table, link = shown(it.model)[-1][1]
        assert (text["text"], picture["image_url"]["url"]) == ("Look", image)
        assert "a,b" in table["text"]
        assert "only a link" in link["text"]


@asking
@pytest.mark.parametrize(("over", "version"), [("http", "6.0.0"), ("ws", "7.1.21")])
async def test_the_stock_client_decides(build, oracle, over, version):
    replies = (
        wants(("wipe", {"path": "a"}), ("weather", {"city": "Oslo"}), ("wipe", {"path": "b"})),
        wants(("wipe", {"path": "c"})),
        answers("Done."),
    )
    async with scene(build, *replies) as it, live(it.handler()) as server:
        chat = await oracle.chat("c", server, over=over, version=version, auto=True)
        state = await chat.send("Tidy up")
        assert state["messages"] == as_sent(await server.history("c"))
        assert set(it.tools.ran) <= {"Oslo"}
        state = await click(chat, await click(chat, state, True, False), True)
        assert_done(state, await server.history("c"), "Done.")
        assert sorted(it.tools.ran) == ["Oslo", "a", "c"]
        assert state["requests"] == 3
        assert states_of(state["messages"][-1]) == [
            *["output-available", "output-available", "output-denied", "output-available"]
        ]
        roles = " ".join(role for role, _ in shown(it.model))
        assert roles == "system user assistant tool tool tool assistant tool"


@asking
async def test_an_approval_survives_a_restart_and_runs_the_stored_input_once(build, tmp_path):
    replies = wants(("wipe", {"path": "a"}), ("wipe", {"path": "b"})), answers("Done.")
    async with scene(build, *replies) as it:
        async with live(it.handler(), store=tmp_path / "db") as server:
            await server.ask("c", "Tidy up")
        async with live(it.handler(), store=tmp_path / "db") as server:
            asked = (await server.history("c"))[-1]
            answer = await decide(server, "c", asked, True, False)
            again = await server.send("c", asked, messageId=asked["id"])
            assert (again.status, "decided" in await again.response.text()) == (409, True)
    assert (answer["id"], text_of(answer), it.tools.ran) == (asked["id"], "Done.", ["a"])
    assert "Too risky" in str(shown(it.model))


async def test_a_pause_that_the_user_leaves_runs_nothing(build):
    replies = wants(("wipe", {"path": "a"})), answers("Fine.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        await server.ask("c", "Tidy up")
        assert text_of(await say(server, "c", "Never mind")) == "Fine."
    assert it.tools.ran == []
    assert [role for role, _ in shown(it.model)] == ["system", "user", "assistant", "tool", "user"]


async def test_only_errors_meant_for_clients_reach_them(build):
    cities = ("Secret", "Atlantis", ["a list"])
    replies = wants(*(("weather", {"city": city}) for city in cities)), answers("Sorry.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        with capture_logs() as logs:
            chunks = await server.ask("c", "Weather?")
        masked, meant, invalid = (c["errorText"] for c in calls_of((await server.history("c"))[-1]))
    assert text_of(chunks) == "Sorry."
    assert "hunter2" not in str(chunks)
    (entry,) = logs
    assert "hunter2" in entry["exception"]
    assert masked == f"An error occurred (reference {entry['reference']})."
    assert meant == "It sank."
    assert "valid string" in invalid
    if build is with_pydantic_ai:
        assert "hunter2" not in str(shown(it.model))


async def test_input_that_is_not_json_runs_nothing(build, oracle):
    replies = wants(("weather", "city: Oslo")), answers("Oops."), answers("Again.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        chat = await oracle.chat("c", server, auto=True)
        state = await chat.send("Weather?")
        assert states_of(state["messages"][-1]) == ["output-error"]
        assert (state["requests"], state["status"], it.tools.ran) == (1, "ready", [])
        assert (await chat.send("Again"))["status"] == "ready"


async def test_a_failed_model_call_is_masked(build):
    async with scene(build, refusal(500, "key sk-1")) as it, live(it.handler()) as server:
        ending = (await server.ask("c", "Hi"))[-1]
    assert re.fullmatch(
        r"The model is not available\. [\w ]+\(reference \w+\)\.", ending["errorText"]
    )


async def test_stop_reaches_the_model_and_the_tools(build):
    stalls = [delta(role="assistant"), delta(content="Let me"), anyio.sleep_forever]
    replies = stalls, wants(("weather", {"city": "Slow"})), answers("Back.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        for kind, reached in (
            ("text-delta", it.model.dropped),
            ("tool-input-available", it.tools.cleaned_up),
        ):
            running = await server.send("c", "Go")
            await running.until(kind)
            while kind != "text-delta" and not it.tools.ran:
                await anyio.lowlevel.checkpoint()
            assert await server.stop("c")
            assert (await running.rest())[-1]["type"] == "abort"
            await reached.wait()
        assert text_of(await say(server, "c", "And now?")) == "Back."
    assert ("assistant", "Let me") in shown(it.model)


async def test_a_finished_stage_is_not_run_again_after_a_later_one_pauses(build):
    replies = answers("Plan."), wants(("wipe", {"path": "a"})), answers("Done.")
    async with scene(build, *replies) as it:
        agent, results = it.handler(), []

        async def handler(ctx):
            results.append(await agent(ctx))
            results.append(await agent(ctx, "Carry it out"))

        async with live(handler) as server:
            await decide(server, "c", await say(server, "c", "Go"), True)
    assert [(r.text, r.output, r.usage.total_tokens) for r in results] == [
        (text, text, 9) for text in ("Plan.", "Plan.", "Done.")
    ]
    assert shown(it.model)[1:4] == [
        ("user", "Go"),
        ("assistant", "Plan."),
        ("user", "Carry it out"),
    ]
