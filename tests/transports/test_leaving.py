"""What is dropped when a sender gives up or a user goes quiet, and what is kept."""

import pytest

from manywire.core import Limits
from manywire.transports.quotas import accounts, quotas
from support.cluster import eventually, summary
from support.puppets import begun, joined, result
from support.servers import live

pytestmark = pytest.mark.anyio


async def test_an_aborted_send_that_is_still_queued_is_kept_but_not_answered(puppet):
    async with live(puppet, on_busy="queue") as ann, ann.socket() as frames:
        first = await begun(await ann.send("c", "hold"))
        queued = await frames.send("c", "second")
        await result(frames, "history", id="c")
        await frames.request("abort", requestId=queued.id)
        await result(frames, "history", id="c")
        puppet.release("hold")
        await first.rest()

        async def whole():
            return len(history := await ann.history("c")) == 4 and history

        assert summary(await eventually(whole))[1::2] == [
            ("re: hold", "completed"),
            ("", "stopped"),
        ]
    assert puppet.prompts == [["hold"]]


async def test_a_quiet_users_open_socket_still_counts_once_idle_users_are_forgotten(
    puppet, monkeypatch
):
    for module in (accounts, quotas):
        monkeypatch.setattr(module, "RATE_PERIOD", 1e-9)
    async with live(puppet, limits=Limits(user_connections=2)) as ann, ann.socket() as frames:
        await joined(frames, "c")
        assert (await ann.as_user("bob").call("GET")).status == 200
        assert (await ann.call("GET")).status == 429
