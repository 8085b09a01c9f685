"""The chat page in Chromium, against a real server."""

import base64
import copy
import json
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.services import nginx_before

over_both_wires = pytest.mark.parametrize("wire", ["WebSocket", "SSE"])


class Tab:
    def __init__(self, context, server, chat_id=None, wire="WebSocket"):
        self.page = page = context.new_page()
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.answers = page.locator(".assistant > .markdown")
        self.questions = page.locator(".user > .bubble")
        self.cards = page.locator(".tool em")
        self.chat = page.get_by_role("main")
        page.goto(server.url + (f"#chat={chat_id}" if chat_id else f"#token={server.token}"))
        if wire == "SSE":
            self.button(wire).click()
        expect(self.chat).to_have_attribute("data-connection", "online")
        self.chat_id = page.url.partition("#chat=")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def shows(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def ends(self, outcome):
        expect(self.page.locator(".assistant").last).to_have_attribute("data-outcome", outcome)
        expect(self.button("Stop")).to_have_count(0)

    def edit(self, text):
        self.button("Edit").last.click()
        self.page.get_by_label("Edit the message").fill(text)
        self.page.keyboard.press("Enter")

    @contextmanager
    def offline(self):
        """Fail this tab's HTTP requests during the block, which must make one."""
        self.page.route("**/api/chat**", lambda route: route.abort())
        yield
        self.shows("Reconnecting")
        self.page.unroute_all(behavior="wait")

    def hold(self):
        self.send("hold")
        expect(self.answers).to_have_text(["one two"])


def test_two_tabs_watch_one_answer_and_either_stops_it(context, server):
    first = Tab(context, server)
    second = Tab(context, server, first.chat_id)
    first.shows("2 here")
    first.hold()
    expect(second.answers).to_have_text(["one two"])
    second.button("Stop").click()
    for tab in (first, second):
        tab.ends("stopped")

    second.send("status")
    first.shows("Reading the files")
    server.release(first.chat_id)
    for tab in (first, second):
        expect(tab.answers).to_have_text(["one two", "read"])
        expect(tab.page.get_by_text("Reading the files")).to_have_count(0)


@over_both_wires
def test_an_answer_outlives_a_reload_and_a_change_of_chat(context, server, wire):
    tab = Tab(context, server, wire=wire)
    tab.hold()
    tab.page.reload()
    expect(tab.answers).to_have_text(["one two"])
    tab.button("New chat").click()
    tab.shows("Talk to your agent")
    tab.page.go_back()
    expect(tab.answers).to_have_text(["one two"])
    server.release(tab.chat_id)
    tab.ends("completed")
    expect(tab.answers).to_have_text(["one two three four"])


@over_both_wires
def test_an_approval_is_given_after_a_post(context, server, wire):
    tab = Tab(context, server, wire=wire)
    tab.send("wipe /a")
    tab.ends("paused")
    tab.send("psst")
    expect(tab.questions).to_have_count(2)
    tab.ends("paused")
    tab.button("Approve").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done"])
    expect(tab.page.locator("article").last).to_contain_text("psst")


@over_both_wires
def test_an_approval_outlives_a_reload(context, server, wire):
    other = Tab(context, server)
    tab = Tab(context, server, other.chat_id, wire)
    tab.send("wipe /a /b")
    tab.ends("paused")
    tab.page.reload()
    expect(other.button("Deny")).to_have_count(2)
    tab.button("Approve").first.click()
    expect(other.button("Deny")).to_have_count(1)
    tab.page.reload()
    expect(tab.button("Deny")).to_have_count(1)
    tab.button("Deny").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done", "Denied"])


def test_a_server_restart_is_recovered_from(context, own_server):
    over_socket = Tab(context, own_server)
    over_socket.hold()
    over_sse = Tab(context, own_server, uuid.uuid4().hex, wire="SSE")
    over_sse.hold()
    own_server.kill()
    for tab in (over_socket, over_sse):
        tab.shows("The server cannot be reached")
    own_server.start()
    for tab in (over_socket, over_sse):
        tab.ends("interrupted")
        own_server.release(tab.chat_id)
        tab.button("Try again").click()
        tab.ends("completed")
        assert " ".join(tab.answers.all_inner_texts()).split() == ["one", "two", "three", "four"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_durable_answer_goes_on_after_a_restart(context, durable_server, how):
    tabs = [Tab(context, durable_server), Tab(context, durable_server, "over-sse", wire="SSE")]
    for tab in tabs:
        tab.send(f"other {tab.chat_id}")
        expect(tab.answers).to_have_text(["Paying.", "First try"])
    durable_server.restart(how)
    for tab in tabs:
        tab.ends("completed")
        expect(tab.answers).to_have_text(["Paying.", "Second try."])
        expect(tab.page.get_by_role("alert")).to_have_count(0)


@over_both_wires
def test_try_again_goes_on_and_repeats_no_tool(context, durable_server, wire):
    tab = Tab(context, durable_server, wire=wire)
    tab.send("fail first")
    tab.button("Approve").click()
    tab.ends("failed")
    tab.button("Try again").click()
    tab.ends("completed")
    expect(tab.page.get_by_role("alert")).to_have_count(0)

    tab.send("other second")
    expect(tab.answers.last).to_have_text("First try")
    tab.button("Stop").click()
    tab.button("Try again").click()
    tab.ends("completed")
    expect(tab.answers).to_have_text(
        ["Paying.", "Second try.", "Paying.", "First try", "Second try."]
    )
    expect(tab.cards).to_have_text(["Done", "Done"])
    assert [path.read_text() for path in durable_server.folder.glob("*.paid")] == ["paid\n"] * 2


def test_an_answer_that_was_cut_short_says_so_until_it_is_continued(context, server):
    tab = Tab(context, server)
    tab.send("limited")
    tab.shows("reached its limit of steps")
    tab.button("Continue").click()
    tab.shows("All done.")
    expect(tab.page.get_by_role("note")).to_have_count(0)


def test_what_is_done_offline_over_sse_arrives_later(context, server):
    tab = Tab(context, server, wire="SSE")
    with tab.offline():
        tab.send("a")
        tab.send("b")
    expect(tab.answers.last).to_contain_text("Heard b")
    tab.ends("completed")
    with tab.offline():
        tab.edit("wipe /a")
    tab.ends("paused")
    with tab.offline():
        tab.button("Approve").click()
    tab.ends("completed")
    tab.page.reload()
    expect(tab.questions).to_have_text(["a", "wipe /a"])
    expect(tab.cards).to_have_text(["Done"])


def test_cards_over_sse_follow_the_server(context, server):
    tab = Tab(context, server, wire="SSE")
    tab.send("wipe /a /b")
    tab.ends("paused")
    tab.button("Approve").first.click()
    tab.send("status")
    tab.shows("Reading the files")
    expect(tab.cards).to_have_text([re.compile("Denied|Failed")] * 2)
    tab.send("wipe /c")
    expect(tab.cards).to_have_count(3)
    tab.ends("paused")

    other = Tab(context, server, tab.chat_id)
    # Were the first tab still reading the chat, it could learn of the decision by itself.
    tab.page.reload()
    tab.ends("paused")
    other.button("Deny").click()
    other.ends("completed")
    tab.button("Approve").click()
    expect(tab.cards.last).to_have_text("Denied")
    expect(tab.page.get_by_role("alert")).to_be_visible()
    expect(tab.button("Try again")).to_have_count(0)


def test_refused_and_queued_messages_over_sse(context, strict_server):
    tab = Tab(context, strict_server, wire="SSE")
    tab.send("x " * 55_000)
    tab.shows("request_size")
    tab.hold()
    for text in ("echo a", "echo b"):
        with tab.page.expect_response(lambda response: response.request.method == "POST"):
            tab.send(text)
    strict_server.release(tab.chat_id)
    expect(tab.answers).to_have_text(["one two three four", "a", "b"])
    tab.ends("completed")

    headers = {"authorization": f"Bearer {strict_server.token}"}
    context.request.delete(f"{strict_server.url}api/chat/{tab.chat_id}", headers=headers)
    tab.send("c")
    expect(tab.page.get_by_role("alert").get_by_role("button")).to_have_text("New chat")


def test_sse_behind_a_proxy_waits_for_the_server_and_shows_no_html(context, own_server):
    settings = "proxy_set_header Host $http_host; client_max_body_size 1k;"
    with nginx_before(own_server.url, settings) as nginx:
        front = copy.copy(own_server)
        front.url = f"{nginx.url}/"
        tab = Tab(context, front, wire="SSE")
        own_server.kill()
        tab.send("echo a")
        tab.shows("Reconnecting")
        own_server.start()
        tab.ends("completed")
        tab.send("x " * 1000)
        tab.shows("The request was refused with status 413.")


@pytest.mark.parametrize("shape", ["markdown", "paragraph"])
def test_the_page_takes_input_during_20000_tokens(context, server, shape):
    tab = Tab(context, server)
    tab.send(f"long {shape}")
    tab.page.locator(".markdown strong").first.wait_for()
    tab.page.keyboard.type("still here")
    expect(tab.box).to_have_value("still here")
    # The run stands at its gate, so all of that was typed before the answer ended.
    server.release(tab.chat_id)
    tab.ends("completed")
    assert tab.answers.inner_text().split() == [f"w{number}" for number in range(20_000)]
    expect(tab.page.locator(".assistant .actions")).to_be_in_viewport()


@over_both_wires
def test_stop_edit_regenerate_and_failure(context, server, wire):
    tab = Tab(context, server, wire=wire)
    tab.hold()
    tab.page.keyboard.press("Escape")
    tab.ends("stopped")
    server.release(tab.chat_id)
    tab.button("Regenerate").click()
    expect(tab.answers).to_have_text(["one two three four"])
    tab.edit("fail")
    tab.ends("failed")
    expect(tab.answers).to_have_text(["So far"])
    expect(tab.page.get_by_role("alert")).to_have_count(1)


def test_text_stays_text_and_nothing_is_fetched(context, server):
    requests = []
    context.on("request", lambda request: requests.append(request.url))
    tab = Tab(context, server)
    image = f"{server.url}pixel.png"
    tab.send(f'echo <img src="{image}"> <b>a</b> [b](javascript:void(0)) ![c]({image}) &lt;d&gt;')
    expect(tab.answers).to_have_text(
        [f'<img src="{image}"> <b>a</b> [b](javascript:void(0)) Image: c <d>']
    )
    expect(tab.page.locator(".turn :is(img, b)")).to_have_count(0)
    expect(tab.answers.get_by_role("link").last).to_have_attribute("href", image)
    assert image not in requests
    assert all(url.startswith(server.url) for url in requests)


def test_markdown_is_the_same_streamed_as_whole(context, server):
    text = (
        "# Title\r\n\r\n1. a\n\n2. b\n   - c\n\n3. [d][e]\n\n| x | y |\n|---|--:|\n| 1 | 2 |\n\n"
        "```py\nif a:\n\n\tb()\n```\n\n> q\nlazy\n\nSetext\n---\n\n- [x] f\n\nend"
    )
    tab = Tab(context, server)
    for count, source in enumerate([text, f"{text}\n\n[e]: https://example.com/"]):
        tab.send(f"type {source}")
        expect(tab.answers).to_have_count(2 * count + 1)
        tab.ends("completed")
        tab.send(f"echo {source}")
        expect(tab.answers).to_have_count(2 * count + 2)
        tab.ends("completed")
        assert tab.answers.nth(-2).inner_html() == tab.answers.last.inner_html()
    expect(tab.answers.last.locator("ol > li")).to_have_count(3)
    expect(tab.answers.last.get_by_role("link")).to_have_text("d")


def test_only_two_tildes_strike(context, server):
    tab = Tab(context, server)
    tab.send("echo 10~20 km or 30~40 km, ~~not 5~6~~")
    expect(tab.answers).to_have_text(["10~20 km or 30~40 km, not 5~6"])
    expect(tab.answers.locator("del")).to_have_text(["not 5~6"])


def test_data_and_a_sub_agent_have_cards(context, server):
    tab = Tab(context, server)
    tab.send("rich")
    tab.ends("completed")
    expect(tab.page.get_by_role("progressbar", name="Indexing")).to_have_attribute("value", "2")
    expect(tab.page.get_by_role("button", name="note n: 1")).to_be_visible()
    expect(tab.page.get_by_text("Let me see.")).to_have_count(0)
    tab.button("Reasoning").click()
    tab.shows("Let me see.")
    tab.send("delegate")
    expect(tab.page.get_by_label("Tool ask").get_by_label("Tool forecast")).to_contain_text("Oslo")


def test_attachments_and_the_chat_list(context, server):
    pixel = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
    tab = Tab(context, server)
    tab.page.locator("[type=file]").set_input_files(
        [
            {"name": "dot.gif", "mimeType": "image/gif", "buffer": pixel},
            {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"notes"},
        ]
    )
    tab.shows("notes.txt")
    tab.send("Two files")
    tab.ends("completed")
    tab.page.reload()
    expect(tab.page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1)
    with tab.page.expect_download() as download:
        tab.page.get_by_role("link", name="notes.txt").click()
    assert download.value.path().read_bytes() == b"notes"

    entry = tab.page.get_by_role("link", name="Two files")
    entry.hover()
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.button("Delete Two files").click()
    expect(entry).to_have_count(0)
    tab.shows("Talk to your agent")


def test_a_wrong_token_can_be_replaced_by_a_pasted_link(context, server):
    page = context.new_page()
    page.goto(f"{server.url}#token=wröng")
    expect(page.get_by_text("That token was refused")).to_be_visible()
    assert "token" not in page.url
    page.get_by_label("Token").fill(f" {server.url}#token={server.token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Talk to your agent")).to_be_visible()


def test_typed_text_outlives_a_change_of_chat_and_of_token(context, own_server):
    tabs = [Tab(context, own_server), Tab(context, own_server, uuid.uuid4().hex, wire="SSE")]
    own_server.kill()
    for tab in tabs:
        tab.send("waiting")
        expect(tab.questions).to_have_text(["waiting"])
        tab.box.fill("draft")
    first = tabs[0]
    first.button("New chat").click()
    expect(first.box).to_have_value("")
    first.page.go_back()
    expect(first.box).to_have_value("draft")
    own_server.token = "new"
    own_server.start()
    first.shows("That token was refused")
    first.page.goto(f"{own_server.url}#token=new")
    for tab in tabs:
        expect(tab.box).to_have_value("waiting\n\ndraft")


def test_the_demo_on_a_phone_with_the_inspector(context, demo_server):
    tab = Tab(context, demo_server)
    tab.page.set_viewport_size({"width": 360, "height": 700})
    tab.page.get_by_role("button", name="What's the weather").click()
    tab.ends("completed")
    assert tab.page.locator(".tool.good").count() >= 2
    assert tab.page.locator(".thread").evaluate("box => box.scrollWidth <= box.clientWidth")
    tab.button("Inspector").click()
    inspector = tab.page.get_by_role("complementary", name="Inspector")
    expect(inspector).to_contain_text(re.compile(r"First token\d+ ms"))
    expect(inspector.locator("mark").first).to_have_text("transient")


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
