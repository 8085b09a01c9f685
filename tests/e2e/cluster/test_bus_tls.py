"""Which TLS set-ups keep a bus from starting."""

import subprocess

import psutil
import pytest

from manywire.adapters.buses.redis import RedisBus
from manywire.core import UsageError
from support.services import PASSWORD, Redis

pytestmark = pytest.mark.anyio

TRUST, IDENTITY = "ssl_ca_certs=cert.pem", "ssl_certfile=cert.pem&ssl_keyfile=key.pem"


class MutualRedis(Redis):
    """One self-signed certificate is the server's, the client's and the authority."""

    def prepare(self):
        make = """openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1"""
        subprocess.run(make.split(), cwd=self.folder, check=True, capture_output=True)
        flags = f"""--port 0 --tls-port {self.port} --tls-cert-file cert.pem
            --tls-key-file key.pem --tls-ca-cert-file cert.pem"""
        return [*super().prepare(), *flags.split()]


@pytest.fixture(scope="module")
def server():
    with MutualRedis() as service:
        yield service


@pytest.fixture
def start(server, monkeypatch):
    monkeypatch.chdir(server.folder)

    async def start(query, host="127.0.0.1", port=server.port):
        async with (bus := RedisBus(f"rediss://:{PASSWORD}@{host}:{port}?{query}")).open():
            return bus.is_connected

    return start


async def test_a_sound_set_up_starts_whether_or_not_the_server_is_up(start, port):
    assert await start(f"{TRUST}&{IDENTITY}")
    assert not await start(f"{TRUST}&{IDENTITY}", port=port)


async def test_its_sockets_are_closed_when_it_is(start, server):
    def sockets():
        return {c.laddr for c in psutil.Process().net_connections() if server.port in c.raddr}

    before = sockets()
    assert await start(f"{TRUST}&{IDENTITY}")
    assert sockets() == before


@pytest.mark.parametrize(
    ("query", "host", "cause"),
    [
        (IDENTITY, "127.0.0.1", "self.signed certificate"),
        (f"{TRUST}&{IDENTITY}", "localhost", "not valid for 'localhost'"),
    ],
)
async def test_a_server_that_cannot_be_verified_is_refused(start, query, host, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        await start(query, host)
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("ssl_ca_certs=typo.pem", "typo.pem.*No such file"),
        ("ssl_certfile=cert.pem&ssl_keyfile=typo.pem", "typo.pem.*No such file"),
        ("ssl_ca_certs=key.pem", "key.pem.*no certificate"),
        ("ssl_keyfile=key.pem", "certfile should be"),
        ("ssl_cert_reqs=maybe", "unknown parameter"),
    ],
)
async def test_unusable_settings_are_refused_with_the_server_down(start, port, query, cause):
    with pytest.raises(UsageError, match=cause):
        await start(query, port=port)
