"""Reasoning goes back to a Responses server wherever that is valid, and nowhere else."""

import itertools

import anyio
import pytest

from manywire.adapters.models.responses import ResponsesModel
from manywire.core import Agent, tool
from support.chatting import decide, say
from support.cluster import eventually
from support.mock_openai import Status, mock_openai, refusal
from support.mock_responses import StrictResponses, function_call, message, responds, thought
from support.model_runs import ask, parts
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


@tool(needs_approval=True)
async def wipe() -> str:
    """Erase it all."""
    return "Erased"


def scripted(*replies):
    """Return a strict server that plays these replies, and then plain answers."""
    script = iter(replies)
    return StrictResponses(lambda _: next(script, None) or [thought(), message("Fine")])


def model_of(mock, name="mock", **options):
    return ResponsesModel(name, base_url=mock.url, **options)


def reasoning_in(body):
    return [item for item in body["input"] if item.get("type") == "reasoning"]


async def test_it_lasts_through_steps_a_pause_a_restart_and_turns(weather, tmp_path):
    steps = [
        [thought("Look"), message("Looking", phase="commentary"), function_call("weather")],
        [thought(), thought("Ask"), function_call("wipe")],
        [thought(), message("Done", phase="final_answer")],
    ]
    async with mock_openai(strict := scripted(*steps)) as mock:

        def start():
            agent = Agent(model_of(mock), tools=[weather.tool, wipe])
            return live(agent, store=str(tmp_path / "chats.db"))

        async with start() as server:
            paused = await say(server, "chat", "Go")
        async with start() as server:
            await decide(server, "chat", paused, True)
            assert text_of(await say(server, "chat", "Thanks")) == "Fine"
    assert strict.faults == []
    sent = [item for item in mock.bodies[-1]["input"] if "id" in item]
    for ours, theirs in zip(sent, itertools.chain(*steps), strict=True):
        assert theirs.items() >= ours.items() and theirs.keys() - ours.keys() <= {"status"}


async def test_a_step_that_a_shutdown_cut_is_asked_again_with_the_earlier_ones(weather, tmp_path):
    first = [thought("Look"), function_call("weather")]
    cut = [*responds(thought("Hm"), message("Half a sentence"))[:-2], anyio.sleep_forever]
    async with mock_openai(strict := scripted(first, cut)) as mock:
        agent, store = Agent(model_of(mock), tools=[weather.tool]), str(tmp_path / "chats.db")
        async with live(agent, store=store) as server:
            await (await server.send("chat", "Go")).until("text-delta")
        async with live(agent, store=store) as server:

            async def has_ended():
                return text_of((await server.history("chat"))[-1]) == "Fine"

            await eventually(has_ended)
    assert (reasoning_in(mock.bodies[-1]), strict.faults) == (first[:1], [])


WHOLE = responds(
    thought("Let me"), message("One moment"), thought(), function_call("weather", '{"city": "A"}')
)


@pytest.mark.parametrize("length", range(1, len(WHOLE)))
@pytest.mark.parametrize("ending", ["stop", "failure"])
async def test_a_step_that_ends_at_any_event_leaves_a_valid_chat(length, ending, weather):
    first, has_sent = [thought("Look"), function_call("weather")], anyio.Event()

    async def hang():
        has_sent.set()
        await anyio.sleep_forever()

    cut = [*WHOLE[:length], *([hang] if ending == "stop" else [])]
    async with (
        mock_openai(strict := scripted(first, cut)) as mock,
        live(Agent(model_of(mock), tools=[weather.tool], retries=0)) as server,
    ):
        events = await server.send("chat", "Go")
        if ending == "stop":
            await has_sent.wait()
            await server.stop("chat")
        await events.rest()
        assert text_of(await say(server, "chat", "Go on")) == "Fine"
    assert (reasoning_in(mock.bodies[-1])[0], strict.faults) == (first[0], [])


@pytest.mark.parametrize("lost", range(4))
async def test_a_step_that_has_lost_any_part_is_valid(lost, weather):
    async with mock_openai(strict := scripted(WHOLE)) as mock:
        answer = (await ask(model_of(mock), tools=[weather.tool], max_steps=1)).message.to_wire()
        del answer["parts"][1 + lost]
        result = await ask(model_of(mock), [user("Go"), answer, user("And?")])
    assert (result.message.text, strict.faults) == ("Fine", [])
    assert len(reasoning_in(mock.bodies[-1])) == (lost >= 2)


@pytest.mark.parametrize("change", ["model", "server", "setting"])
async def test_it_does_not_go_where_it_cannot_be_read(change):
    strict = scripted([thought("Hm"), message("Hi", phase="final_answer")])
    async with mock_openai(strict) as mock, mock_openai(strict) as other:
        answer = (await ask(model_of(mock))).message.to_wire()
        model = {
            "model": model_of(mock, "another"),
            "server": model_of(other),
            "setting": model_of(mock, send_reasoning=False),
        }[change]
        await ask(model, [user("Go"), answer, user("And?")])
    assert [*mock.bodies, *other.bodies][1]["input"][1:-1] == [
        {"type": "message", "role": "assistant", "content": "Hi", "phase": "final_answer"}
    ]


@pytest.mark.parametrize(
    "refused",
    [
        refusal(400, "The encrypted content gAAA...DQ== could not be verified."),
        Status(400, {"error": {"code": "invalid_encrypted_content"}}),
        refusal(404, "Item with id 'rs_1' not found."),
    ],
)
async def test_refused_reasoning_costs_one_request_and_only_that_reasoning(refused):
    stale, later, elsewhere = thought("Old"), thought("New"), thought("Other")
    strict = scripted(*([item, message("Hi")] for item in (stale, elsewhere, later)))
    async with mock_openai(lambda b: refused if stale in b["input"] else strict(b)) as mock:
        model = model_of(mock)
        async with live(Agent(model)) as server:
            for chat in "abaab":
                assert text_of(await say(server, chat, "Go")) in ("Hi", "Fine")
    sent = [reasoning_in(body) for body in mock.bodies]
    assert (sent, strict.faults) == ([[], [], [stale], [], [later], [elsewhere]], [])


@pytest.mark.parametrize("ends_items_last", [False, True])
async def test_plain_reasoning_of_another_server_is_shown_and_goes_back(ends_items_last, weather):
    content = [{"type": "reasoning_text", "text": "I should look."}]
    raw = thought(content=content, encrypted_content="")
    unreadable = thought("Only a summary", encrypted_content=None)
    replies = responds(unreadable, raw, function_call("weather")), responds(message("Sunny"))
    if ends_items_last:
        replies[0][:-1] = sorted(replies[0][:-1], key=lambda event: event["type"].endswith("done"))
    async with mock_openai(*replies) as mock:
        result = await ask(model_of(mock), tools=[weather.tool])
    assert [p["text"] for p in parts(result, "reasoning")] == ["Only a summary", "I should look."]
    [sent] = reasoning_in(mock.bodies[1])
    assert sent == {"type": "reasoning", "id": raw["id"], "summary": [], "content": content}


async def test_metadata_of_the_wrong_types_is_passed_over():
    kept = {"responses": {"origin": [], "index": "0", "id": 5, "phase": {}, "other": 1}}
    part = {"type": "text", "text": "Hi", "providerMetadata": kept}
    async with mock_openai(strict := scripted()) as mock:
        answer = user("") | {"role": "assistant", "parts": [part]}
        result = await ask(model_of(mock), [user("Go"), answer, user("And?")])
    assert (result.message.text, strict.faults) == ("Fine", [])
