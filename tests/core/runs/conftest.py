import pytest

from support.puppets import ann, anyio_backend, open_responses, puppet  # noqa: F401
from support.shop import Shop


@pytest.fixture
def shop():
    return Shop()
