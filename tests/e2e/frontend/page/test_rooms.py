"""Several tabs and several people in one chat."""

from playwright.sync_api import expect

from support.chat_page import Tab


def test_tabs_on_both_wires_watch_one_answer_and_either_stops_it(tab, open_tab, server):
    other = open_tab(server, tab.chat_id)
    other.use("WebSocket" if tab.is_phone else "SSE")
    expect(tab.page.get_by_role("img", name="Here:").locator("i")).to_have_count(2)
    tab.hold()
    expect(other.answers).to_have_text(["one two"])
    other.button("Stop").click()
    tab.ends("stopped")

    other.send("status")
    tab.shows("Reading the files")
    tab.release()
    for each in (tab, other):
        expect(each.answers).to_have_text(["one two", "read"])
        each.lacks("Reading the files")


def test_stop_gets_through_while_six_tabs_stream_over_sse(tab, open_tab, server):
    tab.use("SSE")
    tabs = [tab, *(open_tab(server) for _ in range(5))]
    for each in tabs:
        each.hold()
    tab.button("Stop").click()
    tab.ends("stopped")
    for each in tabs:
        each.release()


def test_two_people_have_names_and_only_their_own_turns(new_context, team_server):
    ann = Tab(new_context(), team_server)
    ann.answer_to(f"echo {ann.chat_id}")
    bob = Tab(new_context(), team_server, ann.chat_id, "bob")
    expect(bob.title).to_have_text(f"echo {ann.chat_id}")
    expect(bob.button("Edit")).to_have_count(0)
    bob.box.fill("Looks right")
    bob.button("Post").click()
    expect(bob.box).to_have_value("")
    for tab in (ann, bob):
        expect(tab.page.locator(".author")).to_have_text(["Ann", "Bob"])
        expect(tab.answers).to_have_count(1)
    # Ann's edit would hide what Bob said.
    expect(ann.button("Edit")).to_have_count(0)
    expect(bob.button("Edit")).to_have_count(1)
    bob.open_list()
    bob.button("New chat").click()
    bob.open_list()
    expect(bob.entries.first).to_have_text(f"echo {ann.chat_id}")


def test_a_chat_that_is_deleted_elsewhere_says_so(tab, context, server):
    tab.answer_to("echo a")
    headers = {"authorization": f"Bearer {server.token}"}
    context.request.delete(f"{server.url}api/chat/{tab.chat_id}", headers=headers)
    expect(tab.alerts.locator("span")).to_have_text("This chat was deleted.")
    tab.box.fill("draft")
    tab.alerts.get_by_role("button", name="New chat").click()
    tab.shows("Send a message to begin")
    expect(tab.box).to_have_value("draft")


def test_a_chat_that_is_closed_to_the_user_says_so(open_tab, team_server):
    tab = open_tab(team_server)
    tab.page.goto(f"{team_server.url}#chat=secret")
    tab.alerts.get_by_role("button", name="New chat").click()
    tab.is_online()


def test_a_post_that_waits_goes_once_and_takes_only_its_own_text(new_context, team_server):
    ann = Tab(new_context(), team_server)
    ann.use("SSE")
    ann.answer_to("echo a")
    bob = Tab(new_context(), team_server, ann.chat_id, "bob")
    with ann.offline():
        ann.send("echo later")
        ann.box.fill("Hello")
        ann.button("Post").click()
        ann.open_list()
        ann.button("New chat").click()
        expect(ann.box).to_have_value("")
        ann.page.go_back()
        expect(ann.box).not_to_be_editable()
        ann.button("Take back").click()
    expect(bob.questions).to_have_text(["echo a", "Hello"])
    expect(ann.box).to_have_value("echo later")
