"""Long work gives the same result in turns, and other tasks run in between."""

import itertools
import json

import anyio
import pytest

from manywire.core.engine.pacing import in_turns, load_json

pytestmark = pytest.mark.anyio


async def test_a_loop_lets_another_task_run():
    async def interrupt():
        has_run.append(True)

    has_run = []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(interrupt)
        async for _ in in_turns(itertools.takewhile(lambda _: not has_run, range(10**7))):
            pass
        assert has_run


async def test_a_long_document_is_read_whole():
    value = {"text": "a\n" * 2_500_000 + "😀\ud800", "rows": [{"n": [n]} for n in range(20_000)]}
    assert await load_json(json.dumps(value).encode()) == value
