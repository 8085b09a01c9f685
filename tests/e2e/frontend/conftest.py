"""A real server, the packed npm package, and Chromium."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support.ports import reserved_port

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
PACKAGE = ROOT / "clients/js"
BIN = Path(sys.executable).parent
UNUSED_FEATURES = [
    # Each new profile would start these renderers, which cost as much CPU as a test.
    *["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"],
    # This list replaces Playwright's, so it repeats the features that use the network.
    *["AimEnabled", "HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "MediaRouter"],
    *["NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"],
    # With this, a page that has just loaded drops input.
    "PaintHolding",
]


def run(*command, cwd=None, **variables):
    """Run a program with this environment's `node` and `manywire`, and give what it printed."""
    done = subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(**variables):
    folders = [BIN, PACKAGE / "node_modules/.bin", os.environ["PATH"]]
    path = os.pathsep.join(map(str, folders))
    modules = os.pathsep.join([str(HERE), str(ROOT / "tests")])
    return os.environ | {"PATH": path, "PYTHONPATH": modules} | variables


@pytest.fixture(name="run", scope="session")
def run_fixture():
    return run


class Server:
    """`manywire serve`, which keeps its port and store over a restart."""

    token = "test+token/="

    def __init__(self, folder, *app):
        self.folder, self.app = folder, app

    def __enter__(self):
        with ExitStack() as stack:
            self.port = stack.enter_context(reserved_port())
            self.url = f"http://127.0.0.1:{self.port}/"
            self.start()
            stack.callback(self.kill)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def command(self):
        options = ["--port", str(self.port), "--token", self.token, "--store", "chats.db"]
        return [BIN / "manywire", "serve", *self.app, *options]

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                env=environment(),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        if not any(self.url in line for line in self.process.stdout):
            self.kill()
            pytest.fail((self.folder / "server.log").read_text())

    def kill(self, how=signal.SIGKILL):
        with self.process:
            self.process.send_signal(how)

    def restart(self, how):
        self.kill(how)
        self.start()

    def release(self, chat_id):
        """Let the run that waits at this chat's gate go on."""
        (self.folder / chat_id).touch()


class TeamServer(Server):
    """team_app.py, which is mounted under a path."""

    token = "ann"

    def command(self):
        return [sys.executable, HERE / "team_app.py", str(self.port)]


@pytest.fixture(scope="session")
def team_server(tmp_path_factory):
    with TeamServer(tmp_path_factory.mktemp("team")) as server:
        server.url += "help/"
        yield server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "agent_app:runtime") as server:
        yield server


@pytest.fixture(scope="session")
def strict_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("strict"), "agent_app:strict") as server:
        yield server


@pytest.fixture
def own_server(tmp_path):
    with Server(tmp_path, "agent_app:handler") as server:
        yield server


@pytest.fixture
def start_server(tmp_path):
    """Give a function that serves an app from the test's folder until the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Server(tmp_path, *arguments))


@pytest.fixture
def durable_server(tmp_path):
    with Server(tmp_path, "support.durable_app:runtime") as server:
        yield server


@pytest.fixture
def demo_server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def tarball(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack") / "js"
    shutil.copytree(PACKAGE, folder, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"))
    (folder / "node_modules").symlink_to(PACKAGE / "node_modules")
    run("npm", "pack", "--offline", cwd=folder)
    return next(folder.glob("*.tgz"))


@pytest.fixture
def project(tarball, tmp_path):
    """Make a project that has the tarball installed, beside one release of `ai`.

    With no release it has the versions that the page is built with, and React.
    """

    def make(release=None):
        modules = tmp_path / "node_modules"
        shutil.unpack_archive(tarball, modules, filter="data")
        (modules / "package").rename(modules / "manywire")
        (tmp_path / "package.json").write_text('{"type": "module"}')
        if release:
            (modules / "ai").symlink_to(ROOT / "tests/oracle/node_modules" / release)
        else:
            for name in ("ai", "@ai-sdk", "@types", "react", "react-dom"):
                (modules / name).symlink_to(PACKAGE / "node_modules" / name)
        shutil.copytree(HERE / "node", tmp_path, dirs_exist_ok=True)
        return tmp_path

    return make


@pytest.fixture(scope="module")
def browser():
    # Playwright runs an event loop in this thread, so it must be gone before any async test.
    chromium = shutil.which("chromium")
    assert chromium, "The front-end tests need Chromium on PATH."
    quiet = ["background-networking", "component-update", "sync", "quic"]
    quiet.append(f"features={','.join(UNUSED_FEATURES)}")
    expect.set_options(timeout=15_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{name}" for name in quiet]
        )
        yield browser
        browser.close()


@pytest.fixture
def context(browser):
    """A browser profile. An uncaught error or a breach of the page's policy fails the test."""
    faults = []
    with browser.new_context(reduced_motion="reduce") as context:
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield context
    assert not faults
