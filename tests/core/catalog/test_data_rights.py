"""Export, erasure, purge and import, on both stores."""

import base64
import datetime
import json
from pathlib import Path

import psycopg
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.stores.transfer import copy_chats
from manywire.composition import Runtime
from manywire.composition.storage import load_store
from manywire.core import (
    Agent,
    BadRequest,
    Conflict,
    File,
    Limits,
    Message,
    TextPart,
    TooLarge,
    User,
    client_tool,
)
from support import released_frameworks
from support.chatting import calls_of, decide, say, states_of
from support.puppets import anyone, begun, joined, refusal, shown_history, texts
from support.servers import live
from support.shop import Shop
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ZELDA, BOB = User("zelda", "Zelda Fitzgerald"), User("bob")
BYTES = b"xylophone\0" * 300_001
DAY = datetime.timedelta(days=1)


def named(credentials):
    return ZELDA if credentials.token == "zelda" else User(credentials.token)


def everything_in(store):
    """Return SQLite's files, or every value in PostgreSQL's tables."""
    if isinstance(store, Path):
        return b"".join(f.read_bytes() for f in store.parent.glob("*.db*") if f.is_file()).lower()
    with psycopg.connect(store) as db:
        tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        rows = [db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()]
        return repr(rows).encode().lower()


async def exported(chats, user_id="zelda"):
    return {chat["id"]: json.loads(json.dumps(chat)) async for chat in chats.export_user(user_id)}


async def write_everywhere(server):
    """All that Zelda writes has the word xylophone, and all that Bob writes has walrus."""
    chats, zelda, bob = server.runtime.chats, server.as_user("zelda"), server.as_user("bob")
    await zelda.ask("own", user("xylophone first", id="q"))
    await zelda.ask("own", user("xylophone edited", id="q"), messageId="q")
    await bob.ask("bobs", user("walrus", id="w"))
    await zelda.ask("bobs", "xylophone visit")
    await chats.rate("bobs", "w", ZELDA, "up", "xylophone comment")
    await chats.add_member("bobs", "zelda")
    await chats.post("room", "xylophone post", user=ZELDA)
    await bob.ask("room", "walrus reply")
    await chats.upload("unused", b"xylophone draft", user=ZELDA)
    for who, data in ((ZELDA, BYTES), (BOB, b"walrus")):
        part = await chats.upload("room", data, user=who, filename=f"{who.id}.bin")
        await chats.post("room", Message(who.id[:1], "user", [part]), user=who)
    later = datetime.datetime.now() + DAY
    await chats.start("bobs", "xylophone later", user=ZELDA, at=later, body={"key": "zelda's"})
    await chats.list_chats(ZELDA, query="xylophone")
    return zelda, bob


async def test_an_export_has_all_of_a_user_and_nothing_of_others(puppet, any_store):
    async with live(puppet, store=any_store, auth=named, authorize=anyone) as server:
        await write_everywhere(server)
        chats = await exported(server.runtime.chats)
        assert await exported(server.runtime.chats, "nobody") == {}
    assert "walrus" not in json.dumps(chats) and "zelda's" not in json.dumps(chats)
    assert [(text_of(m), m["parent"], m["hidden"]) for m in chats["own"]["messages"]] == [
        ("xylophone first", None, True),
        ("re: xylophone first", 0, True),
        ("xylophone edited", None, False),
        ("re: xylophone edited", 2, False),
    ]
    [file], [draft] = chats["room"]["files"], chats["unused"]["files"]
    assert file["url"] == chats["room"]["messages"][-1]["parts"][0]["url"]
    assert [base64.b64decode(f["data"]) for f in (file, draft)] == [BYTES, b"xylophone draft"]
    bobs = chats["bobs"]
    assert [*map(text_of, bobs["messages"])] == ["xylophone visit", "re: xylophone visit"]
    assert [*map(text_of, bobs["queued"])] == ["xylophone later"]
    assert [item["comment"] for item in bobs["feedback"]] == ["xylophone comment"]
    assert (bobs["isOwner"], chats["room"]["title"]) == (False, "xylophone post")


async def test_an_erased_user_leaves_no_trace_and_the_others_go_on(puppet, any_store):
    async with live(puppet, store=any_store, auth=named, authorize=anyone) as server:
        chats = server.runtime.chats
        zelda, bob = await write_everywhere(server)
        stale = await bob.history("bobs")
        running = await begun(await zelda.send("bobs", "hold xylophone"))
        waiting = await zelda.send("bobs", "xylophone queued", whenBusy="queue")
        others = await begun(await bob.send("room", "hold walrus"))
        assert b"xylophone" in everything_in(any_store)
        async with bob.socket() as frames:
            room = await joined(frames, "room")
            await chats.erase_user("zelda")
            await room.frame("history")
            assert text_of(shown_history(room)[0]) == ""
        stored = everything_in(any_store)
        assert not [word for word in (b"ylophon", b"zelda", b"fitzgerald") if word in stored]
        assert puppet.cancelled == ["hold xylophone"]
        assert (await running.rest())[-1]["type"] == "abort"
        await waiting.rest()
        puppet.release("hold walrus")
        assert (await others.rest())[-1]["type"] == "finish"

        assert await exported(chats) == {}
        assert (await exported(chats, "bob"))["room"]["files"][0]["size"] == 6
        assert (await refusal(await zelda.send("own", "hello")))[0] == 410
        assert (await chats.list_chats(BOB, query="xylophone"))["chats"] == []
        await bob.ask("bobs", *stale, "again")
        assert [*filter(None, await texts(bob, "bobs"))] == [
            *("walrus", "re: walrus", "again", "re: again")
        ]


async def test_the_chat_of_an_erased_owner_is_open_to_its_members_alone(puppet):
    async with live(puppet) as ann:
        chats, bob = ann.runtime.chats, ann.as_user("bob")
        await chats.create("c", owner="ann", members=["bob"])
        await bob.ask("c", "hello")
        await chats.erase_user("ann")
        assert await texts(bob, "c") == ["hello", "re: hello"]
        for stranger in (ann, ann.as_user("cy")):
            assert (await stranger.call("GET", "/c/messages")).status == 403


async def test_a_reason_for_a_denial_belongs_to_the_user_who_gave_it(db):
    async with live(Shop().handler, store=db, authorize=anyone) as ann:
        chats = ann.runtime.chats
        await decide(ann.as_user("zelda"), "c", await say(ann, "c", "do pay"), False)
        [decision] = (await exported(chats))["c"]["decisions"]
        assert (decision["tool"], decision["reason"]) == ("pay", "Too risky")
        assert "risky" not in json.dumps(await exported(chats, "ann"))
        await chats.erase_user("zelda")
        assert b"risky" not in everything_in(db) and b"zelda" not in everything_in(db)
        assert calls_of((await ann.history("c"))[-1])[0]["state"] == "output-denied"


async def test_a_result_and_a_body_belong_to_the_user_who_sent_them(db):
    @client_tool
    def locate() -> str:
        """Ask where the user is."""

    model = ScriptedModel([Call("locate"), Call("locate")])
    async with live(Agent(model, tools=[locate]), store=db, authorize=anyone) as ann:
        chats, paused = ann.runtime.chats, await say(ann, "c", "Where?")
        calls_of(paused)[0].update(state="output-available", output="xylophone street")
        await ann.as_user("zelda").ask("c", paused, key="xylophone key")
        assert [it["output"] for it in (await exported(chats))["c"]["results"]] == [
            "xylophone street"
        ]
        assert "xylophone" not in json.dumps(await exported(chats, "ann"))
        await chats.erase_user("zelda")
        assert not [word for word in (b"ylophon", b"zelda") if word in everything_in(db)]


async def test_the_title_of_a_created_chat_is_its_owners(ann):
    chats = ann.runtime.chats
    await chats.create("c", owner="zelda", title="Xylophone", members=["ann"])
    await ann.ask("c", "hello")
    await chats.erase_user("zelda")
    assert (await ann.json("GET", "/c"))["title"] == ""


async def test_a_purge_spares_a_message_that_waits_behind_a_pause():
    async with live((shop := Shop()).handler, on_busy="queue") as ann:
        running = await ann.send("c", "do hold pay")
        await shop.reached["hold"].wait()
        await ann.send("c", "do")
        shop.gates["hold"].set()
        await running.rest()
        await ann.ask("idle", "do")
        while not await ann.runtime.chats.purge(datetime.timedelta(0)):
            pass
        assert len(await ann.history("c")) == 2


async def test_anothers_pause_outlasts_an_erasure():
    shop, model = Shop(), ScriptedModel(["A xylophone?", Call("pay"), "Done."])
    async with live(Agent(model, tools=[shop.pay]), authorize=anyone) as ann:
        await ann.as_user("zelda").ask("c", "xylophone")
        paused = await say(ann, "c", "Pay")
        await ann.runtime.chats.erase_user("zelda")
        assert text_of(await decide(ann, "c", paused, True)) == "Done." and shop.effects == ["pay"]
    assert ["xylophone" in repr(request.messages) for request in model.requests] == [1, 1, 0]


async def test_anothers_pause_that_holds_a_copy_of_the_chat_is_ended(db):
    async with live(released_frameworks.handler, store=db, authorize=anyone) as ann:
        chats = ann.runtime.chats
        await chats.post("pydantic", "xylophone", user=ZELDA)
        assert states_of(await say(ann, "pydantic", "wipe")) == ["approval-requested"]
        await chats.erase_user("zelda")
        assert b"ylophon" not in everything_in(db)
        assert (await ann.history("pydantic"))[-1]["metadata"]["outcome"] == "stopped"


async def test_a_message_that_waits_behind_an_erased_pause_is_answered():
    shop = Shop()
    async with live(shop.handler, authorize=anyone) as ann:
        paused = await ann.send("c", "do hold pay")
        await shop.reached["hold"].wait()
        waiting = await ann.as_user("bob").send("c", "do")
        shop.gates["hold"].set()
        await paused.rest()
        await ann.runtime.chats.erase_user("ann")
        assert text_of(await waiting.rest()) == "Done." and shop.effects == ["hold"]


async def test_a_purge_deletes_old_chats_and_ends_their_joins(puppet, db):
    async with live(puppet, store=db) as ann:
        chats, now = ann.runtime.chats, datetime.datetime.now()
        for days in range(60):
            word = "xylophone" if days >= 30 else "recent"
            messages = [Message("m", "user", [TextPart(word), File(word.encode(), "text/plain")])]
            await chats.import_chat(f"c{days}", messages, owner="ann", updated_at=now - days * DAY)
        await chats.list_chats(User("ann"), query="xylophone")
        async with ann.socket() as frames:
            room = await joined(frames, "c59")
            assert await chats.purge(29.5 * DAY) == 30
            assert (await refusal(room))[0] == 410
        assert b"ylophon" not in everything_in(db) and await chats.purge(29.5 * DAY) == 0


async def test_an_imported_chat_is_whole_and_goes_on(any_store):
    def call(name, **fields):
        return {"type": f"tool-{name}", "toolCallId": name, "input": {}, **fields}

    done = call("look", state="output-available", output="seen")
    approved = call("pay", state="approval-responded", approval={"id": "a", "approved": True})
    messages = [
        user("do look") | {"metadata": {"author": {"id": "bob", "name": "Bob"}, "own": 1}},
        {"id": "a1", "role": "assistant", "parts": [done]},
        Message.user("北京 please"),
        {"id": "a2", "role": "assistant", "parts": [approved]},
    ]
    shop, model = Shop(), ScriptedModel(["Done."])
    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    async with live(Agent(model, tools=[shop.pay]), store=any_store) as ann:
        chats = ann.runtime.chats
        given = {"title": "Old", "metadata": {"k": 1}, "members": ["bob"]}
        await chats.import_chat(
            "c", messages, owner="ann", created_at=start, updated_at=start + DAY, **given
        )
        with pytest.raises(Conflict):
            await chats.import_chat("c", [user("other")], owner="ann")
        [chat] = (await chats.list_chats(BOB, query="北京", metadata={"k": 1}))["chats"]
        assert [chat[key] for key in ("title", "createdAt", "updatedAt")] == [
            *("Old", 1704067200000, 1704153600000)
        ]
        history = await ann.history("c")
        assert history[:2] == messages[:2] and history[2]["metadata"]["author"]["id"] == "ann"
        assert len((await exported(chats, "bob"))["c"]["messages"]) == 2
        assert text_of(await say(ann, "c", "do")) == "Done." and shop.effects == []
        assert model.requests[0].messages[1].tool_calls[0].output == "seen"


async def test_a_faulty_import_names_the_field_and_stores_nothing(puppet):
    good, broken_file = (
        user("fine", id="good"),
        {"type": "file", "mediaType": "a/b", "url": "data:x"},
    )
    faults = {
        "id: two messages": good,
        "id: missing": "text",
        "id: expected": user("x") | {"id": 7},
        "role: expected": user("x") | {"role": "tool"},
        "parts: expected": {"id": "x", "role": "user", "content": "from another SDK"},
        r"parts\[0\].type": user("x") | {"parts": [{"type": "image"}]},
        r"parts\[0\].url": user("x") | {"parts": [broken_file]},
        "metadata.author": user("x") | {"metadata": {"author": "bob"}},
    }
    async with Runtime(puppet, store="memory", limits=Limits(chat_size=10_000)) as runtime:
        for cause, message in faults.items():
            with pytest.raises(BadRequest, match=rf"messages\[1\].{cause}"):
                await runtime.chats.import_chat("c", [good, message], owner="ann")
        with pytest.raises(TooLarge, match="chat_size"):
            await runtime.chats.import_chat("c", [user("x" * 10_000)], owner="ann")
        await runtime.chats.import_chat("c", [good], owner="ann")


async def test_a_copy_takes_all_that_surrounds_the_messages(puppet, db, postgres):
    async def view(store):
        async with Runtime(puppet, store=store, authorize=anyone) as runtime:
            chats = runtime.chats
            lists = [
                await chats.list_chats(who, **filters)
                for who in (ZELDA, BOB, User("cy"))
                for filters in ({}, {"query": "xylophone first"}, {"metadata": {"k": 1}})
            ]
            exports = [await exported(chats, who) for who in ("zelda", "bob")]
            return lists, exports, await chats.versions("own", "q", ZELDA)

    async with live(puppet, store=db, auth=named, authorize=anyone) as server:
        await write_everywhere(server)
        await server.runtime.chats.add_member("own", "cy")
        await server.runtime.chats.set_metadata("own", {"k": 1})
        await server.runtime.chats.rename("own", "Renamed", BOB)
    original, url, back = await view(db), postgres.new_database(), db.with_name("back.db")
    assert [len(page["chats"]) for page in original[0]] == [3, 1, 1, 2, 0, 0, 1, 1, 1]
    for pair, outcome in (((db, url), "copied"), ((url, back), "copied"), ((db, url), "same")):
        source, target = map(load_store, pair)
        async with source.open(), target.open():
            assert [each async for _, each in copy_chats(source, target)] == [outcome] * 3
        assert await view(pair[1]) == original
