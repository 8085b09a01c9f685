"""Each example pauses in this process, and goes on in a sidecar that shares its store."""

import runpy

import pytest

from manywire.core import User
from support.chatting import assert_done, click, data_of, states_of
from support.servers import ROOT, live

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("name", "text", "data"),
    [
        ("mcp_tools", "There are now 2 notes.", []),
        ("pydantic_ai_agent", "Saved: Buy milk", ["data-saved"]),
        ("langgraph_agent", "Note to self: Buy milkSaved.", ["data-saved"]),
    ],
)
async def test_an_example_is_approved_after_a_restart(name, text, data, oracle, tmp_path):
    store = tmp_path / "chats.db"
    handler = runpy.run_path(f"{ROOT}/examples/{name}.py")["handler"]
    async with live(handler, store=store, auth=lambda _: User("local")) as server:
        paused = await (await oracle.chat("c", server)).send("Buy milk")
    assert states_of(paused["messages"][-1])[-1] == "approval-requested"

    arguments = [f"examples.{name}:handler", "--store", store]
    chat = await oracle.chat("c", sidecar=arguments, messages=paused["messages"], auto=True)
    state = await click(chat, paused, True)
    assert_done(state, await chat.history(), text)
    assert [kind for kind, _ in data_of(state["messages"][-1])] == data
