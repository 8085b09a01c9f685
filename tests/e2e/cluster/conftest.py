import pytest

from support.cluster import balancer, nodes
from support.services import PASSWORD, Postgres, Redis


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="module")
def redis():
    with Redis() as service:
        yield service


@pytest.fixture
async def cluster(postgres, redis, tmp_path):
    """Three processes behind nginx. Gives an `Http` for nginx, with `.servers` and `.store`."""
    store = postgres.new_database()
    async with nodes(3, tmp_path, store, redis.url()) as servers, balancer(servers) as front:
        front.servers, front.store = servers, store
        yield front
        for server in servers:
            assert PASSWORD not in server.process.log()
            assert "Traceback" not in server.process.log()
