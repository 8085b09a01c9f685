import gc
import shutil
from pathlib import Path

import pytest

from support.oracle import open_oracle
from support.ports import reserved_port
from support.services import Postgres

# These need a model hub, and scripts/test-real runs them.
collect_ignore = ["real"]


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


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture
def db(tmp_path):
    return tmp_path / "chats.db"


@pytest.fixture(params=["sqlite", "postgres"])
def any_store(request, db):
    return db if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def version_1(tmp_path):
    """A copy of the store that make_fixture.py wrote at schema version 1."""
    fixture = Path(__file__).with_name("adapters") / "stores/fixtures/version-1.db"
    return shutil.copy(fixture, tmp_path / "old.db")
