"""Three processes behind nginx, with the stock client, while one is killed or restarted."""

import asyncio

import anyio
import pytest

from support.cluster import (
    is_ending,
    node,
    owner_first,
    says,
    summary,
    until_exists,
    until_journalled,
    until_ready,
)
from support.wire import text_of

pytestmark = pytest.mark.anyio


async def test_a_killed_nodes_runs_end_and_their_chats_go_on(cluster, oracle, tmp_path):
    chat = await oracle.chat("tool", cluster, auto=True)
    call = (await chat.send("wipe disk"))["messages"][-1]["parts"][-1]
    await chat.start("addToolApprovalResponse", {"id": call["approval"]["id"], "approved": True})
    await until_exists(tmp_path / "disk.calls")
    owner, second, third = owner_first(cluster.servers, tmp_path, "tool")
    counting = await owner.send("text", "count")

    async with second.socket() as socket:
        member = await socket.request("join", id="text")
        await member.until(says("30 "))
        await until_journalled(cluster.store, "text", "30 ")
        owner.process.kill()
        with anyio.fail_after(15):
            counting.drop()
            assert (await chat.settle())["status"] == "error"
            reloaded = await oracle.chat("text", cluster, messages=await cluster.history("text"))
            waiting = asyncio.ensure_future(third.ask("tool", "hello"))
            resumed = await reloaded.do("resumeStream")
            ending = await member.until(is_ending)
            assert text_of(await waiting) == "You said: hello"

    assert "interrupted" in ending["errorText"] and resumed["error"] == ending["errorText"]
    [seen] = await oracle.fold([member.seen])
    stored = (await cluster.history("text"))[-1]
    for message in (seen["messages"][-1], resumed["messages"][-1], stored):
        assert message["metadata"]["outcome"] == "interrupted"
        assert [part["state"] for part in message["parts"]] == ["done"]
    assert "30 " in text_of(stored) and text_of(member.seen).startswith(text_of(stored))
    assert text_of((await reloaded.send("more"))["messages"][-1]) == "You said: more"

    (tmp_path / "disk").touch()
    await chat.do("sendMessage")  # It still holds the approval, and offers it again.
    history = await cluster.history("tool")
    assert summary(history) == [
        "wipe disk",
        ("", "interrupted"),
        "hello",
        ("You said: hello", "completed"),
    ]
    assert [p["state"] for p in history[1]["parts"] if "toolCallId" in p] == ["output-error"]
    assert (tmp_path / "disk.calls").read_text() == "called\n"


async def test_a_rolling_restart_fails_no_send(cluster, oracle, redis, tmp_path):
    chat = await oracle.chat("long", cluster)
    await chat.start("sendMessage", {"text": "hold go"})
    await chat.until("before")
    old = owner_first(cluster.servers, tmp_path, "long")[0]
    short, texts = await oracle.chat("short", cluster), []

    async def talk():
        for _ in range(4):
            texts.append(f"n{len(texts)}")
            assert (await short.send(texts[-1]))["error"] is None

    old.process.terminate()
    await until_ready([old], 503, accepting=False)
    await talk()
    (tmp_path / "go").touch()
    assert summary((await chat.settle())["messages"])[-1] == ("before after", "completed")
    assert await old.process.wait() == 0
    await talk()
    async with node(tmp_path, cluster.store, redis.url(), port=old.url.split(":")[-1]) as new:
        await until_ready([new], bus=True)
        await talk()
    assert summary(await cluster.history("short"))[::2] == texts
