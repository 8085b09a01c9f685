"""The CopilotKit example in Chromium, against `manywire serve`."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

EXAMPLE = Path(__file__).parents[3] / "examples/copilotkit"


@pytest.fixture
def site(run, tmp_path):
    """Build the example, and give the origin that serves it."""
    run("npm", "run", "build", "--", f"--outdir={tmp_path / 'dist'}", cwd=EXAMPLE)
    for name in "index.html", "agent.py":
        shutil.copy(EXAMPLE / name, tmp_path)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        (serving := threading.Thread(target=files.serve_forever)).start()
        yield f"http://127.0.0.1:{files.server_port}"
        files.shutdown()
        serving.join()


def test_tools_an_approval_stop_and_reload(site, start_server, context):
    server, page, elsewhere = start_server("agent:agent", "--origin", site), context.new_page(), []
    # The page may talk to these two servers alone.
    context.route(
        lambda url: not url.startswith((f"{site}/", server.url)),
        lambda route: (elsewhere.append(route.request.url), route.abort()),
    )
    address = f"{site}/#{urlencode({'server': server.url.rstrip('/'), 'token': server.token})}"
    button = page.get_by_test_id("copilot-send-button")
    answer = page.get_by_test_id("copilot-assistant-message").last

    def send(text):
        expect(button).to_be_disabled()  # It is the Stop button for as long as a run lasts.
        page.get_by_test_id("copilot-chat-textarea").fill(text)
        button.click()

    with page.expect_response("**/connect"):
        page.goto(address)
    send("weather in Oslo")
    expect(page.get_by_text("Weather in Oslo: sunny, 21 °C")).to_be_visible()
    expect(answer).to_contain_text("Done: sunny, 21 °C")

    send("refund 250")
    expect(page.get_by_text("Allow refund?")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Approve").click()
    expect(answer).to_contain_text("Done: I refunded 250 euros.")

    send("paint it teal")
    expect(answer).to_contain_text("Done: The header is now teal.")
    expect(page.locator("header")).to_have_css("background-color", "rgb(0, 128, 128)")

    send("count")
    expect(answer).to_contain_text("1 2 3")
    page.reload()
    expect(answer).to_contain_text("1 2 3")
    button.click()
    expect(button).to_be_disabled()
    stopped = answer.inner_text()
    assert stopped.count("1 2 3 ") == 1 and "500" not in stopped

    page.reload()
    expect(answer).to_have_text(stopped)
    expect(page.get_by_test_id("copilot-user-message")).to_have_count(4)
    assert elsewhere == []
