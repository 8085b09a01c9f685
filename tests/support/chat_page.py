"""Drives the chat page in a browser, as a user does."""

import uuid
from contextlib import contextmanager

from playwright.sync_api import expect


class Tab:
    """The page with one chat open. Without `chat_id` that is a new one."""

    def __init__(self, context, server, chat_id=None, token=None):
        self.page = page = context.new_page()
        self.server, self.chat_id = server, chat_id or uuid.uuid4().hex
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.answers = page.locator(".assistant > .markdown")
        self.questions = page.locator(".user > .bubble")
        self.cards = page.locator(".tool em")
        self.alerts = page.get_by_role("alert")
        self.title = page.locator("header h1")
        self.entries = page.get_by_role("navigation", name="Chats").get_by_role("link")
        page.goto(f"{server.url}#token={token or server.token}&chat={self.chat_id}")
        self.is_online()

    @property
    def is_phone(self):
        return self.page.viewport_size["width"] < 760

    def is_online(self):
        expect(self.page.get_by_role("main")).to_have_attribute("data-connection", "online")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.box.fill(text)
        expect(self.button("Send")).to_be_enabled()
        if self.is_phone:
            self.button("Send").tap()
        else:
            self.box.press("Enter")

    def answer_to(self, text):
        """Send a message, and return the text of its whole answer as a locator."""
        count = self.answers.count()
        self.send(text)
        expect(self.answers).to_have_count(count + 1)
        self.ends("completed")
        return self.answers.last

    def shows(self, text):
        expect(self.page.get_by_text(text).locator("visible=true").first).to_be_visible()

    def lacks(self, text):
        expect(self.page.get_by_text(text)).to_have_count(0)

    def ends(self, outcome):
        expect(self.page.locator(".assistant").last).to_have_attribute("data-outcome", outcome)
        expect(self.button("Stop")).to_have_count(0)

    def edit(self, text, index=-1):
        self.button("Edit").nth(index).click()
        self.page.get_by_label("Edit the message").fill(text)
        self.button("Save and send").click()

    def hold(self):
        self.send("hold")
        expect(self.answers.last).to_have_text("one two")

    def release(self):
        self.server.release(self.chat_id)

    def open_list(self):
        if self.is_phone:
            self.button("Open the chat list").click()

    def use(self, wire):
        self.open_list()
        self.button(wire).click()
        if self.is_phone:
            self.button("Close the chat list").click()
        self.is_online()

    def attach(self, name, data):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
        self.page.locator("[type=file]").set_input_files([file])

    def fits(self):
        assert self.page.locator(".thread").evaluate("box => box.scrollWidth <= box.clientWidth")

    @contextmanager
    def offline(self):
        """Fail this tab's new requests during the block. The page's own files still load."""
        self.page.route("**/api/**", lambda route: route.abort())
        yield
        self.page.unroute_all(behavior="wait")
