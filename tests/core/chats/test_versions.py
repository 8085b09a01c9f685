"""What switching versions and a tab on another path may not do, and how much a request reads."""

import json

import anyio
import pytest

from manywire.adapters.stores import MemoryStore
from manywire.core import BadRequest, Conflict, Forbidden, Limits, ModelError, NotFound, User
from support.chatting import decide, say, states_of
from support.puppets import anyone, begun, refusal, texts
from support.servers import live
from support.shop import Shop
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN, BOB = User("ann"), User("bob")
REGENERATE = {"trigger": "regenerate-message"}


async def two_versions(ann):
    """Give the first answer, which a regeneration has then hidden."""
    old = await say(ann, "c", user("one", "u1"))
    await ann.ask("c", user("one", "u1"), **REGENERATE)
    return old


async def test_a_select_names_what_is_wrong(ann):
    chats, old = ann.runtime.chats, await two_versions(ann)
    with pytest.raises(BadRequest, match="versions 0 to 1"):
        await chats.select("c", old["id"], 2, ANN)
    with pytest.raises(NotFound):
        await chats.select("c", "unknown", 0, ANN)
    await begun(await ann.send("c", "hold"))
    with pytest.raises(Conflict, match="busy"):
        await chats.select("c", old["id"], 0, ANN)


async def test_neither_a_select_nor_a_stale_tab_hides_another_users_turn(puppet):
    async with live(puppet, authorize=anyone) as ann:
        old = await two_versions(ann)
        await ann.runtime.chats.post("c", "mine", user=BOB)
        with pytest.raises(Conflict, match="another user's turn"):
            await ann.runtime.chats.select("c", old["id"], 0, ANN)
        assert (await refusal(await ann.send("c", old, "two")))[0] == 409
        assert await texts(ann, "c") == ["one", "re: one", "mine"]


async def test_a_stale_send_that_had_to_wait_is_answered_on_its_own_path(puppet):
    async with live(puppet, on_busy="queue") as ann:
        old = await two_versions(ann)
        await begun(await ann.send("c", "hold"))
        waiting = await ann.send("c", "two", previousMessageId=old["id"])
        puppet.release("hold")
        assert text_of(await waiting.rest()) == "re: two"
        assert puppet.prompts[-1] == ["one", "re: one", "two"]
        assert (await ann.history("c"))[1]["id"] == old["id"]


async def test_a_declined_send_follows_its_tab_too(puppet):
    async with live(puppet, should_answer=lambda send: send.text != "aside") as ann:
        old = await two_versions(ann)
        await ann.ask("c", old, aside := user("aside"))
        await ann.ask("c", old, aside, "two")
        assert [message["id"] for message in await ann.history("c")][1:3] == [
            old["id"],
            aside["id"],
        ]


async def test_a_refused_send_leaves_the_shown_path_alone(puppet):
    async with live(puppet, limits=Limits(chat_size=30_000)) as ann:
        old, before = await two_versions(ann), await ann.history("c")
        assert (await refusal(await ann.send("c", old, "x" * 30_000)))[0] == 413
        assert await ann.history("c") == before


async def test_a_tab_that_shows_no_path_of_the_chat_has_to_reload(puppet):
    async with live(puppet, should_answer=lambda send: "pay" not in send.text) as ann:
        old = await two_versions(ann)
        await ann.ask("c", second := user("two"))
        await ann.ask("c", user("pay 10", "p"))
        await ann.ask("c", user("pay 99", "p"), messageId="p")
        for shown in ([user("pay 10", "p")], [old, second], [user("one", "u1")]):
            status, text = await refusal(await ann.send("c", *shown, "go"))
            assert status == 409 and "Reload" in text
        assert text_of(await ann.ask("c", user("pay 99", "p"), "go")) == "re: go"


async def test_nothing_is_lost_that_came_during_a_regeneration_that_fails():
    failing = anyio.Event()

    async def handler(ctx):
        if ctx.body:
            await failing.wait()
            raise ModelError("The model is down.")
        ctx.write_text("Yes.")

    async with live(handler, authorize=anyone) as ann:
        await ann.ask("c", first := user("one"))
        await ann.ask("c", "two")
        start = await (await ann.send("c", first, fails=True, **REGENERATE)).next()
        queued = await ann.as_user("bob").send("c", "queued", previousMessageId=start["messageId"])
        await ann.runtime.chats.post("c", "posted", user=BOB)
        failing.set()
        assert "added with no answer" in (await queued.rest())[-1]["errorText"]
        assert await texts(ann, "c") == ["one", "Yes.", "two", "Yes.", "posted", "queued"]


async def test_the_next_turn_ends_a_hidden_answer_and_erases_its_body(db):
    async with live((shop := Shop()).handler, store=db) as ann:
        await ann.ask("c", user("do", "u1"))
        await ann.ask("c", user("do pay", "u1"), messageId="u1", key="a-secret")
        await ann.runtime.chats.select("c", "u1", 0, ANN)
        await ann.ask("c", "do")
        await ann.runtime.chats.select("c", "u1", 1, ANN)
        assert states_of((await ann.history("c"))[-1]) == ["output-error"]
    assert not shop.effects and b"a-secret" not in db.read_bytes()


async def test_a_stale_tab_cannot_edit_a_message_that_is_hidden(ann, puppet):
    answer = await say(ann, "c", "one")
    await ann.ask("c", user("two", "u2"))
    await ann.ask("c", user("other", "u3"), messageId="u2")
    assert (await refusal(await ann.send("c", answer, "stale", messageId="u2")))[0] == 409


async def test_a_regeneration_that_fails_after_some_output_is_a_version():
    async def handler(ctx):
        ctx.write_text("Half")
        if ctx.body:
            raise ModelError("The model is down.")

    async with live(handler) as ann:
        await ann.ask("c", first := user("one"))
        answer = await say(ann, "c", first, fails=True, **REGENERATE)
        assert answer["metadata"]["outcome"] == "failed"
        assert answer["metadata"]["version"] == {"index": 1, "count": 2}


async def test_an_approval_waits_while_another_version_is_shown():
    async with live((shop := Shop()).handler) as ann:
        await ann.ask("c", user("do", "u1"))
        paused = await say(ann, "c", user("do pay", "u1"), messageId="u1")
        for version in (0, 1):
            await ann.runtime.chats.select("c", "u1", version, ANN)
        assert text_of(await decide(ann, "c", paused, True)) == "Done."
    assert shop.effects == ["pay"]


async def test_the_edits_of_a_version_1_store_are_versions(puppet, version_1):
    async with live(puppet, store=version_1) as ann:
        chats, local = ann.runtime.chats, User("local")
        versions = [json.loads(it) for it in await chats.versions("edited", "question", local)]
        assert [text_of(version) for version in versions] == ["first wording", "second wording 雪"]
        assert versions[0]["metadata"]["author"] == {"id": "local", "name": None}
        await chats.select("edited", "question", 0, local)
        shown = await texts(ann.as_user("local"), "edited")
        assert shown == ["first wording", "You said: first wording"]


class CountingStore(MemoryStore):
    loaded = 0

    async def load(self, *arguments):
        chat = await super().load(*arguments)
        self.loaded += len(chat.messages)
        return chat


async def test_only_a_run_reads_all_of_a_long_chat(puppet):
    earlier = [user(str(n)) | {"role": ("user", "assistant")[n % 2]} for n in range(1000)]
    async with live(puppet, store=(store := CountingStore()), on_busy="refuse") as ann:
        chats = ann.runtime.chats
        await ann.ask("c", *earlier, "one")
        await begun(await ann.send("c", "hold"))
        assert len(puppet.prompts[-1]) == 1003

        store.loaded = 0
        with pytest.raises(Forbidden):
            await chats.history("c", BOB)
        assert (await refusal(await ann.as_user("bob").send("c", "hi")))[0] == 403
        assert store.loaded == 0

        assert (await refusal(await ann.send("c", "busy")))[0] == 409
        assert len(await chats.history("c", ANN, limit=50)) == 50
        await ann.stop("c")
        await (await ann.resume("c")).rest()
        await chats.post("c", "by the way", user=ANN)
        assert store.loaded < 200
