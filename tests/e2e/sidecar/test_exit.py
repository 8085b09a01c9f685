"""A sidecar saves and exits when its host goes, whatever it is stuck in."""

import sys

import anyio
import psutil
import pytest

from support.puppets import eventually
from support.servers import MANYWIRE, live, sidecar
from support.wire import text_of

pytestmark = pytest.mark.anyio
APP = "tests/support/moody_app.py:handler"
PATIENCE = 3 + 2
"""The promised seconds, and some for a busy machine."""
HOST = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, bufsize=0)
while data := os.read(0, 65536):
    child.stdin.write(data)
"""


async def assert_interrupted(store):
    async with live(print, store=store) as reopened:
        answer = (await reopened.as_user("local").history("c"))[1]
    assert (text_of(answer), answer["metadata"]["outcome"]) == ("re: ", "interrupted")


@pytest.mark.parametrize("how", ["tool", "executor", "shield", "loop"])
async def test_closing_stdin_ends_it(tmp_path, how):
    async with sidecar(APP, "--store", store := tmp_path / "chats.db") as frames:
        request = await frames.send("c", f"stuck {how}")
        await request.until("data-stuck")
        if how == "loop":
            await eventually(lambda: "the loop is stuck" in frames.process.log())
            await frames.request("stop", id="c")
        frames.process.stdin.close()
        with anyio.fail_after(PATIENCE):
            assert await frames.process.wait() == 0
        if how in ("tool", "executor"):
            assert "interrupted" in (await request.rest())[-1]["errorText"]
    await assert_interrupted(store)


async def test_sigterm_ends_it(tmp_path):
    async with sidecar(APP, "--store", store := tmp_path / "chats.db") as frames:
        request = await frames.send("c", "stuck tool")
        await request.until("data-stuck")
        frames.process.terminate()
        assert "interrupted" in (await request.rest())[-1]["errorText"]
        assert await frames.process.wait() == 0
    await assert_interrupted(store)


async def test_it_does_not_outlive_a_killed_host_behind_a_wrapper(tmp_path):
    program = (
        sys.executable,
        "-S",
        "-c",
        HOST,
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
        MANYWIRE,
        "sidecar",
    )
    async with sidecar(APP, "--store", store := tmp_path / "chats.db", program=program) as frames:
        await (await frames.send("c", "stuck tool")).until("data-stuck")
        assert len(psutil.Process(frames.process.pid).children(recursive=True)) == 2
        frames.process.kill()
        with anyio.fail_after(PATIENCE):
            # The pipe ends once the wrapper and the sidecar have both gone.
            await frames.process.stdout.read()
    await assert_interrupted(store)
