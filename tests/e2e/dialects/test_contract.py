"""The same handlers give the same answers in every dialect, as each real client reads them."""

import pytest

from support.ag_ui import open_ag_ui
from support.contract_app import ODD_TEXT, handler
from support.dialects import ACPX, AGUI, OpenAI, Seen, UseChat
from support.files import until
from support.oracle import open_oracle
from support.servers import live

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def clients():
    async with live(handler) as server, open_oracle() as oracle, open_ag_ui() as ag_ui:
        yield {
            "useChat": UseChat(oracle, server),
            "ag-ui": AGUI(ag_ui, server, "ag-ui"),
            "copilotkit": AGUI(ag_ui, server, "copilotkit"),
            "acpx": ACPX(),
            "openai": OpenAI(server),
        }


@pytest.fixture(params=["useChat", "ag-ui", "copilotkit", "acpx", "openai"])
def client(request, clients):
    return clients[request.param]


def shown(client, *calls):
    """In Chat Completions the server's tools run unseen."""
    return [] if isinstance(client, OpenAI) else list(calls)


async def test_raw_chunks_keep_their_text_and_their_parts_apart(client):
    assert await client.ask("chunks") == Seen(f"{ODD_TEXT}\n\nBeside.")


async def test_reasoning_parallel_tools_and_a_sub_agent(client):
    calls = shown(
        client,
        ("weather", {"city": "Oslo"}, True),
        ("weather", {"city": "Atlantis"}, False),
        ("scout", {"task": "Go"}, True),
    )
    expected = Seen("Looking.\n\navailable error available", "Two at once.", calls)
    assert await client.ask("tools") == expected


@pytest.mark.parametrize("approve", [True, False])
async def test_a_call_runs_only_if_the_user_approves(client, approve):
    runs = approve and not isinstance(client, OpenAI)  # That API has no way to approve.
    text = f"May I?\n\n{'available' if runs else 'denied'}"
    calls = shown(client, ("wipe", {"folder": "/old"}, runs))
    assert await client.ask("approval", approve) == Seen(text, calls=calls)


async def test_a_failure_keeps_the_text_and_names_only_its_kind(client):
    seen = await client.ask("failure")
    assert seen.text == "So far"
    assert seen.error.startswith("The API key was refused") and "sk-secret" not in seen.error


async def test_stopping_ends_the_handler(client, tmp_path):
    await client.stop(f"wait {tmp_path / 'ended'}")
    await until((tmp_path / "ended").exists)
