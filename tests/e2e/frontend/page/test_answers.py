"""Stopping, going on, versions, failures and feedback."""

import re
import signal

from playwright.sync_api import expect


def test_an_answer_outlives_a_reload_and_a_change_of_chat(tab):
    tab.hold()
    tab.page.reload()
    expect(tab.answers).to_have_text(["one two"])
    tab.open_list()
    tab.button("New chat").click()
    tab.shows("Send a message to begin")
    tab.page.go_back()
    expect(tab.answers).to_have_text(["one two"])
    tab.release()
    tab.ends("completed")
    expect(tab.answers).to_have_text(["one two three four"])


def test_versions_lead_back_to_the_later_turns(tab, open_tab, server):
    tab.answer_to("echo a")
    tab.answer_to("echo b")
    other = open_tab(server, tab.chat_id)
    other.button("Regenerate").first.click()
    tab.page.bring_to_front()
    expect(tab.answers).to_have_text(["a"])
    tab.shows("2 / 2")
    tab.button("Previous version").click()
    expect(other.answers).to_have_text(["a", "b"])
    tab.edit("echo c", 0)
    expect(tab.answers).to_have_text(["c"])
    tab.button("Previous version").click()
    expect(tab.questions).to_have_text(["echo a", "echo b"])
    tab.button("Next version").first.click()
    expect(tab.answers).to_have_text(["c"])


def test_an_unchanged_edit_of_a_failed_turn_asks_again(tab):
    tab.send("fail")
    tab.ends("failed")
    expect(tab.alerts).to_have_count(1)
    tab.edit("fail")
    tab.shows("2 / 2")
    tab.ends("failed")


def test_try_again_goes_on_and_repeats_no_payment(open_tab, durable_server):
    tab = open_tab(durable_server)
    tab.send("fail first")
    tab.button("Approve").click()
    tab.ends("failed")
    tab.button("Try again").click()
    tab.ends("completed")
    expect(tab.alerts).to_have_count(0)

    tab.send("other second")
    expect(tab.answers.last).to_have_text("First try")
    tab.button("Stop").click()
    tab.button("Try again").click()
    tab.ends("completed")
    said = ["Paying.", "Second try.", "Paying.", "First try", "Second try."]
    expect(tab.answers).to_have_text(said)
    assert [path.read_text() for path in durable_server.folder.glob("*.paid")] == ["paid\n"] * 2


def test_a_durable_answer_goes_on_after_a_restart(open_tab, durable_server):
    tab = open_tab(durable_server)
    tab.send("other one")
    expect(tab.answers).to_have_text(["Paying.", "First try"])
    durable_server.restart(signal.SIGTERM if tab.is_phone else signal.SIGKILL)
    tab.ends("completed")
    expect(tab.answers).to_have_text(["Paying.", "Second try."])
    expect(tab.alerts).to_have_count(0)


def test_any_other_answer_can_be_continued_after_a_restart(open_tab, own_server):
    tab = open_tab(own_server)
    tab.hold()
    own_server.kill()
    tab.shows("The server cannot be reached")
    own_server.start()
    tab.ends("interrupted")
    tab.release()
    tab.button("Try again").click()
    tab.ends("completed")
    assert " ".join(tab.answers.all_inner_texts()).split() == ["one", "two", "three", "four"]


def test_an_answer_that_was_cut_short_says_so_until_it_is_continued(tab):
    tab.send("limited")
    tab.shows("reached its limit of steps")
    tab.button("Continue").click()
    tab.shows("All done.")
    expect(tab.page.get_by_role("note")).to_have_count(0)


def test_a_failure_has_advice_for_its_kind(tools_tab):
    tools_tab.send("fail auth")
    expect(tools_tab.alerts).to_contain_text(re.compile("API key.*Whoever runs this server"))
    tools_tab.send("fail too-long")
    expect(tools_tab.alerts.get_by_role("button")).to_have_text(["New chat", "Try again"])
    tools_tab.lacks("the provider's words")


def test_steering_lets_the_call_finish(tools_tab):
    tab = tools_tab
    tab.send("slow one")
    expect(tab.cards).to_have_text(["Running"])
    tab.box.fill("Enough")
    tab.button("Steer").click()
    tab.shows("Waiting its turn")
    tab.release()
    expect(tab.answers).to_have_text(["All right."])
    expect(tab.cards).to_have_text(["Done"])


def test_feedback_is_stored(tab, context, server):
    tab.answer_to("echo a")
    tab.button("Bad answer").click()
    tab.page.get_by_label("What was wrong?").fill("Too short")
    tab.button("Add comment").click()
    expect(tab.button("Add comment")).to_have_count(0)
    headers = {"authorization": f"Bearer {server.token}"}
    response = context.request.get(f"{server.url}api/chat/{tab.chat_id}/feedback", headers=headers)
    assert [(one["rating"], one["comment"]) for one in response.json()] == [("down", "Too short")]
    tab.page.reload()
    expect(tab.button("Bad answer")).to_have_attribute("aria-pressed", "true")
    tab.button("Bad answer").click()
    expect(tab.button("Bad answer")).to_have_attribute("aria-pressed", "false")
