import pytest

from support.puppets import Puppet, open_responses  # noqa: F401
from support.servers import live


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
