"""Several nodes on one store, and what tests ask of them."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from manywire.composition.storage import load_store
from support.servers import ROOT, TOKEN, serve
from support.services import Nginx
from support.wire import http_client, text_of


def node(folder, store, bus=None, *flags, **options):
    """Run cluster_app.py in a process, with `folder` for its files."""
    env = {"TEST_FOLDER": str(folder), "MANYWIRE_STORE": str(store), "MANYWIRE_BUS": bus or ""}
    return serve("cluster_app:handler", *flags, cwd=ROOT / "tests/support", env=env, **options)


@asynccontextmanager
async def nodes(count, *arguments):
    """Start several at the same moment."""
    async with AsyncExitStack() as stack:
        starts = [stack.enter_async_context(node(*arguments)) for _ in range(count)]
        yield await asyncio.gather(*starts)


@asynccontextmanager
async def balancer(servers):
    """Put nginx before three servers, with the manual's settings. Gives an `Http`."""
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    [site] = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
    for number, server in enumerate(servers, 1):
        site = site.replace(f"10.0.0.{number}:8000", server.url.removeprefix("http://"))
    with Nginx(site) as nginx:
        async with http_client(nginx.url, TOKEN) as client:
            yield client


def owner_first(servers, folder, chat):
    """Put the server that began the chat's latest run before the others."""
    pid = int((folder / f"{chat}.owner").read_text())
    return sorted(servers, key=lambda server: server.process.pid != pid)


async def until_exists(path):
    await eventually(anyio.Path(path).exists)


async def until_journalled(store, chat, text):
    """Wait until a crash would no longer lose this text of the chat's live run."""

    async def check():
        run = (await reader.load(chat)).live_run
        entries = await reader.journal(run.id)
        return any(text.encode() in line for entry in entries for line in entry.lines)

    async with (reader := load_store(store)).open():
        await eventually(check)


async def eventually(check, seconds=20):
    """Wait for a state that no event announces, and give what `check` then returns."""
    with anyio.fail_after(seconds):
        while not (result := await check()):
            await anyio.sleep(0.05)
    return result


async def readiness(server):
    response = await server.session.get(f"{server.url}/readyz")
    return response.status, await response.json()


async def until_ready(servers, status=200, **checks):
    """Wait until each server's readiness has this status and these values."""

    async def check():
        answers = await asyncio.gather(*map(readiness, servers))
        return all(code == status and checks.items() <= body.items() for code, body in answers)

    await eventually(check)


def summary(messages):
    """Give each message's text, and for an answer its outcome too."""
    return [
        text_of(m) if m["role"] == "user" else (text_of(m), m["metadata"]["outcome"])
        for m in messages
    ]


def says(text):
    """Give a test for `Chunks.until`: a delta that holds this text."""
    return lambda chunk: text in chunk.get("delta", "")


def is_ending(chunk):
    return chunk["type"] in ("finish", "abort", "error")


def decided(message, approved=True):
    """Give a paused message as a client sends it back with its decision."""
    parts = [
        part
        | {"state": "approval-responded", "approval": part["approval"] | {"approved": approved}}
        if part.get("state") == "approval-requested"
        else part
        for part in message["parts"]
    ]
    return message | {"parts": parts}
