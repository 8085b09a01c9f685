"""The Electron example's window in Chromium, against a real sidecar."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect


def test_the_electron_renderer_over_a_message_port(browser, project, run):
    folder = project() / "example"
    shutil.copytree(Path(__file__).parents[3] / "examples/electron", folder)
    run("npm", "run", "build", cwd=folder)
    command = [Path(sys.executable).with_name("manywire"), "sidecar", "agent_app:handler"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with (
        browser.new_page() as page,
        subprocess.Popen([*command, "--store=memory"], cwd=Path(__file__).parent, **pipes) as child,
    ):
        page.add_init_script(
            """window.sent = new Promise((resolve) => addEventListener("message", ({ ports }) => {
              const frames = [];
              window.port = ports[0];
              port.onmessage = ({ data }) => frames.push(data) === 2 && resolve(frames);
            }));"""
        )
        page.goto((folder / "index.html").as_uri())
        page.get_by_label("Message").fill("hello")
        page.keyboard.press("Enter")
        print(*page.evaluate("sent"), sep="\n", file=child.stdin)
        for line in child.stdout:
            page.evaluate("line => port.postMessage(line)", line)
            if json.loads(line)["type"] == "end":
                break
        said = ["user: hello", "assistant: Heard hello, message 1"]
        expect(page.locator("p")).to_have_text(said)
