"""The inline files of a version 1 store move out of its messages."""

import base64
import json
import sqlite3
from contextlib import closing

import pytest

from manywire.core import File
from support.chatting import calls_of, decide
from support.cluster_app import agent
from support.files import bytes_of, files_of, inline, photo, stored_bytes
from support.servers import live
from support.wire import text_of

from .test_copy import copy, fill_at_version_1

pytestmark = pytest.mark.anyio
LARGE, DRAWN, SEEN = photo(200_000), photo(seed=1), photo(seed=2)
DAMAGED = inline(b"") | {"url": "data:;base64,A"}


def add_files(path):
    """Give the paused chat files, as 0.1.0 would have stored them. Return its question."""
    block = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(SEEN).decode()}
    call = {"type": "dynamic-tool", "toolName": "t__see", "toolCallId": "x", "input": {}}
    call |= {"state": "output-available", "output": {"content": [block]}}
    drawn = File(DRAWN, "image/png").to_wire()
    where = "WHERE chat_id = 'approval' AND position = ?"
    with closing(sqlite3.connect(path)) as db, db:
        read = f"SELECT body, notes FROM manywire_messages {where}"
        (question, _), (answer, notes) = (
            map(json.loads, db.execute(read, [position]).fetchone()) for position in (0, 1)
        )
        question["parts"] += [inline(LARGE), inline(LARGE, "again.png")]
        answer["parts"] += [drawn, call, DAMAGED]
        for position, rows in enumerate([(question, {}), (answer, notes | {"origin:2": ["", 0]})]):
            values = [*(json.dumps(row).encode() for row in rows), position]
            db.execute(f"UPDATE manywire_messages SET body = ?, notes = ? {where}", values)
    return question


async def handler(ctx):
    ctx.write(File(DRAWN, "image/png"))
    await agent(ctx)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "copied"])
async def test_files_move_and_the_chat_goes_on(kind, version_1, postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))
    (tmp_path / "disk").touch()
    question = add_files(version_1)
    store = version_1 if kind == "sqlite" else postgres.new_database()
    if kind == "postgres":
        fill_at_version_1(store, version_1)
    if kind == "copied":
        assert (await copy(version_1, store))[0] == 0
    async with live(handler, store=store) as stranger:
        server = stranger.as_user("local")
        history = asked, paused = await server.history("approval")
        assert len(json.dumps(history)) < 2000 and files_of(paused)[1] == DAMAGED
        parts = [*files_of(asked), files_of(paused)[0], calls_of(paused)[1]["output"]["content"][0]]
        assert [await bytes_of(server, part) for part in parts] == [LARGE, LARGE, DRAWN, SEEN]
        await server.ask("approval", question)
        assert await server.history("approval") == history
        answer = await decide(server, "approval", json.loads(json.dumps(paused)), True)
        assert text_of(answer) == "It is gone." and files_of(answer) == files_of(paused)
    if kind == "sqlite":
        assert stored_bytes(store) == len(LARGE + DRAWN + SEEN)
