"""Tokens, links and changes of user."""

import re

from playwright.sync_api import expect


def test_an_old_link_signs_nobody_out(tab, open_tab, server):
    old = open_tab(server, token="wröng")
    expect(old.alerts).to_contain_text("That token was refused")
    assert "token" not in old.page.url
    tab.page.reload()
    tab.answer_to("echo a")


def test_a_link_is_read_in_either_order_from_the_form_or_the_address(context, server):
    page = context.new_page()
    page.goto(f"{server.url}#token=wrong")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    assert "wrong" not in page.evaluate("JSON.stringify(localStorage)")
    page.get_by_label("Token").fill(f" {server.url}#token={server.token}&chat=one ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_have_attribute("data-connection", "online")
    assert page.url == f"{server.url}#chat=one"

    page.evaluate("localStorage.clear()")
    page = context.new_page()
    page.goto(f"{server.url}#chat=two&token={server.token}")
    expect(page.get_by_role("main")).to_have_attribute("data-connection", "online")
    assert page.url == f"{server.url}#chat=two"


def test_a_draft_is_its_users_own_and_signing_out_reaches_every_tab(open_tab, team_server):
    tab = open_tab(team_server)
    tab.box.fill("Ann's draft")
    other = open_tab(team_server, token="bob")
    expect(tab.page.locator(".account")).to_have_text("Bob")
    expect(tab.box).to_have_value("")
    other.open_list()
    other.button("Sign out").click()
    tab.page.get_by_label("Token").fill("ann")
    tab.button("Continue").click()
    expect(tab.box).to_have_value("Ann's draft")


def test_what_was_typed_outlives_the_token(open_tab, own_server):
    tab = open_tab(own_server)
    own_server.kill()
    tab.send("waiting")
    tab.box.fill("draft")
    own_server.token = "new"
    own_server.start()
    tab.shows("That token was refused")
    tab.page.goto(f"{own_server.url}#token=new")
    expect(tab.box).to_have_value(re.compile("draft$"))
    # If the message itself met the refusal, it is back in the box. Otherwise it goes now.
    expect(tab.box.or_(tab.answers).filter(has_text="waiting")).to_have_count(1)


def test_a_tab_follows_a_cookie_that_another_tab_finds_changed(context, team_server):
    def open_as(user):
        context.add_cookies([{"name": "user", "value": user, "url": team_server.url}])
        page = context.new_page()
        page.goto(team_server.url)
        return page

    first = open_as("ann")
    box = first.get_by_role("textbox", name="Message")
    box.fill("Ann's draft")
    open_as("bob")
    expect(first.locator(".account")).to_have_text("Bob")
    expect(box).to_have_value("")


def test_a_tab_does_not_act_for_a_user_whose_cookie_came_unnoticed(context, team_server):
    context.add_cookies([{"name": "user", "value": "ann", "url": team_server.url}])
    page = context.new_page()
    page.goto(team_server.url)
    expect(page.get_by_role("main")).to_have_attribute("data-connection", "online")
    context.add_cookies([{"name": "user", "value": "bob", "url": team_server.url}])
    # A change of wire makes a new connection, which carries the new cookie.
    other_wire = "WebSocket" if page.viewport_size["width"] < 760 else "SSE"
    page.get_by_text(other_wire, exact=True).dispatch_event("click")
    expect(page.locator(".account")).to_have_text("Bob")
