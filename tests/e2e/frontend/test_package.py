"""The packed npm package, against a real server and each release of the AI SDK."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "clients/js"
RELEASES = ["ai5", "ai60", "ai6", "ai7"]
CLIENTS = [*((release, "websocket") for release in RELEASES), ("ai7", "http")]
NODE_TEST = ["node", "--test", "--test-reporter=dot", "--test-timeout=90000"]
TSC = ["tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext"]


def settings_for(server):
    return json.dumps({"url": server.url, "token": server.token, "gates": str(server.folder)})


@pytest.mark.parametrize(("release", "wire"), CLIENTS)
def test_transport_and_room(release, wire, project, server, strict_server, run):
    folder = project(release)
    run(*TSC, "usage.ts", cwd=folder)
    general = ["transport", "room", "tree", "unsent", "replies"]
    for peer, names in [(server, general), (strict_server, ["limits"])]:
        files = [f"{name}.test.js" for name in names]
        run(*NODE_TEST, *files, cwd=folder, SERVER=settings_for(peer), RELEASE=release, WIRE=wire)


@pytest.mark.parametrize(("release", "wire"), CLIENTS)
def test_restarts_and_continuing(release, wire, project, durable_server, run):
    variables = {"SERVER": settings_for(durable_server), "RELEASE": release, "WIRE": wire}
    with ThreadPoolExecutor() as pool:
        tests = pool.submit(run, *NODE_TEST, "restart.test.js", cwd=project(release), **variables)
        # The tests end the server's process when they are ready for a restart.
        while not wait([tests], 0.02).done:
            if durable_server.process.poll() is not None:
                durable_server.kill()
                durable_server.start()
    tests.result()


def test_sidecar_host(project, run):
    run(*NODE_TEST, "sidecar.test.js", cwd=project("ai7"))


def test_electron_main_and_preload(project, run):
    folder = project("ai7")
    shutil.copytree(ROOT / "examples/electron", folder / "example")
    (folder / "node_modules/electron").symlink_to(folder / "electron")
    run(*NODE_TEST, "electron.test.js", cwd=folder)


def test_documented_examples_have_sound_types(project, run):
    folder = project()
    pages = [ROOT / "README.md", PACKAGE / "README.md"]
    pages += [ROOT / "docs" / name for name in ("front-ends.md", "vercel-template.md")]
    blocks = re.findall(r"```tsx?\n(.*?)```", "".join(p.read_text() for p in pages), re.S)
    assert blocks
    for number, block in enumerate(blocks):
        (folder / f"{number}.tsx").write_text(block)
    run(*TSC, "--jsx", "react-jsx", "--types", "node", *folder.glob("*.tsx"), cwd=folder)


def test_source_has_sound_types_and_is_formatted(run):
    run("npm", "run", "check", cwd=PACKAGE)


def test_committed_page_equals_a_fresh_build(run, tmp_path):
    run("node", "build-page.mjs", tmp_path, cwd=PACKAGE)
    fresh, committed = (
        {file.name: hash(file.read_bytes()) for file in folder.iterdir()}
        for folder in (tmp_path, ROOT / "composition/page")
    )
    assert fresh == committed, "Run `npm run build:page` in clients/js."
