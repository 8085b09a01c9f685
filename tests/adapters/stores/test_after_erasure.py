"""An erasure rebuilds a SQLite store's file, which its other connections have to notice."""

import pytest

from support.servers import live

pytestmark = pytest.mark.anyio


async def test_a_chat_goes_on_after_each_erasure(db):
    async def handler(ctx):
        ctx.write_text("Fine.")

    async with live(handler, store=db) as http:
        for _ in range(5):
            await http.ask("chat", "Hi")
            await http.runtime.chats.erase_user("bob")
        assert len(await http.history("chat")) == 10
