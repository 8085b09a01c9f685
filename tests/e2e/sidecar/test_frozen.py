"""The example's entry script, frozen by the command in the manual."""

import re
import shlex
import shutil
import sys

import pytest

from support.puppets import result
from support.servers import ROOT, command, sidecar

pytestmark = pytest.mark.anyio
# What a project that depends on manywire alone would not have. Leaving it out halves the build.
ABSENT = "psycopg redis mcp pydantic_ai langgraph trio rich pygments setuptools _pytest hypothesis"


@pytest.mark.timeout(300)
async def test_a_frozen_sidecar_answers_and_keeps_its_chats_when_moved(tmp_path):
    # PyInstaller cannot see into an editable install, so the package is laid out as a wheel is.
    for folder in ("core", "transports", "adapters", "composition"):
        shutil.copytree(ROOT / folder, tmp_path / "site/manywire" / folder)
    shutil.copy(ROOT / "examples/frozen_sidecar.py", tmp_path)
    manual = (ROOT / "docs/sidecar.md").read_text(encoding="utf-8")
    arguments = shlex.split(re.search(r"^pyinstaller (.*)$", manual, re.MULTILINE)[1])
    arguments += ["--paths=site", *(f"--exclude-module={name}" for name in ABSENT.split())]
    async with command(sys.executable, "-m", "PyInstaller", *arguments, cwd=tmp_path) as build:
        assert await build.wait() == 0, build.log()
    shutil.rmtree(tmp_path / "site")

    async with sidecar(program=[tmp_path / "dist/agent/agent"]) as frames:
        request = await frames.send("c", "What's the weather in Oslo?")
        assert (await request.until("tool-output-available"))["output"]["city"] == "Oslo"
        frames.process.stdin.close()
        assert await frames.process.wait() == 0
        assert frames.process.log() == ""
    moved = (tmp_path / "dist/agent").rename(tmp_path / "installed")
    async with sidecar(program=[moved / "agent"]) as frames:
        assert "Oslo" in str((await result(frames, "history", id="c"))[1])
