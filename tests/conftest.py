import gc

import pytest

from support.oracle import open_oracle
from support.ports import reserved_port


def pytest_collection_finish():
    # A collection that walks all that the tests import would stall servers past their deadlines.
    gc.collect()
    gc.freeze()


@pytest.fixture
def anyio_backend():
    """Servers and their clients run on asyncio. tests/core adds trio."""
    return "asyncio"


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@pytest.fixture
async def oracle():
    async with open_oracle() as oracle:
        yield oracle
