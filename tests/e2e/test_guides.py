"""Each guide's code prints what the guide shows, and does what its text promises."""

from contextlib import ExitStack

import httpx
import pytest

from support.guides import GUIDES, Guide, broken_links
from support.wire import text_of, user

API = "/agent/api/chat"


@pytest.fixture
def open_guide(tmp_path, port):
    return lambda name: Guide(name, tmp_path, port)


@pytest.fixture
def open_client():
    def open_client(guide, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return clients.enter_context(httpx.Client(base_url=guide.url, headers=headers, timeout=30))

    with ExitStack() as clients:
        yield open_client


def send(client, chat_id, text):
    return client.post(API, json={"id": chat_id, "messages": [user(text)]})


def test_login(open_guide, open_client):
    guide = open_guide("login")
    ann, bob, eve = (open_client(guide) for _ in range(3))
    with guide.serve():
        guide.try_it()
        assert ann.post("/login", json={"name": "ann", "password": "wröng"}).status_code == 401
        assert {ann.get(API).status_code, ann.get("/team/chats").status_code} == {401}
        for name, client in {"ann": ann, "bob": bob, "eve": eve}.items():
            client.post("/login", json={"name": name, "password": f"{name}s-password"})

        (shared,) = [chat["id"] for chat in bob.get("/team/chats").json()["chats"]]
        assert send(bob, shared, "Thanks").is_success and send(ann, "private", "Mine").is_success
        assert send(eve, shared, "Hello").status_code == 403
        assert eve.delete(f"{API}/{shared}").status_code == 403
        assert eve.get(API, params={"q": "launch"}).json()["chats"] == []
        assert bob.get(f"{API}/private/messages").status_code == 403

        assert {chat["id"] for chat in ann.get("/me/export").json()} == {shared, "private"}
        with ann.stream("GET", f"{API}/{shared}/events") as room:
            assert ann.delete("/me").status_code == 204
            assert any('"forbidden"' in line for line in room.iter_lines())
        assert ann.get(API).status_code == 401
        left = [text_of(message) for message in bob.get(f"{API}/{shared}/messages").json()]
        assert left == ["", "", "Thanks", "The launch is in May."]
        assert [chat["id"] for chat in bob.get("/team/chats").json()["chats"]] == [shared]


def test_quota(open_guide, open_client):
    guide = open_guide("quota")
    guide.append("app.py", 'app.delete("/users/{user_id}")(remove_user)')
    bob = open_client(guide, "bobs-token")
    with guide.serve():
        guide.try_it()
        assert open_client(guide).get("/quota").status_code == 401
        assert bob.post(f"{API}/c/messages", json={"message": user("A post")}).is_success
        assert bob.delete("/users/ann").is_success
        assert send(bob, "c", "Are her tokens back?").status_code == 429


def test_a_quota_ends_an_answer_that_goes_on_calling_the_model(open_guide, open_client):
    guide = open_guide("quota")
    app = guide.folder / "app.py"
    looping = app.read_text().replace('"The launch is in May."', 'Call("search")')
    app.write_text(f"from manywire.adapters.models import Call\n{looping}")
    with guide.serve():
        answer = send(open_client(guide, "anns-token"), "c", "When do we ship?").text
    assert "Your team has used this month's tokens." in answer
    assert 1 <= answer.count("tool-input-start") <= 2


def test_files(open_guide, open_client):
    guide = open_guide("files")
    client = open_client(guide, "dev-token")
    faults = {
        b"town,euros\nOslo,1": "The file's columns are ['town', 'euros'].",
        b"\xef\xbb\xbfcity,euros\r\nOslo,1\r\nRome": "Line 3 has no number in euros.",
        "city,euros\nKöln,1".encode("cp1252"): "The file is not UTF-8. Ask for it as CSV UTF-8.",
    }
    with guide.serve():
        guide.try_it()
        for chat_id, (data, fault) in enumerate(faults.items()):
            message = user("Add it up.")
            upload = client.post(f"/api/chat/{chat_id}/files?filename=sales.csv", content=data)
            message["parts"].append(upload.json())
            answer = client.post("/api/chat", json={"id": str(chat_id), "messages": [message]})
            assert fault in answer.text
        assert client.post("/api/chat/c/files", content=bytes(2**20 + 1)).status_code == 413


def test_background_job(open_guide):
    guide = open_guide("background-job")
    with guide.serve():
        guide.try_it()


def test_deploy(open_guide):
    open_guide("deploy").try_it()


@pytest.mark.parametrize("page", sorted(GUIDES.glob("*.md")), ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(page) == []
