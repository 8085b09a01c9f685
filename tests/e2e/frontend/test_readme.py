"""The README's React hook, on the stock `useChat` in Chromium."""

import re
import uuid
from pathlib import Path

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


def test_the_hook_keeps_the_chat_over_reloads(context, server, project, run):
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    (hook,) = re.findall(r"```ts\n(.*?)```", readme, re.S)
    hook = hook.replace("http://127.0.0.1:8000/", server.url).replace("dev-token", server.token)
    folder = project()
    (folder / "agent.ts").write_text(hook)
    (folder / "app.jsx").write_text(APP)
    bundle = run("esbuild", "app.jsx", "--bundle", "--jsx=automatic", cwd=folder)

    page, chat_id = context.new_page(), uuid.uuid4().hex
    page.goto(f"{server.url}healthz#{chat_id}")
    said = page.locator("main p")

    def reload():
        page.reload()
        page.add_script_tag(content=bundle)
        page.wait_for_function("window.chat")

    def send(text):
        page.wait_for_function("chat.status === 'ready'")
        page.evaluate("text => void chat.sendMessage({ text })", text)

    reload()
    send("hold")
    expect(said).to_have_text(["hold", "one two"])
    reload()
    expect(said).to_have_text(["hold", "one two"])
    page.evaluate("chat.stop()")

    send("wipe old")
    expect(said.last).to_contain_text("approval-requested")
    page.wait_for_function("chat.status === 'ready'")
    reload()
    page.evaluate(
        """const { id } = chat.messages.at(-1).parts.find((part) => part.approval).approval;
        chat.addToolApprovalResponse({ id, approved: true })"""
    )
    whole = ["hold", "one two", "wipe old", re.compile(r"output-available\s+All done\.$")]
    expect(said).to_have_text(whole)
    page.wait_for_function("chat.status === 'ready'")
    reload()
    expect(said).to_have_text(whole)
