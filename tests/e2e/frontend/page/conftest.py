"""Each test of the page runs on a desktop over WebSocket, and on a phone over SSE."""

import functools
from contextlib import ExitStack

import pytest

from support.chat_page import Tab

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
PREFER_SSE = "localStorage[`manywire:${location.pathname}:wire`] ??= 'sse'"


@pytest.fixture(params=["desktop", "phone"])
def new_context(request, browser):
    """Make browser profiles. An uncaught error or a breach of the page's policy fails the test."""
    faults, is_phone = [], request.param == "phone"

    def make():
        context = browser.new_context(reduced_motion="reduce", **(PHONE if is_phone else {}))
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        if is_phone:
            context.add_init_script(f"if (location.protocol === 'http:') {PREFER_SSE}")
        return stack.enter_context(context)

    with ExitStack() as stack:
        yield make
    assert not faults


@pytest.fixture
def context(new_context):
    return new_context()


@pytest.fixture
def open_tab(context):
    return functools.partial(Tab, context)


@pytest.fixture
def tab(open_tab, server):
    return open_tab(server)


@pytest.fixture
def tools_tab(open_tab, team_server):
    tab = open_tab(team_server)
    tab.page.get_by_label("Agent").select_option("tools")
    return tab
