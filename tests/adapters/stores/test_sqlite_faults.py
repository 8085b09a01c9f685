"""Real processes on a SQLite file, with a crash, a full disk or a lock."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import anyio
import pytest

from support.cluster import decided, node, nodes, says, summary, until_exists, until_journalled
from support.wire import text_of

pytestmark = pytest.mark.anyio
HELLO = ["hello", ("You said: hello", "completed")]


@pytest.fixture
def path(tmp_path):
    yield (path := tmp_path / "chats.db")
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_after_a_kill_the_chats_open_as_interrupted_and_go_on(path, tmp_path):
    async with node(tmp_path, path) as server:
        await server.ask("tool", "wipe disk")
        approval = decided((await server.history("tool"))[-1])
        streams = [await server.send("tool", approval), await server.send("text", "count")]
        await until_exists(tmp_path / "disk.calls")
        await until_journalled(path, "text", "20 ")
        server.process.kill()
        for stream in streams:
            stream.drop()

    (tmp_path / "disk").touch()
    async with node(tmp_path, path) as server:
        answer = (await server.history("text"))[1]  # A live run's answer would be left out.
        assert text_of(answer).split()[:21] == [*map(str, range(21))]
        assert answer["metadata"]["outcome"] == "interrupted"
        assert [part["state"] for part in answer["parts"]] == ["done"]
        assert (await server.send("tool", approval)).status == 409
        for chat in ("text", "tool"):
            await server.ask(chat, "hello")
            assert summary(await server.history(chat))[2:] == HELLO
        parts = (await server.history("tool"))[1]["parts"]
        assert [part["state"] for part in parts if "state" in part] == ["output-error"]
    assert (tmp_path / "disk.calls").read_text() == "called\n"


async def test_two_processes_share_a_file_and_never_a_run(path, tmp_path):
    async with nodes(2, tmp_path, path) as (first, second):
        doomed, safe = (
            await first.send("doomed", "hold never"),
            await second.send("safe", "hold go"),
        )
        async with node(tmp_path, path) as third:  # Starting up, it takes nobody's run.
            assert summary(await third.history("safe")) == ["hold go"]
        await asyncio.gather(*((first, second)[n % 2].ask(f"c{n}", "hello") for n in range(40)))
        assert [summary(await first.history(f"c{n}")) for n in range(40)] == [HELLO] * 40

        resumed = await second.resume("doomed")
        await resumed.until(says("before"))
        first.process.kill()
        doomed.drop()
        with anyio.fail_after(8):  # Under a lease's length.
            assert "interrupted" in (await resumed.rest())[-1]["errorText"]
        assert [chunk["type"] for chunk in resumed.seen].count("text-end") == 1
        (tmp_path / "go").touch()
        assert (await safe.rest())[-1]["type"] == "finish"


async def test_a_full_disk_fails_the_run_and_damages_nothing(path, tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async with node(tmp_path, path) as server:
        await server.ask("old", "hello")
        limit_files(500_000)
        assert "The store failed" in (await server.ask("c", "big"))[-1]["errorText"]
        limit_files(1)  # Now the log cannot be written either.
        refused = await server.send("other", "hello")
        assert refused.status == 503 and "The store failed" in await refused.response.text()
        assert summary(await server.history("old")) == HELLO

        limit_files(resource.RLIM_INFINITY)
        await server.ask("c", "hello")
        assert summary(await server.history("c")) == ["big", ("x" * 1_000_000, "failed"), *HELLO]
        assert await server.history("other") == []


async def test_a_locked_database_fails_the_run_and_damages_nothing(path, tmp_path):
    async with node(tmp_path, path) as server:
        await server.ask("old", "hello")
        sent = await server.send("c", "hold go")
        await until_journalled(path, "c", "before")
        with closing(sqlite3.connect(path)) as intruder:
            intruder.execute("BEGIN IMMEDIATE")
            (tmp_path / "go").touch()
            assert summary(await server.history("old")) == HELLO
            refused = await asyncio.gather(*(server.send(f"n{n}", "hello") for n in range(300)))
            assert {stream.status for stream in refused} == {503}
            assert "database is locked" in (await sent.rest())[-1]["errorText"]
        await server.ask("c", "hello")
        assert summary(await server.history("c")) == ["hold go", ("before after", "failed"), *HELLO]
