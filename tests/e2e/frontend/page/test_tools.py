"""Tool calls, approvals, and the questions and files of tools."""

from playwright.sync_api import expect


def test_an_approval_is_given_after_a_post(tab):
    tab.send("wipe /a")
    tab.ends("paused")
    tab.send("psst")
    expect(tab.questions).to_have_count(2)
    tab.ends("paused")
    expect(tab.button("Change the input")).to_have_count(0)
    tab.button("Approve").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done"])
    expect(tab.page.locator("article").last).to_contain_text("psst")


def test_a_decision_outlives_a_reload(tab, open_tab, server):
    other = open_tab(server, tab.chat_id)
    tab.send("wipe /a /b")
    expect(other.button("Deny")).to_have_count(2)
    tab.ends("paused")
    tab.button("Approve").first.click()
    expect(other.button("Deny")).to_have_count(1)
    tab.page.reload()
    tab.button("Deny").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done", "Denied"])


def test_an_approver_changes_the_input(tools_tab):
    tab = tools_tab
    tab.send("refund all")
    tab.button("Change the input").click()
    for text in ("{half", '{"kind": "half"}'):
        tab.page.get_by_label("Edited input").fill(text)
        tab.button("Approve").click()
    expect(tab.answers).to_have_text(["refunded half"])


def test_calls_that_were_stopped_or_ignored_have_not_failed(tools_tab):
    tab = tools_tab
    tab.send("slow one")
    expect(tab.cards).to_have_text(["Running"])
    tab.button("Stop").click()
    tab.shows("It may have taken effect")
    for text in ("refund all", "ask text"):
        tab.send(text)
        expect(tab.button("Deny" if text == "refund all" else "Decline")).to_be_visible()
        tab.ends("paused")
    expect(tab.cards).to_have_text(["Stopped", "Skipped", "Waiting"])
    tab.answer_to("Never")
    expect(tab.page.locator(".card em")).to_have_text(["Stopped", *["Skipped"] * 3])
    expect(tab.page.locator(".card.bad")).to_have_count(0)


def test_simple_questions(tools_tab):
    tab, field = tools_tab, tools_tab.page.get_by_label
    for kind, reply, button, got in [
        ("text", lambda: field("Your answer").fill("Oslo"), "Submit", '"Oslo"'),
        ("size", lambda: field("M", exact=True).check(), "Submit", '"M"'),
        ("table", lambda: field("Your answer").fill('{"a": 1}'), "Submit", '{"a":1}'),
        ("yes", lambda: None, "No", "false"),
        ("text", lambda: None, "Decline", "The user declined"),
    ]:
        tab.send(f"ask {kind}")
        reply()
        tab.button(button).click()
        expect(tab.answers.last).to_contain_text(got)
        tab.ends("completed")
    tab.shows("Declined")


def test_a_question_with_a_form(tools_tab):
    tab, field = tools_tab, tools_tab.page.get_by_label
    tab.send("ask order")
    tab.ends("paused")
    tab.page.reload()
    field("M", exact=True).check()
    field("blue").check()
    field("City").fill("Oslo")
    tab.fits()
    for count in ("0", "2"):
        field("Count").fill(count)
        tab.button("Submit").click()
    expect(tab.answers).to_contain_text(
        '"count":2,"size":"M","colours":["blue"],"address":{"city":"Oslo"},"gift":false,"note":null'
    )


def test_the_questions_of_an_mcp_server(tools_tab):
    tab = tools_tab
    tab.send("elicit form")
    tab.shows("shop asks")
    tab.page.get_by_label("Window").check()
    tab.button("Submit").click()
    expect(tab.answers).to_contain_text('"content":{"seat":"w"}')
    for button, action in [("Done", "accept"), ("Decline", "decline")]:
        tab.ends("completed")
        tab.send("elicit url")
        expect(tab.page.get_by_role("link", name="https://shop.example/in").last).to_be_visible()
        tab.button(button).click()
        expect(tab.answers.last).to_have_text(f'{{"action":"{action}"}}')


def test_files_from_a_tool(tools_tab):
    page = tools_tab.page
    tools_tab.send("draw chart")
    expect(page.get_by_alt_text("chart.svg")).to_have_js_property("naturalWidth", 120)
    tools_tab.ends("completed")
    expect(tools_tab.cards).to_have_text(["Done"])
    with page.expect_download() as download:
        page.get_by_role("link", name="data.csv").click()
    assert download.value.path().read_bytes() == b"a,b"


def test_data_and_a_sub_agent_have_cards(tab):
    tab.send("rich")
    tab.ends("completed")
    expect(tab.page.get_by_role("progressbar", name="Indexing")).to_have_attribute("value", "2")
    expect(tab.page.get_by_role("button", name="note n: 1")).to_be_visible()
    tab.lacks("Let me see.")
    tab.button("Reasoning").click()
    tab.shows("Let me see.")
    tab.send("delegate")
    expect(tab.page.get_by_label("Tool ask").get_by_label("Tool forecast")).to_contain_text("Oslo")
