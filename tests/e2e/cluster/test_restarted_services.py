"""Three processes behind nginx, with the stock client, while Redis or PostgreSQL restarts."""

import pytest

from support.cluster import owner_first, says, summary, until_ready
from support.wire import text_of

pytestmark = pytest.mark.anyio


async def hold(cluster, oracle, chat_id, folder):
    """Begin a run with the stock client. Gives that, and a stock client on another node."""
    chat = await oracle.chat(chat_id, cluster)
    await chat.start("sendMessage", {"text": f"hold {chat_id}"})
    await chat.until("before")
    other = owner_first(cluster.servers, folder, chat_id)[1]
    viewer = await oracle.chat(chat_id, other, messages=await other.history(chat_id))
    await viewer.start("resumeStream")
    await viewer.until("before")
    return chat, viewer


async def assert_completed(cluster, chat_id, *chats):
    for chat in chats:
        state = await chat.settle()
        assert state["error"] is None
        assert summary(state["messages"]) == [f"hold {chat_id}", ("before after", "completed")]
        assert state["messages"][-1] == (await cluster.history(chat_id))[-1]


async def test_without_redis_everything_goes_through_the_store(cluster, oracle, redis, tmp_path):
    first, second, third = cluster.servers
    during, after = [await hold(cluster, oracle, name, tmp_path) for name in ("during", "after")]
    async with third.socket() as socket:
        member = await socket.request("join", id="room")
        await member.frame("history")
        redis.stop()
        await until_ready(cluster.servers, 200, bus=False, store=True)
        (tmp_path / "during").touch()
        await assert_completed(cluster, "during", *during)
        counting = await first.send("room", "count")
        await member.until(says("10 "))
        assert await second.stop("room")
        await member.until("abort")
        assert text_of(member.seen) == text_of(await counting.rest())

        redis.start()
        await until_ready(cluster.servers, bus=True)
        (tmp_path / "after").touch()
        await assert_completed(cluster, "after", *after)
        member.seen.clear()
        await first.send("room", "hold never")
        assert (await member.until("data-phase"))["data"] == "first"


async def test_runs_and_approvals_outlast_a_database_restart(cluster, oracle, postgres, tmp_path):
    during, after = [await hold(cluster, oracle, name, tmp_path) for name in ("during", "after")]
    tool, refused = await oracle.chat("tool", cluster, auto=True), await oracle.chat("new", cluster)
    call = (await tool.send("wipe disk"))["messages"][-1]["parts"][-1]

    postgres.stop()
    await until_ready(cluster.servers, 503, store=False, bus=True)
    assert (await cluster.send("other", "hello")).status == 503
    assert "The store is unavailable" in (await refused.send("first"))["error"]
    assert (await cluster.session.get(f"{cluster.url}/healthz")).status == 200
    (tmp_path / "during").touch()
    await during[0].until("after")
    postgres.start()

    await refused.send("second")
    history = summary(await cluster.history("new"))
    assert history == ["first", "second", ("You said: second", "completed")]
    for name in ("after", "disk"):
        (tmp_path / name).touch()
    await assert_completed(cluster, "during", *during)
    await assert_completed(cluster, "after", *after)
    await tool.do("addToolApprovalResponse", {"id": call["approval"]["id"], "approved": True})
    assert summary(await cluster.history("tool"))[-1] == ("It is gone.", "completed")
    assert (tmp_path / "disk.calls").read_text() == "called\n"
    await until_ready(cluster.servers, store=True)
