import pytest

from support.ag_ui import CLIENTS, comparable, open_ag_ui
from support.puppets import open_responses, puppet  # noqa: F401
from support.shop import Shop


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def clients(anyio_backend):
    async with open_ag_ui() as clients:
        yield clients


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def assert_as_stored(clients):
    """Check that a thread holds what a new client is given as a snapshot."""

    async def check(thread, server, chat="c"):
        fresh = await (await clients.thread(chat, server)).connect()
        assert comparable(thread.messages) == comparable(fresh.messages)
        assert thread.interrupts == fresh.interrupts

    return check
