import asyncio
import logging
from contextlib import asynccontextmanager

import anyio
import pytest
import redis as redis_driver
from structlog.testing import capture_logs

from manywire.adapters.buses.redis import RedisBus
from manywire.core import UsageError
from support.cluster import eventually
from support.services import PASSWORD

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def listening(url, topic="t"):
    """Gives an open bus with `.heard`, a queue of the topic's messages."""
    async with (bus := RedisBus(url)).open():
        bus.heard = asyncio.Queue()
        bus.subscribe(topic, bus.heard.put_nowait)
        yield bus


async def echo(bus, message, topic="t"):
    bus.publish(topic, message)
    return await bus.heard.get()


async def until_connected(bus, state):
    async def check():
        return bus.is_connected == state

    await eventually(check)


async def test_messages_arrive_whole_in_order_and_unlogged(redis, caplog):
    caplog.set_level(logging.DEBUG)
    topic, messages = "run:雪 *?", [b"", b"\r\n\0\xff", b"x" * 2_000_000]
    messages += [b"private %d" % number for number in range(5000)]
    async with listening(redis.url(), topic) as first, listening(redis.url(), topic) as second:
        assert await echo(second, b"here", topic) == b"here"
        for message in messages:
            first.publish(topic, message)
        assert [await second.heard.get() for _ in messages] == messages
    assert "private" not in caplog.text and PASSWORD not in caplog.text


async def test_databases_are_kept_apart(redis):
    async with listening(redis.url(1)) as first, listening(redis.url(2)) as second:
        assert await echo(second, b"ready") == b"ready"
        assert await echo(first, b"first") == b"first"
        assert await echo(second, b"second") == b"second"


async def test_a_failing_receiver_or_huge_message_costs_no_other_message(redis):
    async with listening(redis.url()) as bus:
        bus.subscribe("bad", lambda _: 1 / 0)
        bus.subscribe("gone", bus.heard.put_nowait)
        bus.unsubscribe("gone")
        bus.publish("bad", b"")
        bus.publish("gone", b"unwanted")
        bus.publish("t", b"x" * 40_000_000)
        assert await echo(bus, b"next") == b"next"


async def test_the_backlog_is_bounded(redis):
    async with listening(redis.url()) as bus:
        for _ in range(100):
            bus.publish("t", b"x" * 1_000_000)
        count = 0
        await bus.heard.get()
        bus.publish("t", b"end")
        while await bus.heard.get() != b"end":
            count += 1
        assert 10 < count < 20


async def test_it_starts_without_the_server_and_outlives_restarts(redis):
    redis.stop()
    with capture_logs() as logs:
        async with listening(redis.url()) as bus:
            for _ in range(2):
                await until_connected(bus, False)
                bus.publish("t", b"dropped")
                redis.start()
                await until_connected(bus, True)
                assert await echo(bus, b"back") == b"back"
                redis.stop()
    redis.start()
    assert [entry["event"] for entry in logs][:4] == ["the bus is down", "the bus is back"] * 2
    assert PASSWORD not in str(logs)


async def test_it_notices_a_frozen_server(redis):
    async with listening(redis.url()) as bus:
        with redis.frozen(), anyio.fail_after(10):
            await until_connected(bus, False)
        await until_connected(bus, True)
        assert await echo(bus, b"back") == b"back"


async def test_the_manuals_permissions_are_enough_and_fewer_are_refused(redis):
    with redis_driver.Redis.from_url(redis.url()) as server:
        for name, channels in (("node", "manywire:*"), ("other", "other:*")):
            rules = f"on >pw &{channels} +publish +subscribe +unsubscribe +ping"
            server.execute_command("ACL", "SETUSER", name, *rules.split())
    async with listening(f"redis://node:pw@127.0.0.1:{redis.port}/3") as bus:
        assert await echo(bus, b"allowed") == b"allowed"
    with pytest.raises(UsageError, match="permissions"):
        async with listening(f"redis://other:pw@127.0.0.1:{redis.port}"):
            pass


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:sesame@{}", "invalid username-password"),
        ("redis://{}", "(?i)authentication required"),
        ("redis://:open/sesame@{}", "%2F"),
        ("redis://:open#sesame@{}", "%23"),
        ("redis://:sesame@{}/chats", "NUMBER"),
        ("redis://:sesame@{}?colour=red", "unknown parameter"),
    ],
)
async def test_a_wrong_url_is_refused_without_showing_its_password(redis, url, cause):
    with capture_logs() as logs, pytest.raises(UsageError, match=cause) as caught:
        async with listening(url.format(f"127.0.0.1:{redis.port}")):
            pass
    assert "sesame" not in f"{caught.value} {caught.value.__context__} {logs}"
