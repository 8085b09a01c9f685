"""Three processes behind nginx, with the stock client, while a run's owner is paused."""

import signal

import anyio
import pytest

from support.cluster import is_ending, owner_first, says, summary, until_journalled
from support.wire import text_of

pytestmark = pytest.mark.anyio


async def test_a_node_that_wakes_cannot_overwrite_its_successor(cluster, oracle, tmp_path):
    chat = await oracle.chat("c", cluster)
    await chat.start("sendMessage", {"text": "hold go"})
    await chat.until("before")
    owner, second, third = owner_first(cluster.servers, tmp_path, "c")
    counting = await owner.send("d", "count")
    await until_journalled(cluster.store, "c", "before")

    async with second.socket() as socket:
        member = await socket.request("join", id="c")
        await member.until(says("before"))
        owner.process.send_signal(signal.SIGSTOP)
        with anyio.fail_after(15):
            assert await third.stop("d")
            assert "interrupted" in (await member.until(is_ending))["errorText"]
        member.seen.clear()
        successor = await third.send("c", "hold later")
        await successor.until(says("before"))
        stopped = await third.history("d")

        # One of its runs now comes to its end, and the other goes on writing.
        (tmp_path / "go").touch()
        owner.process.send_signal(signal.SIGCONT)
        assert "interrupted" in (await chat.settle())["error"]
        assert "interrupted" in (await counting.rest())[-1]["errorText"]
        (tmp_path / "later").touch()
        assert (await member.until(is_ending))["type"] == "finish"
        assert text_of(member.seen) == text_of(await successor.rest()) == "before after"

    for server in cluster.servers:
        assert await server.history("d") == stopped
        assert summary(await server.history("c")) == [
            "hold go",
            ("before ", "interrupted"),
            "hold later",
            ("before after", "completed"),
        ]
    for _ in cluster.servers:
        assert (await chat.send("hello"))["error"] is None
