import pytest

from support.services import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service
