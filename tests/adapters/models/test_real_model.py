"""A real model answers the stock client over every transport.

Collected only if OPENAI_BASE_URL is set and MANYWIRE_REAL_MODEL has the name of a model there.
"""

import os
from pathlib import Path

import pytest

from support.servers import serve

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(600)]

MODEL = f"openai:{os.environ.get('MANYWIRE_REAL_MODEL')}"
APP = ("real_app:handler", "--store", "memory", "--model", MODEL)
HERE = Path(__file__).parent


async def converse(chat):
    """Ask two questions, of which the second needs the first, and give the client's messages."""
    for question, fact in [
        ("What is the capital of France?", "Paris"),
        ("And of Italy?", "Rome"),
    ]:
        state = await chat.send(question)
        assert (state["status"], state["error"]) == ("ready", None)
        answer = state["messages"][-1]
        text = "".join(part["text"] for part in answer["parts"] if part["type"] == "text")
        print(f"{question} -> {text!r} {answer['metadata']['usage']}")
        assert fact in text
        assert answer["metadata"]["usage"]["outputTokens"] > 0
    assert [data["type"] for data in state["data"]] == ["data-agent-state"] * 2
    return state["messages"]


@pytest.mark.parametrize("over", ["http", "ws"])
async def test_over_a_socket(oracle, over):
    async with serve(*APP, cwd=HERE) as server:
        messages = await converse(await oracle.chat("chat", server, over=over))
        assert await server.history("chat") == messages


async def test_over_a_sidecars_pipes(oracle):
    chat = await oracle.chat("chat", sidecar=APP, cwd=HERE)
    messages = await converse(chat)
    assert await chat.history() == messages
