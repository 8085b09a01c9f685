"""Finding an app, and the store that it gets by default."""

import os
import sys

import pytest

from manywire.composition.cli.loading import AppOptions, load_runtime
from manywire.core import UsageError
from support.puppets import result
from support.servers import sidecar
from support.wire import text_of

pytestmark = pytest.mark.anyio
SOURCE = """
import anyio
from manywire.adapters.models.scripted import ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent

public, staff = Agent(ScriptedModel(["Hi."])), Agent(ScriptedModel(["Hi."]))
runtime, other = Runtime(public), Runtime(Agent(ScriptedModel(["Hi."])))

async def main():
    async with runtime:
        await runtime.serve_stdio()

if __name__ == "__main__":
    anyio.run(main)
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Give a function that loads an app as the command would, from one of two projects."""
    for project in ("one", "two"):
        (tmp_path / project).mkdir()
        (tmp_path / project / "my_app.py").write_text(SOURCE)
    path = sys.path

    def load(app, project="one", **options):
        monkeypatch.chdir(tmp_path / project)
        monkeypatch.setattr(sys, "path", path.copy())
        try:
            return load_runtime(AppOptions(app=app, **options))
        finally:
            sys.modules.pop("my_app", None)

    return load


def test_each_app_has_a_store_of_its_own(load):
    apps = [None, "my_app:public", "my_app:staff", "my_app:other"]
    stores = [load(app).store for app in apps] + [load("my_app:public", "two").store]
    assert len(set(stores)) == 5
    assert all(store.is_relative_to(os.environ["XDG_DATA_HOME"]) for store in stores)


def test_an_app_keeps_its_store_however_it_is_named(load, tmp_path):
    spellings = [
        load("my_app:public"),
        load("my_app:runtime"),
        load("./my_app.py:public"),
        load("../one/my_app.py:public", "two"),
        load(f"{tmp_path}/one/my_app.py:public", "two"),
    ]
    assert len({runtime.store for runtime in spellings}) == 1


async def test_chats_are_there_again_also_for_the_apps_own_script(load, tmp_path):
    async with sidecar("my_app:public", cwd=tmp_path / "one") as frames:
        await (await frames.send("c", "hi")).rest()
    async with sidecar(program=(sys.executable, tmp_path / "one/my_app.py")) as frames:
        assert len(await result(frames, "history", id="c")) == 2
        frames.process.stdin.close()
        assert await frames.process.wait() == 0


async def test_an_app_named_by_its_file_finds_the_modules_beside_it(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/greeting.py").write_text("async def handler(ctx): ctx.write_text('Hello')")
    (tmp_path / "src/app.py").write_text("from greeting import handler")
    async with sidecar("src/app.py:handler", cwd=tmp_path) as frames:
        assert text_of(await (await frames.send("c", "hi")).rest()) == "Hello"


def test_options_win_over_the_app(load):
    runtime = load("my_app:runtime", store="memory", limit=["send-timeout = 1.5", "runs=7"])
    assert (runtime.store, runtime.limits.send_timeout, runtime.limits.runs) == ("memory", 1.5, 7)


@pytest.mark.parametrize(
    ("app", "limit", "named"),
    [
        ("my_app", [], "MODULE:NAME"),
        ("missing:app", [], "no module 'missing'"),
        (".my_app:public", [], "no module '.my_app'"),
        ("my_app:missing", [], "nothing named 'missing'"),
        ("my_app:anyio", [], "async callable, not module"),
        (None, ["speed=1"], "no limit 'speed'"),
        (None, ["request_size=1MB"], "plain number"),
        (None, ["runs=0"], "above zero"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(load, app, limit, named):
    with pytest.raises(UsageError, match=named):
        load(app, limit=limit)
