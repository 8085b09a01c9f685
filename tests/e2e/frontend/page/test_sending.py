"""The message box: keys, files, and messages that cannot be sent."""

import base64
import copy

from playwright.sync_api import expect

from support.services import nginx_before

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


def test_a_double_click_on_send_stops_nothing(tab):
    tab.box.fill("hold")
    send = tab.button("Send").bounding_box()
    tab.button("Send").click()
    expect(tab.answers).to_have_text(["one two"])
    tab.page.mouse.click(send["x"] + 16, send["y"] + 16, click_count=2)
    tab.release()
    tab.ends("completed")
    expect(tab.questions).to_have_count(1)


def test_esc_closes_what_is_open_before_it_stops_the_answer(tab):
    tab.hold()
    tab.open_list()
    if not tab.is_phone:
        tab.page.get_by_label("Search chats").fill("a")
    tab.page.keyboard.press("Escape")
    expect(tab.page.get_by_label("Search chats")).to_have_value("")
    expect(tab.button("Close the chat list")).to_be_hidden()
    tab.release()
    tab.ends("completed")
    (tab.server.folder / tab.chat_id).unlink()
    tab.hold()
    tab.page.keyboard.press("Escape")
    tab.ends("stopped")


def test_a_message_has_line_breaks(tab):
    tab.box.fill("a")
    tab.box.press("Enter" if tab.is_phone else "Shift+Enter")
    tab.box.press("b")
    tab.box.press("Control+Enter")
    assert tab.questions.inner_text() == "a\nb"


def test_files_are_picked_or_dropped_on_the_conversation(tab):
    tab.attach("dot.gif", PIXEL)
    dropped = tab.page.evaluate_handle(
        "d = new DataTransfer(); d.items.add(new File(['notes'], 'a.txt')); d"
    )
    tab.page.get_by_role("log").dispatch_event("drop", {"dataTransfer": dropped})
    expect(tab.page.locator(".attachments .chip:not(:has(progress))")).to_have_count(2)
    tab.answer_to("Two files")
    tab.page.reload()
    expect(tab.page.get_by_alt_text("dot.gif")).to_have_js_property("naturalWidth", 1)
    with tab.page.expect_download() as download:
        tab.page.get_by_role("link", name="a.txt").click()
    assert download.value.path().read_bytes() == b"notes"


def test_an_upload_shows_progress_and_a_refusal_keeps_the_text(open_tab, team_server):
    tab = open_tab(team_server)
    tab.box.fill("Look")
    tab.attach("big.bin", bytes(3_000_001))
    expect(tab.alerts).to_contain_text("big.bin was not attached")
    expect(tab.box).to_have_value("Look")
    tab.use("SSE")
    with tab.offline():
        tab.attach("dot.gif", PIXEL)
        expect(tab.page.get_by_role("progressbar", name="Uploading dot.gif")).to_be_visible()
        expect(tab.button("Send")).to_be_disabled()
    tab.button("Send").click()
    expect(tab.page.get_by_alt_text("dot.gif")).to_be_visible()


def test_unsent_messages_wait_and_go_once_in_order(open_tab, own_server):
    tab = open_tab(own_server)
    tab.answer_to("echo first")
    tab.page.clock.install()
    own_server.kill()
    for text in ("echo a", "echo no", "echo b"):
        tab.send(text)
    waiting = tab.page.get_by_text("Waiting to be sent")
    expect(waiting).to_have_count(3)
    tab.button("Take back").nth(1).click()
    expect(tab.box).to_have_value("echo no")
    tab.page.clock.fast_forward(70_000)
    tab.open_list()
    tab.button("New chat").click()
    expect(tab.box).to_have_value("")
    tab.page.go_back()
    expect(waiting).to_have_count(2)
    own_server.start()
    expect(tab.answers).to_have_text(["first", "a", "b"])
    expect(tab.questions).to_have_text(["echo first", "echo a", "echo b"])
    expect(tab.box).to_have_value("echo no")


def test_unsent_messages_and_the_draft_outlast_a_reload(tab):
    tab.use("SSE")
    with tab.offline():
        tab.send("echo a")
        tab.send("echo b")
        tab.box.fill("draft")
        tab.page.reload()
        expect(tab.page.get_by_text("Waiting to be sent")).to_have_count(2)
    expect(tab.answers).to_have_text(["a", "b"])
    expect(tab.questions).to_have_text(["echo a", "echo b"])
    expect(tab.box).to_have_value("draft")


def test_an_edit_and_a_decision_made_offline_arrive_later(tab):
    tab.use("SSE")
    tab.answer_to("echo a")
    with tab.offline():
        tab.edit("wipe /a")
        tab.shows("Waiting to be sent")
    tab.ends("paused")
    with tab.offline(), tab.page.expect_event("requestfailed"):
        tab.button("Approve").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done"])


def test_a_refused_message_returns_to_the_box_and_a_queued_one_waits(open_tab, strict_server):
    tab = open_tab(strict_server)
    tab.send("x" * 110_000)
    tab.shows("Not sent. The request is past the request_size")
    expect(tab.box).to_have_value("x" * 110_000)
    expect(tab.questions).to_have_count(0)
    tab.hold()
    tab.send("echo a")
    tab.send("echo b")
    tab.shows("Waiting its turn")
    tab.release()
    expect(tab.answers).to_have_text(["one two three four", "a", "b"])
    expect(tab.alerts).to_have_count(0)


def test_behind_a_proxy_a_message_waits_and_no_html_shows(context, open_tab, own_server):
    context.add_init_script("if (location.port) localStorage['manywire:/:wire'] = 'sse'")
    settings = "proxy_set_header Host $http_host; client_max_body_size 1k;"
    with nginx_before(own_server.url, settings) as nginx:
        front = copy.copy(own_server)
        front.url = f"{nginx.url}/"
        tab = open_tab(front)
        own_server.kill()
        tab.send("echo a")
        tab.shows("Reconnecting")
        own_server.start()
        tab.ends("completed")
        tab.is_online()
        tab.send("x " * 1000)
        expect(tab.alerts).to_contain_text("413")
        expect(tab.alerts).not_to_contain_text("<")


def test_a_message_that_one_tab_takes_back_is_not_sent_by_another(tab, open_tab, server):
    tab.use("SSE")
    other = open_tab(server, tab.chat_id)
    with tab.offline(), other.offline():
        tab.send("echo no")
        tab.send("echo a")
        expect(tab.button("Take back")).to_have_count(2)
        other.page.reload()
        expect(other.questions).to_have_count(2)
        tab.button("Take back").first.click()
        expect(other.questions).to_have_text(["echo a"])
    for each in (tab, other):
        expect(each.answers).to_have_text(["a"])
    expect(tab.box).to_have_value("echo no")
    expect(other.box).to_have_value("")


def test_a_draft_in_a_new_chat_is_there_after_a_look_at_another(tab):
    def start_chat():
        tab.open_list()
        tab.button("New chat").click()
        tab.shows("Send a message to begin")

    tab.answer_to("echo old")
    start_chat()
    tab.box.fill("echo new")
    tab.page.go_back()
    expect(tab.answers).to_have_text(["old"])
    start_chat()
    expect(tab.box).to_have_value("echo new")
    tab.answer_to("echo new")
    tab.box.fill("more")
    start_chat()
    expect(tab.box).to_have_value("")


def test_typing_outside_a_field_goes_to_the_box(tab):
    tab.hold()
    tab.button("Stop").press("Space")
    tab.ends("stopped")
    tab.page.keyboard.type("and now")
    expect(tab.box).to_have_value("and now")
