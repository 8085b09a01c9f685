import pytest

from support.puppets import anyio_backend, open_responses, puppet  # noqa: F401
from support.services import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture
def db(tmp_path):
    return tmp_path / "chats.db"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, db):
    return db if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
