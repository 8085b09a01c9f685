"""Paused agents go on after a restart, also those that manywire 0.1.0 stored."""

import shutil
from pathlib import Path

import pytest

from support import released_frameworks
from support.chatting import decide, say
from support.released_frameworks import handler, ran
from support.servers import live

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["0.1.0", "this version"])
async def server(request, tmp_path):
    path = tmp_path / "chats.db"
    if request.param == "0.1.0":
        shutil.copy(Path(__file__).with_name("fixtures") / "0.1.0.db", path)
    else:
        await released_frameworks.fill(path)
    ran.clear()
    async with live(handler, store=path) as server:
        yield server


def last_text(message):
    return [part["text"] for part in message["parts"] if part["type"] == "text"][-1]


@pytest.mark.parametrize("chat", ["plain", "transcript"])
async def test_a_paused_graph_goes_on_and_repeats_no_node(server, chat):
    answer = await decide(server, chat, (await server.history(chat))[-1], True)
    assert last_text(answer).endswith("|ask|Noted. first|beside|ask|beside")
    assert last_text(answer).startswith("first|Noted.|")
    assert ran == []


async def test_a_graphs_state_carries_over(server):
    assert last_text(await say(server, "plain", "next")).endswith(" first|beside|next|beside")


async def test_a_paused_pydantic_ai_agent_goes_on(server):
    answer = await decide(server, "pydantic", (await server.history("pydantic"))[-1], True)
    assert (last_text(answer), ran) == ('{"wipe":"wiped"}', ["wipe"])
