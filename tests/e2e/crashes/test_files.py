"""The server is killed just before and just after it stores each file of a run."""

import json
from contextlib import suppress

import aiohttp
import pytest

from manywire.core.engine.turn import LOCAL_USER
from support.drawing_app import CHART, COVER, handler
from support.files import bytes_of, files_of
from support.servers import ROOT, live, serve
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("moment", [1, 2, 3, 4])
async def test_each_file_is_there_once_when_the_run_has_gone_on(moment, tmp_path):
    question, path = user("Draw"), tmp_path / "db"
    env = {"CRASH_AT": str(moment), "TEST_STORE": str(path)}
    async with serve("support.drawing_app:runtime", cwd=ROOT / "tests", env=env) as server:
        with suppress(aiohttp.ClientError):
            await server.ask("c", question)
        assert await server.process.wait() == 9
    async with live(handler, store=path, auth=lambda _: LOCAL_USER) as server:
        await server.ask("c", question)
        answer = (await server.history("c"))[-1]
        assert [await bytes_of(server, part) for part in files_of(answer)] == [COVER, CHART]
        assert text_of(answer) == "Done." and "base64" not in json.dumps(answer)
