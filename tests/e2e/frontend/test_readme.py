"""The README's React hook, on the stock `useChat` in Chromium."""

import re
import signal
import uuid
from pathlib import Path

import pytest
from playwright.sync_api import expect

APP = """
import { createRoot } from "react-dom/client";
import { loadHistory, useAgent } from "./agent.ts";

function App({ history }) {
  window.chat = useAgent(id, history);
  return chat.messages.map(({ id, parts }) => (
    <p key={id}>{parts.map((part) => part.text ?? part.state).join(" ")}</p>
  ));
}

const id = location.hash.slice(1);
const root = createRoot(document.body.appendChild(document.createElement("main")));
loadHistory(id).then((history) => root.render(<App history={history} />));
"""


class Tab:
    """The hook as the README has it, with the address and token of a test's server."""

    def __init__(self, context, server, project, run):
        readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
        (hook,) = re.findall(r"```ts\n(.*?)```", readme, re.S)
        hook = hook.replace("http://127.0.0.1:8000/", server.url).replace("dev-token", server.token)
        folder = project()
        (folder / "agent.ts").write_text(hook)
        (folder / "app.jsx").write_text(APP)
        self.bundle = run("esbuild", "app.jsx", "--bundle", "--jsx=automatic", cwd=folder)
        self.page = context.new_page()
        self.page.goto(f"{server.url}healthz#{uuid.uuid4().hex}")
        self.said = self.page.locator("main p")
        self.reload()

    def reload(self):
        self.page.reload()
        self.page.add_script_tag(content=self.bundle)
        self.page.wait_for_function("window.chat")

    def until_ready(self):
        self.page.wait_for_function("chat.status === 'ready'")

    def send(self, text):
        self.until_ready()
        self.page.evaluate("text => void chat.sendMessage({ text })", text)

    def approve(self):
        expect(self.said.last).to_contain_text("approval-requested")
        self.until_ready()
        self.page.evaluate(
            """const { id } = chat.messages.at(-1).parts.find((part) => part.approval).approval;
            chat.addToolApprovalResponse({ id, approved: true })"""
        )


def test_the_hook_keeps_the_chat_over_reloads(context, server, project, run):
    tab = Tab(context, server, project, run)
    tab.send("hold")
    expect(tab.said).to_have_text(["hold", "one two"])
    tab.reload()
    expect(tab.said).to_have_text(["hold", "one two"])
    tab.page.evaluate("chat.stop()")

    tab.send("wipe old")
    expect(tab.said.last).to_contain_text("approval-requested")
    tab.until_ready()
    tab.reload()
    tab.approve()
    whole = ["hold", "one two", "wipe old", re.compile(r"output-available\s+All done\.$")]
    expect(tab.said).to_have_text(whole)
    tab.until_ready()
    tab.reload()
    expect(tab.said).to_have_text(whole)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_the_hook_carries_on_after_a_restart(context, durable_server, project, run, how):
    tab = Tab(context, durable_server, project, run)
    tab.send("approve a")
    tab.approve()
    expect(tab.said.last).to_contain_text("First try")
    durable_server.restart(how)
    whole = ["approve a", "Paying. output-available Second try."]
    expect(tab.said).to_have_text(whole)

    # This answer is still being written when the server is back, so it has to be resumed.
    tab.send("other b")
    expect(tab.said.last).to_contain_text("First try")
    durable_server.kill(how)
    (durable_server.folder / "b.stalled").unlink()
    durable_server.start()
    tab.page.wait_for_function("chat.status === 'streaming'")
    expect(tab.said).to_have_text([*whole, "other b", "Paying. output-available First try"])
    tab.page.evaluate("chat.stop()")
    tab.until_ready()
    assert tab.page.evaluate("chat.messages.at(-1).metadata.outcome") == "stopped"
