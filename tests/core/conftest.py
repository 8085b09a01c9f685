import pytest
import structlog.testing

from support.clients import open_fold


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def fold():
    with open_fold() as fold:
        yield fold


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as entries:
        yield entries


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay():
        paid.append(1)
        return "paid"

    return pay
