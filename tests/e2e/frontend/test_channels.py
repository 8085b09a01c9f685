"""The package's channels in Chromium, for what only a browser does."""

import json
import uuid

import pytest
from playwright.sync_api import expect

APP = """
import * as manywire from "manywire";
import { useRoom } from "manywire/react";
import { createRoot } from "react-dom/client";

const headers = { Authorization: `Bearer ${settings.token}` };
const channel = manywire[settings.channel]();
const options = { headers, storage: localStorage, storageKey: "unsent" };
const transport = new manywire.ManywireTransport(channel, options);
window.connections = new Set();

function App() {
  window.room = useRoom({ transport, id: settings.id });
  connections.add(room.connection);
  return room.messages.map(({ id, parts }) => <p key={id}>{parts.map(({ text }) => text)}</p>);
}

createRoot(document.body.appendChild(document.createElement("main"))).render(<App />);
"""


@pytest.fixture
def open_tab(context, server, project, run):
    folder = project()
    (folder / "app.jsx").write_text(APP)
    bundle = run("esbuild", "app.jsx", "--bundle", "--jsx=automatic", cwd=folder)

    def open_tab(channel, chat_id):
        page = context.new_page()
        page.goto(f"{server.url}healthz")
        settings = json.dumps({"token": server.token, "channel": channel, "id": chat_id})
        page.add_script_tag(content=f"window.settings = {settings}; {bundle}")
        page.wait_for_function("window.room?.connection === 'online'")
        return page

    return open_tab


def send(page, text):
    page.evaluate("text => void room.sendMessage({ text })", text)


def test_eight_streaming_tabs_on_http_stay_live_and_can_stop(open_tab, server):
    ids = [uuid.uuid4().hex for _ in range(8)]
    tabs = []
    for chat_id in ids:
        tabs.append(tab := open_tab("http", chat_id))
        send(tab, "hold")
        expect(tab.locator("main p")).to_have_text(["hold", "one two "])
    # No answer ends by itself, so a Stop that had to wait for a connection would wait for ever.
    for tab in tabs[:4]:
        tab.evaluate("void room.stop()")
        tab.wait_for_function("room.messages[1]?.metadata.outcome === 'stopped'")
    for chat_id, tab in zip(ids[4:], tabs[4:], strict=True):
        server.release(chat_id)
        expect(tab.locator("main p")).to_have_text(["hold", "one two three four"])
    send(open_tab("webSocket", ids[0]), "echo from afar")
    expect(tabs[0].locator("main p").last).to_have_text("from afar")
    for tab in tabs:
        tab.wait_for_function("room.status === 'ready'")
        assert tab.evaluate("[...connections]") == ["connecting", "online"]


@pytest.mark.parametrize("channel", ["http", "webSocket"])
def test_an_upload_reports_its_progress(channel, open_tab):
    tab = open_tab(channel, uuid.uuid4().hex)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 2e7}
    devtools = tab.context.new_cdp_session(tab)
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", slow)
    shares, size = tab.evaluate("""async () => {
        const shares = [];
        const file = new File([new Uint8Array(20e6)], "zeros.bin");
        const part = await room.upload(file, { onProgress: (share) => shares.push(share) });
        return [shares, (await room.download(part)).size];
    }""")
    assert shares == sorted(shares) and (shares[0], shares[-1], size) == (0, 1, 20e6)
    assert any(0 < share < 1 for share in shares)


def test_a_message_that_was_sent_offline_outlasts_its_tab(open_tab, context):
    chat_id = uuid.uuid4().hex
    tab = open_tab("http", chat_id)
    context.set_offline(True)
    send(tab, "echo one")
    send(tab, "echo two")
    tab.wait_for_function("room.unsent.map(({ status }) => status).join() === 'waiting,waiting'")
    tab.close()
    context.set_offline(False)
    tab = open_tab("webSocket", chat_id)
    expect(tab.locator("main p")).to_have_text(["echo one", "one", "echo two", "two"])
    tab.wait_for_function("localStorage.length === 0")
