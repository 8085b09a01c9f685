"""What crosses a sidecar's pipes, and what does not."""

import json

import psutil
import pytest

from support.puppets import begun, joined, refusal, result
from support.servers import MANYWIRE, command, sidecar
from support.wire import Request, text_of, user

pytestmark = pytest.mark.anyio
APP = ("tests/support/moody_app.py:handler", "--store", "memory")


async def test_only_frames_reach_stdout_and_children_get_no_input():
    async with sidecar(*APP) as frames:
        # Reading fails on any line that is not a frame.
        assert (await (await frames.send("c", "noise")).rest())[-1]["type"] == "finish"
        spying = await frames.send("c", "eavesdrop")
        await spying.until("tool-input-available")
        assert await result(frames, "ping") is None
        assert (await spying.until("tool-output-available"))["output"] == "''"
        await spying.rest()
        frames.process.stdin.close()
        assert await frames.process.stdout.read() == b""
        for noise in ("at import", "by a tool", "to descriptor 1", "by a child"):
            assert noise in frames.process.log()


async def test_several_chats_at_once_flushed_and_with_no_port(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    async with sidecar(*APP) as frames:
        room = await joined(frames, "0")
        blocked = [await begun(await frames.send(f"{n}", "sleep 600")) for n in range(20)]
        assert text_of(await (await frames.send("quick", "hi")).rest()) == "re: hi"
        assert psutil.Process(frames.process.pid).net_connections("inet") == []
        for number, request in enumerate(blocked):
            assert await result(frames, "stop", id=f"{number}") == {"stopped": True}
            assert (await request.rest())[-1]["type"] == "abort"
        await room.until("abort")
        assert await result(frames, "delete", id="quick") is None
        assert len((await result(frames, "list"))["chats"]) == 20


@pytest.mark.parametrize("encoding", ["cp1252", "gbk"])
async def test_it_is_utf_8_whatever_the_locale(encoding):
    env = {"PYTHONIOENCODING": encoding, "LC_ALL": "C", "PYTHONUTF8": "0"}
    text = "你好 🌍 é\r\n\u2028"
    frame = {"type": "send", "requestId": "r", "id": "聊", "messages": [user(text)]}
    async with sidecar(*APP, env=env) as frames:
        # As PowerShell writes it: a byte order mark, and CRLF.
        await frames.send_raw(f"\ufeff{json.dumps(frame, ensure_ascii=False)}\r\n\r")
        assert text_of(await Request(frames, "r").rest()) == f"re: {text}"
        await frames.request("history", id="聊")
        (line,) = (await frames.process.stdout.readline()).decode().splitlines()
        assert text_of(json.loads(line)["data"][0]) == text


async def test_a_long_line_works_and_one_past_the_limit_spoils_no_other():
    async with sidecar(*APP, "--limit", "request_size=6000000") as frames:
        status, text = await refusal(await frames.send("c", "x" * 7_000_000))
        assert status == 413 and "request_size" in text
        await frames.send_raw(b"\xff not a frame")
        assert (await refusal(Request(frames, "")))[0] == 400
        assert len(text_of(await (await frames.send("c", "x" * 5_000_000)).rest())) == 5_000_004


async def test_a_last_line_with_no_line_ending_is_answered():
    async with command(MANYWIRE, "sidecar", *APP) as process:
        output, _ = await process.communicate(b'{"type":"ping","requestId":"r"}')
        assert [json.loads(line)["type"] for line in output.splitlines()] == ["ready", "result"]
        assert process.returncode == 0


async def test_nothing_heavy_is_imported_before_ready():
    script = f'exec "{MANYWIRE}" sidecar 2>&1'
    async with command("sh", "-c", script, env={"PYTHONPROFILEIMPORTTIME": "1"}) as process:
        before = (await process.stdout.readuntil(b'{"type":"ready"')).decode()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in before.splitlines()}
    heavy = {"aiohttp", "httptools", "opentelemetry", "pydantic", "structlog"}
    assert "anyio" in imported
    assert not imported & (heavy | {"starlette", "uvicorn", "websockets"})
