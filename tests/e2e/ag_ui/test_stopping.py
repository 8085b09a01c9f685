"""CopilotKit's stop names a run, and may arrive after the next one has been sent."""

import pytest

from support.cluster import says, summary
from support.cluster_app import handler
from support.servers import live
from support.wire import Events

pytestmark = pytest.mark.anyio


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    async with live(handler, on_busy="queue") as server:
        yield server


async def post(server, route, body):
    url = f"{server.url}/copilotkit/agent/default/{route}"
    return await server.session.post(url, json=body, headers=server.headers)


async def run(server, run_id, text):
    messages = [{"id": f"{run_id}-message", "role": "user", "content": text}]
    body = {"threadId": "c", "runId": run_id, "messages": messages}
    return Events(await post(server, "run", body))


async def stop(server, body):
    return (await (await post(server, "stop/c", body)).json())["stopped"]


async def test_a_stop_spares_the_runs_after_the_one_that_it_names(server, tmp_path):
    await (await run(server, "first", "hold never")).until(says("before"))
    second = await run(server, "second", "hold go")
    assert await stop(server, {"runId": "first"})
    await second.until(says("before"))
    assert not await stop(server, {"runId": "first"})
    (tmp_path / "go").touch()
    await second.rest()
    answers = summary(await server.history("c"))[1::2]
    assert answers == [("before ", "stopped"), ("before after", "completed")]


@pytest.mark.parametrize("body", [None, {"runId": "of a tab that joined"}])
async def test_a_stop_that_names_no_turn_stops_the_chat(server, body):
    await (await run(server, "first", "hold never")).until(says("before"))
    assert await stop(server, body)
