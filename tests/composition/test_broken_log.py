"""A log that cannot be written costs its entries and nothing else."""

import asyncio
import os
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
import structlog

from manywire.core import PublicError
from support.puppets import refusal
from support.servers import MANYWIRE, ROOT, TOKEN, live, serve
from support.wire import http_client, text_of

pytestmark = pytest.mark.anyio
APP = "tests/support/moody_app.py:handler"


def full_disk(files):
    return files.enter_context(open("/dev/full", "wb"))


def closed_pipe(files):
    reading, writing = os.pipe()
    os.close(reading)
    files.callback(os.close, writing)
    return writing


def unread_pipe(files):
    reading, writing = os.pipe()
    for end in (reading, writing):
        files.callback(os.close, end)
    os.set_blocking(writing, False)
    os.write(writing, b"x" * 2**22)
    os.set_blocking(writing, True)
    return writing


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("broken", [full_disk, closed_pipe, unread_pipe])
async def test_a_server_goes_on_and_ends_at_sigterm(broken):
    arguments = (MANYWIRE, "serve", APP, "--store", "memory", "--port", "0", "--token", TOKEN)
    with ExitStack() as files:
        process = await asyncio.create_subprocess_exec(
            *arguments, cwd=ROOT, stdout=subprocess.PIPE, stderr=broken(files)
        )
        try:
            while b"http://" not in (line := await process.stdout.readline()):
                assert line
            url = line.decode().split()[-1].rstrip("/")
            async with http_client(url, TOKEN) as client:
                for _ in range(2):
                    assert "reference" in (await client.ask("c", "fail now"))[-1]["errorText"]
                reader, writer = await asyncio.open_connection(*url[7:].split(":"))
                writer.write(b"not HTTP, which uvicorn logs\r\n\r\n")
                assert b"400" in await reader.read()
                writer.close()
                assert text_of(await client.ask("c", "hi")) == "re: hi"
            process.terminate()
            assert await process.wait() == 0
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit")
async def test_a_server_with_no_descriptor_left_serves_its_open_connections():
    async with serve(APP, "--store", "memory") as client, client.socket() as frames:
        psutil.Process(client.process.pid).rlimit(psutil.RLIMIT_NOFILE, (3, 3))
        failed = (await (await frames.send("c", "fail now")).rest())[-1]
        assert text_of(await (await frames.send("c", "é \ud83d")).rest()) == "re: é \ud83d"
        assert (await refusal(await frames.request("list", limit=0)))[0] == 400
        assert failed["errorText"].split()[-1].strip(").") in client.process.log()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class UnprintablePublic(Unprintable, PublicError):
    pass


@pytest.mark.parametrize("error", [ValueError("/\ud83d"), Unprintable(), UnprintablePublic()])
@pytest.mark.parametrize("has_broken_processor", [False, True])
async def test_an_entry_that_is_hard_to_write_is_still_written(
    error, has_broken_processor, capfd, caplog
):
    async def handler(ctx):
        if ctx.messages[-1].text == "fail":
            raise error
        ctx.write_text("fine")

    if has_broken_processor:
        structlog.configure(processors=[lambda *_: 1 / 0])
    try:
        async with live(handler) as ann:
            assert (await ann.ask("c", "fail"))[-1]["type"] == "error"
            assert text_of(await ann.ask("c", "hi")) == "fine"
    finally:
        structlog.reset_defaults()
    assert type(error).__name__ in "".join(capfd.readouterr()) + caplog.text
