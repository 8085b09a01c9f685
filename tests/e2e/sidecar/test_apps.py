"""Finding an app, and the store that it gets by default."""

import os
import sys

import pytest

from manywire.composition.cli.loading import AppOptions, load_runtime
from manywire.composition.storage import app_store_path, named_store_path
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


async def test_an_app_with_an_id_keeps_its_chats_when_it_is_moved_and_renamed(load, tmp_path):
    async with sidecar("my_app:public", cwd=tmp_path / "one") as frames:
        await (await frames.send("c", "from before it had an id")).rest()
    first = load("my_app:public", app_id="com.example.notes").store
    assert load("my_app:public", app_id="com.example.other").store != first
    (tmp_path / "one").rename(tmp_path / "moved")
    async with sidecar("my_app:staff", "--app-id=com.example.notes", cwd=tmp_path / "moved") as new:
        assert len(await result(new, "history", id="c")) == 2


def test_an_id_names_a_store_unless_one_is_given(load):
    stores = [load("my_app:public", project, app_id="a").store for project in ("one", "two")]
    assert stores[0] == stores[1] == load(None, app_id="a").store != load(None, app_id="b").store
    assert load("my_app:public", app_id="a", store="memory").store == "memory"
    with pytest.raises(UsageError, match=r"com\.example\.notes"):
        load("my_app:public", app_id="")


def test_an_id_takes_over_the_store_of_an_mcp_config(load, tmp_path, monkeypatch):
    monkeypatch.setenv("MANYWIRE_MODEL", "")  # Loading sets it, and this undoes that.
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    configs = [tmp_path / "mcp.json", tmp_path / "moved.json"]
    for config in configs:
        config.write_text('{"mcpServers": {"notes": {"command": "notes"}}}')
    old = load(None, model="openai:any", mcp_config=str(configs[0])).store
    old.parent.mkdir(parents=True, exist_ok=True)
    old.touch()
    for config in configs:
        assert load(None, model="openai:any", mcp_config=str(config), app_id="mcp").store == old


def test_frozen_apps_of_one_name_share_no_store_and_the_first_keeps_the_old_one(
    load, tmp_path, monkeypatch
):
    old = named_store_path("agent", "agent:public")
    old.parent.mkdir(parents=True, exist_ok=True)
    old.touch()
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    stores = []
    for project in ("one", "two", "one"):
        monkeypatch.setattr(sys, "executable", str(tmp_path / project / "agent"))
        stores.append(app_store_path({"public": load}, load))
    assert stores[0] == stores[2] == old != stores[1]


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
