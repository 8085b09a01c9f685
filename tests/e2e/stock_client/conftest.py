import importlib
import os
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from support.chatting import as_sent
from support.clients import comparable
from support.oracle import VERSIONS, open_oracle
from support.servers import ROOT, live

CLIENTS = [*(f"http-{version}" for version in VERSIONS), "ws-7.1.21", "pipes-7.1.21"]


class Setup:
    """One stock client on one transport, with the app behind it."""

    def __init__(self, client, folder):
        self.over, self.version = client.split("-")
        self._folder = folder

    @property
    def ledger(self):
        """What the tools and models of `support.stock_app` have done."""
        return (self._folder / "ledger").read_text().splitlines()

    @property
    def effects(self):
        return [line for line in self.ledger if not line.endswith("is called")]

    @asynccontextmanager
    async def start(self, app="support.stock_app:handler"):
        """Run the app. Its store outlasts the block."""
        self._app, self._store = app, str(self._folder / "chats.db")
        async with AsyncExitStack() as stack:
            if self.over != "pipes":
                module, name = app.split(":")
                target = getattr(importlib.import_module(module), name)
                handler, options = (
                    getattr(target, "handler", target),
                    getattr(target, "options", {}),
                )
                server = live(handler, store=self._store, **options)
                self.server = await stack.enter_async_context(server)
            self._oracle = await stack.enter_async_context(open_oracle())
            yield self

    async def chat(self, id="chat", **options):
        if self.over == "pipes":
            env = {"PYTHONPATH": os.fspath(ROOT / "tests")}
            options |= {"sidecar": [self._app, "--store", self._store], "env": env}
        else:
            options |= {"server": self.server, "over": self.over}
        chat = await self._oracle.chat(id, version=self.version, **options)
        if self.over != "pipes":
            chat.history = lambda: self.server.history(id)
        return chat

    async def agrees(self, chat, state, status="ready"):
        """Check that the client holds what history holds, and give the answer."""
        assert state["status"] == status, state["error"]
        history = await chat.history()
        held, stored = (
            [comparable(m, self.version) for m in ms]
            for ms in map(as_sent, (state["messages"], history))
        )
        assert held == stored
        return history[-1]


@pytest.fixture
def make_setup(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger"))
    return lambda client: Setup(client, tmp_path)


@pytest.fixture(params=CLIENTS)
def any_client(request, make_setup):
    return make_setup(request.param)


@pytest.fixture(params=CLIENTS[1:])
def approving_client(request, make_setup):
    """Approvals came with `ai` 6."""
    return make_setup(request.param)


@pytest.fixture(params=CLIENTS[3:])
def any_transport(request, make_setup):
    return make_setup(request.param)
