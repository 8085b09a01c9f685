"""The FastAPI example, started as its docstring says."""

import shutil
import sys

import aiohttp
import pytest

from manywire.core import Finish, Forbidden, Unauthenticated
from manywire.transports.client import author_of, connect
from support.puppets import eventually
from support.servers import ROOT, command
from support.wire import Http, text_of

pytestmark = pytest.mark.anyio

PASSWORDS = {"ann@acme": "secret", "bob@acme": "öther", "cy@acme": "c", "eve@globex": "third"}


class App:
    def __init__(self, session, url):
        self.session, self.url, self.agent = session, url, f"{url}/agent"

    async def post(self, path, headers=None, **body):
        async with self.session.post(self.url + path, json=body, headers=headers) as response:
            await response.read()
            return response

    async def log_in(self, name, password=None):
        response = await self.post("/login", name=name, password=password or PASSWORDS[name])
        cookie = response.cookies.get("session")
        return cookie and {"Cookie": f"session={cookie.value}"}


@pytest.fixture
async def app(tmp_path, port):
    shutil.copy(ROOT / "examples/fastapi_app.py", tmp_path)
    env = {"ACCOUNTS": ",".join(map(":".join, PASSWORDS.items()))}
    uvicorn = (sys.executable, "-m", "uvicorn", "fastapi_app:app", "--port", port)
    async with (
        command(*uvicorn, cwd=tmp_path, env=env) as process,
        aiohttp.ClientSession() as session,
    ):
        await eventually(lambda: "running on" in process.log() or process.returncode)
        yield App(session, f"http://127.0.0.1:{port}")


async def test_each_user_who_logs_in_has_private_chats_with_either_agent(app):
    http = Http(app.session, app.agent, None)
    assert (await http.send("c", "hi")).status == 401
    assert not await app.log_in("ann@acme", "wrong") and not await app.log_in("dan@acme", "x")
    http.headers = await app.log_in("ann@acme")
    assert text_of(await http.ask("c", "hi")) == "Ann said: hi"
    assert "from ann@acme" in text_of(await http.ask("d", "hi", agent="analyst"))

    async with connect(app.agent, headers=await app.log_in("bob@acme")) as bob:
        with pytest.raises(Forbidden):
            await bob.history("c")
    async with connect(app.agent, headers=http.headers) as ann:
        assert [chat.agent for chat in (await ann.list_chats())[0]] == ["analyst", "support"]
        await app.post("/logout", http.headers)
        with pytest.raises(Unauthenticated):
            await ann.history("c")


async def test_colleagues_share_a_room_that_answers_mentions_and_its_webhook(app):
    cookies = {name: await app.log_in(name) for name in PASSWORDS}

    def create_room(headers, *members):
        return app.post("/rooms", headers, title="Launch", members=members)

    assert (await create_room(None)).status == 401
    assert (await create_room(cookies["ann@acme"], "eve@globex")).status == 400
    made = await (await create_room(cookies["ann@acme"], "bob@acme")).json()
    chat = made["id"]
    async with (
        connect(app.agent, headers=cookies["ann@acme"]) as ann,
        connect(app.agent, headers=cookies["bob@acme"]) as bob,
    ):
        await bob.ask("private", "Is it Friday?")
        rooms, _ = await bob.list_chats(metadata={"kind": "room"})
        assert [(room.id, room.title) for room in rooms] == [(chat, "Launch")]
        assert not (await ann.ask(chat, "Shall we ship on Friday?")).parts
        answer = await bob.ask(chat, "@analyst what do you think?")
        assert answer.text == "I have read 2 messages, from ann@acme, bob@acme."

        async with ann.join(chat) as room:
            for secret, status in (("wrong", 401), (made["secret"], 202)):
                headers = {"X-Webhook-Secret": secret}
                assert (await app.post(made["webhook"], headers, text="CI is red")).status == status
            while not isinstance(await anext(room), Finish):
                pass
        names = [author and author.name for author in map(author_of, room.messages)]
        assert names == ["Ann", "Bob", None, "Webhook", None]
        assert [found.id for found in (await bob.list_chats(query="ci is red"))[0]] == [chat]

    for outsider in ("cy@acme", "eve@globex"):
        async with connect(app.agent, headers=cookies[outsider]) as client:
            assert await client.list_chats(query="friday") == ([], None)
            with pytest.raises(Forbidden):
                await client.post(chat, "Hello")
