"""The list of chats, paging, and what an app says about its page."""

import re

from playwright.sync_api import expect


def test_a_chat_is_found_renamed_and_deleted(tab):
    tab.answer_to("echo Hello")
    tab.answer_to(f"echo 发票 {tab.chat_id}")
    tab.open_list()
    tab.page.get_by_label("Search chats").fill(tab.chat_id.upper())
    expect(tab.entries).to_have_text(["echo Hello"])
    tab.entries.hover()
    tab.button("Rename echo Hello").click()
    tab.page.get_by_label("Title", exact=True).fill("Invoices")
    tab.page.keyboard.press("Enter")
    expect(tab.title).to_have_text("Invoices")
    expect(tab.page).to_have_title("Invoices · Chat")
    tab.entries.hover()
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.button("Delete Invoices").click()
    tab.shows("Send a message to begin")
    expect(tab.page.locator(".starters button")).to_have_count(0)
    tab.open_list()
    tab.shows("No chat has those words")


def test_an_old_chat_has_its_title_and_both_lists_have_pages(open_tab, team_server):
    tab = open_tab(team_server, "long", "cy")
    expect(tab.title).to_have_text("The oldest")
    expect(tab.questions).to_have_count(25)
    tab.button("Show earlier messages").click()
    expect(tab.questions).to_have_count(50)
    expect(tab.page.get_by_text("Turn 950", exact=True)).to_be_in_viewport()
    tab.open_list()
    expect(tab.entries).to_have_count(51)
    tab.button("Show older chats").click()
    expect(tab.entries).to_have_count(56)


def test_an_app_has_its_own_title_and_prompts(open_tab, team_server):
    tab = open_tab(team_server)
    expect(tab.page).to_have_title("New chat · Acme <help>")
    expect(tab.page.locator(".starters button")).to_have_count(1)
    tab.button("echo Where is my order?").click()
    expect(tab.answers).to_have_text(["Where is my order?"])


def test_a_chat_keeps_the_agent_that_was_chosen(tools_tab, open_tab, team_server):
    tools_tab.attach("a.txt", b"An upload does not settle the agent.")
    expect(tools_tab.answer_to("Hello")).to_have_text("All right.")
    open_tab(team_server).page.get_by_label("Agent").select_option("default")
    tools_tab.page.reload()
    expect(tools_tab.page.get_by_label("Agent")).to_have_value("tools")
    expect(tools_tab.page.get_by_label("Agent")).to_be_disabled()


def test_an_imported_chat_shows_the_agent_that_will_answer(tools_tab, open_tab, team_server):
    tab = open_tab(team_server, "c0", "cy")
    expect(tab.title).to_have_text("Topic 0")
    expect(tab.page.get_by_label("Agent")).to_have_value("default")


def test_the_demo_with_the_inspector(open_tab, demo_server):
    tab = open_tab(demo_server)
    expect(tab.page.get_by_label("Agent")).to_have_count(0)
    tab.page.get_by_role("button", name="What's the weather").click()
    tab.ends("completed")
    expect(tab.cards).to_have_text(["Done", "Done"])
    tab.fits()
    tab.button("Inspector").click()
    inspector = tab.page.get_by_role("complementary", name="Inspector")
    expect(inspector).to_contain_text(re.compile(r"First token\d+ ms"))
    expect(inspector.locator("mark").first).to_have_text("transient")
