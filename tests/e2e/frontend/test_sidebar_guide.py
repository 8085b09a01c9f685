"""The sidebar guide's page, in Chromium."""

import httpx
from playwright.sync_api import expect

from support.guides import Guide
from support.wire import user

MAIN = """
import { createRoot } from "react-dom/client";
import App from "./App.tsx";

createRoot(document.body.appendChild(document.createElement("div"))).render(<App />);
"""
TSC = ["tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext"]


def test_the_sidebar_lists_searches_pages_renames_and_deletes(context, project, run, port):
    guide = Guide("sidebar", project(), port)
    guide.append("main.jsx", MAIN)
    run(*TSC, "--jsx", "react-jsx", "App.tsx", cwd=guide.folder)
    bundle = run("esbuild", "main.jsx", "--bundle", "--jsx=automatic", cwd=guide.folder)
    headers = {"Authorization": "Bearer dev-token"}
    with guide.serve(), httpx.Client(base_url=guide.url, headers=headers, timeout=30) as client:
        for number in range(25):
            client.post(f"/api/chat/{number}/messages", json={"message": user(f"Note {number}")})
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept("Shipping"))
        page.goto(f"{guide.url}/healthz")
        page.add_script_tag(content=bundle)
        rows, said = page.get_by_role("listitem"), page.locator("main p")
        expect(rows).to_have_count(20)
        page.get_by_text("More").click()
        expect(rows).to_have_count(25)
        expect(page.get_by_text("More")).to_have_count(0)

        page.get_by_placeholder("Message").fill("When do we ship?")
        page.keyboard.press("Enter")
        expect(rows.first).to_contain_text("Launch date")
        rows.last.get_by_text("Note").click()
        expect(said).to_have_text(["Note 0"])

        page.get_by_placeholder("Search").fill("may")
        expect(rows).to_have_count(1)
        rows.get_by_text("Rename").click()
        rows.get_by_text("Shipping").click()
        expect(said).to_have_text(["When do we ship?", "The launch is in May."])
        rows.get_by_text("Delete").click()
        expect(rows).to_have_count(0)
        expect(said).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)
