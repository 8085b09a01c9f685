import pytest

from support.puppets import SOCKET_SERVERS, Puppet, open_responses  # noqa: F401


@pytest.fixture
def puppet():
    return Puppet()


@pytest.fixture(params=SOCKET_SERVERS)
def server(request):
    """Which server takes the WebSockets: the ASGI app, or the plain `websockets` one."""
    return request.param
