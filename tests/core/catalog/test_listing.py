"""The list, titles, metadata, members and feedback, through `runtime.chats`."""

import anyio
import pytest

from manywire.adapters.models import Reasoning, ScriptedModel
from manywire.composition import Runtime
from manywire.core import (
    BadRequest,
    Conflict,
    Deleted,
    Forbidden,
    Limits,
    ModelError,
    NotFound,
    TooLarge,
    UsageError,
    User,
)
from support.puppets import begun, joined, refusal
from support.servers import live
from support.wire import user

pytestmark = pytest.mark.anyio
ANN, BOB = User("ann"), User("bob")


async def ids(chats, who=ANN, *page, **filters):
    return [chat["id"] for chat in (await chats.list_chats(who, *page, **filters))["chats"]]


async def title(chats, chat_id="c"):
    return (await chats.describe(chat_id, ANN))["title"]


async def test_pages_are_full_although_most_chats_are_refused(puppet):
    def authorize(user, action, chat):
        return chat.metadata["open"]

    async with Runtime(puppet, store="memory", authorize=authorize) as runtime:
        chats = runtime.chats
        for n in range(200):
            await chats.create(f"{n:03}", owner=ANN, title="Plan", metadata={"open": n % 50 == 20})
        for query in (None, "plan"):
            first = await chats.list_chats(ANN, 2, query=query)
            second = await chats.list_chats(ANN, 2, first["cursor"], query=query)
            assert [c["id"] for c in first["chats"] + second["chats"]] == [
                "170",
                "120",
                "070",
                "020",
            ]
            assert second["cursor"] is None


async def test_a_created_chat_keeps_its_owner_agent_and_title(puppet):
    async def other(ctx):
        ctx.write_text("other")

    async with live({"first": puppet, "second": other}) as ann:
        chats = ann.runtime.chats
        await chats.create("c", owner="ann", agent="second", title="A\nplan", metadata={"n": 1})
        await chats.create("plain", owner=ANN)
        with pytest.raises(Conflict):
            await chats.create("c", owner="bob")
        assert (await ann.as_user("bob").send("c", "hello")).status == 403
        assert await ann.history("c") == []
        for chat_id in ("c", "plain"):
            await ann.ask(chat_id, "hello")
        described = await chats.describe("c", ANN)
        assert described.pop("createdAt") <= described.pop("updatedAt")
        wanted = {"id": "c", "title": "A plan", "agent": "second", "metadata": {"n": 1}}
        assert described == wanted | {"live": False}
        assert (await title(chats, "plain"), puppet.prompts) == ("hello", [["hello"]])
        await chats.set_metadata("plain", {"n": 2})
        assert await ids(chats, metadata={"n": 2}) == ["plain"]


@pytest.mark.parametrize("is_live", [False, True])
async def test_a_removed_member_is_sent_away_and_finds_nothing(ann, is_live):
    chats = ann.runtime.chats
    await chats.create("c", owner=ANN, members=["bob"])
    await chats.post("c", "the launch date", user=BOB)
    async with ann.as_user("bob").socket() as frames:
        room = await joined(frames, "c")
        if is_live:
            await begun(await ann.send("c", "hold"))
        assert (await chats.describe("c", BOB))["live"] is is_live
        assert await ids(chats, BOB, query="launch") == ["c"]
        await chats.remove_member("c", "bob")
        assert (await refusal(room))[0] == 403
    assert await chats.list_chats(BOB, query="launch") == {"chats": [], "cursor": None}
    await chats.add_member("c", "bob")
    assert await ids(chats, BOB) == ["c"]


async def test_members_are_listed_in_the_order_of_adding(ann):
    chats = ann.runtime.chats
    await ann.ask("c", "hello")
    assert await chats.members("c") == []
    for name in ("cy", "bob", "dee", "cy"):
        await chats.add_member("c", name)
    await chats.remove_member("c", "dee")
    assert await chats.members("c") == ["cy", "bob"]


async def test_each_refusal_names_its_cause(ann):
    chats = ann.runtime.chats
    await ann.ask("c", user("hello", id="m"))
    await ann.ask("gone", "hello")
    await chats.delete("gone", ANN)
    for kind, cause, call in [
        (Forbidden, "read", lambda: chats.describe("c", BOB)),
        (Forbidden, "read", lambda: chats.own_feedback("c", BOB)),
        (Forbidden, "write", lambda: chats.rename("c", "x", BOB)),
        (Forbidden, "write", lambda: chats.rate("c", "m", BOB, "up")),
        (NotFound, "no such chat", lambda: chats.describe("new", ANN)),
        (NotFound, "no such chat", lambda: chats.rename("new", "x", ANN)),
        (NotFound, "no such chat", lambda: chats.add_member("new", "bob")),
        (NotFound, "no such message", lambda: chats.rate("c", "other", ANN, "up")),
        (NotFound, "no such chat", lambda: chats.members("new")),
        (Deleted, "deleted", lambda: chats.members("gone")),
        (Deleted, "deleted", lambda: chats.set_metadata("gone", {})),
        (Deleted, "deleted", lambda: chats.create("gone", owner=ANN)),
        (BadRequest, "title", lambda: chats.rename("c", " \0\n", ANN)),
        (BadRequest, "rating", lambda: chats.rate("c", "m", ANN, "sideways")),
        (BadRequest, "cursor", lambda: chats.list_chats(ANN, 1, "x")),
        (TooLarge, "title_characters", lambda: chats.rename("c", "x" * 9999, ANN)),
        (TooLarge, "query_characters", lambda: chats.list_chats(ANN, query="x" * 9999)),
        (TooLarge, "comment_characters", lambda: chats.rate("c", "m", ANN, "up", "x" * 10**6)),
        (TooLarge, "metadata_size", lambda: chats.set_metadata("c", {"k": "x" * 2**20})),
        (UsageError, "JSON", lambda: chats.set_metadata("c", {"k": object()})),
        (UsageError, "members", lambda: chats.create("new", owner=ANN, members="bob")),
        (UsageError, "no agent", lambda: chats.create("new", owner=ANN, agent="typo")),
        (UsageError, "user_id", lambda: chats.add_member("c", BOB)),
    ]:
        with pytest.raises(kind, match=cause):
            await call()
    assert await ids(chats) == ["c"] and await title(chats) == "hello"


async def test_feedback_stays_with_its_version(ann):
    chats = ann.runtime.chats
    await ann.ask("c", question := user("hello"))
    first = (await ann.history("c"))[1]["id"]
    await chats.rate("c", first, ANN, "down", "Too short")
    await ann.ask("c", question, trigger="regenerate-message")
    second = (await ann.history("c"))[1]["id"]
    await chats.rate("c", second, ANN, "up")
    own = await chats.own_feedback("c", ANN)
    assert own == [{"messageId": second, "rating": "up", "comment": None}]
    seen = [(f["messageId"], f["version"], f["user"], f["comment"]) async for f in chats.feedback()]
    assert seen == [(first, 0, "ann", "Too short"), (second, 1, "ann", None)]


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        ([Reasoning("Hm."), '**Title:** "Trip to Rome."\nI hope it helps'], "Trip to Rome"),
        ("<think>a\nb</think>\nHere is a title:\n# 「罗马\0之行」。", "罗马 之行"),
        ("word " * 5000, ("word " * 16).strip()),
    ],
    ids=["wrapped", "preamble", "endless"],
)
async def test_a_generated_title_is_cleaned_and_made_once(puppet, reply, wanted):
    model = ScriptedModel(lambda request: reply)
    async with live(puppet, title_model=model) as ann:
        await ann.ask("c", "hello " * 9999)
        await ann.runtime.chats.until_titled("c")
        assert await title(ann.runtime.chats) == wanted
        await ann.ask("c", "more")
        assert await ids(ann.runtime.chats, query=wanted) == ["c"]
    [request] = model.requests
    assert len(request.messages[-1].text) <= 2000


@pytest.mark.parametrize("event", ["rename", "delete", "erase", "timeout", "failure"])
async def test_a_late_title_holds_nothing_up_and_undoes_nothing(puppet, event):
    asked, proceed = anyio.Event(), anyio.Event()

    async def wait():
        asked.set()
        await proceed.wait()

    last = ModelError("down") if event == "failure" else "Generated"
    model = ScriptedModel([[wait, last]])
    limits = Limits(title_timeout=0.05 if event == "timeout" else 30)
    async with live(puppet, title_model=model, limits=limits) as ann:
        chats = ann.runtime.chats
        await chats.create("c", owner=BOB, members=["ann"])
        assert (await ann.ask("c", "hello"))[-1]["type"] == "finish"
        await asked.wait()
        if event == "rename":
            await chats.rename("c", "Mine", ANN)
        elif event == "delete":
            await chats.delete("c", BOB)
        elif event == "erase":
            await chats.erase_user("ann")
        if event != "timeout":
            proceed.set()
        await chats.until_titled("c")
        titles = [chat["title"] for chat in (await chats.list_chats(BOB))["chats"]]
        assert titles == {"rename": ["Mine"], "delete": [], "erase": [""]}.get(event, ["hello"])


async def test_a_stopped_answer_leaves_the_title_to_the_next(puppet):
    model = ScriptedModel(lambda request: "Generated")
    async with live(puppet, title_model=model) as ann:
        stream = await ann.send("c", "hold")
        await begun(stream)
        await ann.stop("c")
        await stream.rest()
        await ann.runtime.chats.until_titled("c")
        assert not model.requests
        await ann.ask("c", "hello")
        await ann.runtime.chats.until_titled("c")
        assert await title(ann.runtime.chats) == "Generated"


def test_a_title_model_must_be_a_model(puppet):
    with pytest.raises(UsageError, match="load_model"):
        Runtime(puppet, title_model="openai:small")
