import pytest

from support.puppets import Puppet, open_responses  # noqa: F401
from support.servers import live
from support.shop import Shop


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture
async def ann(puppet):
    async with live(puppet) as client:
        yield client


@pytest.fixture
def anyio_backend():
    """These tests start servers, which run on asyncio."""
    return "asyncio"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "chats.db"
