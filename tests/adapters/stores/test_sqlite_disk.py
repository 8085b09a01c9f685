"""Deleting from a SQLite store whose disk is full, or whose process is killed meanwhile."""

import os
import resource
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.cluster import node, readiness, summary, until_ready

pytestmark = pytest.mark.anyio


@pytest.fixture
def disk(tmp_path):
    """An 8 MB file system of this test's own."""
    (path := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path]
    if subprocess.run(mount, capture_output=True, check="CI" in os.environ).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield path
    subprocess.run(["umount", path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), open(disk / "filler", "ab", 0) as filler:
        while True:
            filler.write(bytes(4096))


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.glob("*.db*") if file.is_file())


@pytest.mark.parametrize("restarts", [False, True])
async def test_chats_can_be_deleted_from_a_full_disk(disk, tmp_path, restarts):
    async def delete(server):
        for chat in "ab":
            assert (await server.call("DELETE", f"/{chat}")).ok
        assert b"private" not in on_disk(path)
        assert summary(await server.history("kept"))[0] == "hello"

    async with node(tmp_path, path := disk / "chats.db") as server:
        await server.ask("kept", "hello")
        for chat in "ab":
            await server.ask(chat, "private " * 10_000)
        if not restarts:
            fill(disk)
            return await delete(server)
        server.process.terminate()
        await server.process.wait()
    fill(disk)
    async with node(tmp_path, path) as server:
        return await delete(server)


async def test_a_deletion_that_has_no_room_says_what_to_do(disk, tmp_path):
    async with node(tmp_path, path := disk / "chats.db") as server:
        for _ in range(3):
            await server.ask("c", "x" * 300_000)
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        fill(disk)
        refused = await server.call("DELETE", "/c")
        assert refused.status == 503 and "Free that much" in await refused.text()
        assert len(await server.history("c")) == 6
        (disk / "filler").unlink()
        assert (await server.call("DELETE", "/c")).ok


async def test_erasing_that_a_kill_cut_short_is_finished_at_the_next_start(tmp_path):
    path = tmp_path / "chats.db"
    async with node(tmp_path, path) as server:
        await server.ask("c", "private")
        # A reader keeps the deleted text in the files. One that may not write cleans nothing up.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as reader:
            reader.executescript("BEGIN; SELECT * FROM manywire_messages")
            assert (await server.call("DELETE", "/c")).ok
            server.process.kill()
            await server.process.wait()
    assert b"private" in on_disk(path)
    async with node(tmp_path, path):
        assert b"private" not in on_disk(path)
        assert not list(tmp_path.glob("*erasing*"))


async def test_a_server_on_a_full_disk_is_not_ready(disk, tmp_path):
    async with node(tmp_path, disk / "chats.db") as server:
        assert (await readiness(server))[0] == 200
        fill(disk)
        await until_ready([server], 503)
        (disk / "filler").unlink()
        await until_ready([server])


async def test_a_server_that_cannot_write_its_file_is_not_ready(tmp_path):
    async with node(tmp_path, tmp_path / "chats.db") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        await until_ready([server], 503)
