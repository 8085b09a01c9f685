"""Writes a store as a release leaves it, for later releases to open. Never replace a released one.

From tests/, run `python -m adapters.stores.make_fixture adapters/stores/fixtures/version-N.db`.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import anyio

from support.cluster import node, until_journalled
from support.wire import user


async def fill(folder, path):
    async with node(folder, path) as server:
        await server.ask("approval", "wipe disk")
        await server.ask("edited", user("first wording", "question"))
        await server.ask("edited", user("second wording 雪", "question"), messageId="question")
        await server.ask("deleted", "hello")
        await server.call("DELETE", "/deleted")
        crashed = await server.send("crashed", "hold never")
        await until_journalled(path, "crashed", "before")
        server.process.kill()
        crashed.drop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(fill, folder, path := Path(folder, "chats.db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [sys.argv[1]])
