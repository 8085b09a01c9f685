"""Posts, versions, paging and the list, through the Python client."""

import random
from contextlib import asynccontextmanager

import pytest

from manywire.core import Conflict, Finish, Message, NotFound, PublicError, TextDelta
from manywire.transports.client import (
    Author,
    Feedback,
    History,
    Version,
    approve,
    author_of,
    connect,
    version_of,
)
from support import chat_app
from support.puppets import anyone
from support.servers import live

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def two_users(handler, **options):
    async with (
        live(handler, authorize=anyone, **options) as server,
        connect(server.url, token="ann") as ann,
        connect(server.url, token="bob") as bob,
    ):
        ann.server = server
        yield ann, bob


def texts(messages):
    return [message.text for message in messages]


async def until(events, kind):
    async for event in events:
        if isinstance(event, kind):
            return event
    raise AssertionError(f"no {kind.__name__} came")


async def test_a_room_shows_a_post_in_the_middle_of_a_run(puppet):
    async with two_users(puppet) as (ann, bob), bob.join("c") as room, ann.send("c", "hold"):
        await until(room, TextDelta)
        assert author_of(await bob.post("c", "aside")) == Author("bob", None)
        await until(room, History)
        assert texts(room.messages) == ["hold", "aside", "re: "]
        puppet.release("hold")
        await until(room, Finish)
        assert texts(room.messages) == ["hold", "aside", "re: hold"]
        await until(room, History)
        assert room.messages == await bob.history("c")
        assert [author_of(m) and author_of(m).id for m in room.messages] == ["ann", None, "bob"]


async def test_a_send_that_becomes_a_post_has_an_empty_answer(puppet):
    async with two_users(puppet, should_answer=lambda send: "@" in send.text) as (ann, _):
        for text, is_post in (("quiet", True), ("@ you", False)):
            async with ann.send("c", text) as answer:
                assert (not (await answer.whole()).parts, answer.is_post) == (is_post, is_post)
        assert texts(await ann.history("c")) == ["quiet", "@ you", "re: @ you"]


async def test_the_body_of_a_post_reaches_before_send(puppet):
    sends = []
    async with two_users(puppet, before_send=sends.append) as (ann, _):
        await ann.post("c", "one", body={"team": "red"})
        await ann.post("c", "two")
    assert [send.body for send in sends] == [{"team": "red"}, {}]


async def test_the_agents_are_listed_with_the_default_first(puppet):
    async with two_users({"shop": puppet, "default": puppet}) as (ann, _):
        assert await ann.agents() == ["default", "shop"]


async def test_an_answer_that_posts_follow_is_approved_and_continued():
    async with two_users(chat_app.handler) as (ann, bob):
        paused = await ann.ask("c", "wipe")
        await bob.post("c", "go ahead")
        async with ann.reply("c", paused, map(approve, paused.tool_calls)) as answer:
            done = await answer.whole()
        assert done.tool_calls[0].state == "output-available"
        assert texts(await ann.history("c")) == ["wipe", done.text, "go ahead"]

        async with ann.send("d", "hang") as answer:
            await until(answer, TextDelta)
            await ann.stop("d")
            stopped = await answer.whole()
        await bob.post("d", "and?")
        async with ann.continue_("d", stopped) as answer:
            whole = await answer.whole()
        assert whole.id == stopped.id and whole.metadata["outcome"] == "completed"


async def test_versions_are_made_listed_and_selected(puppet):
    async with two_users(puppet) as (ann, _):
        await ann.ask("c", question := Message.user("one"))
        async with ann.regenerate("c", question) as answer:
            again = await answer.whole()
        assert [*map(version_of, await ann.history("c"))] == [Version(0, 1), Version(1, 2)]
        assert (await ann.versions("c", again.id))[1].id == again.id

        async with ann.edit("c", question.id, edited := Message.user("two")) as answer:
            await answer.whole()
        assert texts(await ann.versions("c", edited.id)) == ["one", "two"]
        await ann.select("c", edited.id, 0)
        await ann.ask("c", "next")
        assert puppet.prompts[-1] == ["one", "re: one", "next"]


async def test_a_send_after_a_failed_regeneration_keeps_the_old_answer(puppet):
    async def handler(ctx):
        if ctx.body:
            raise RuntimeError("The model is down.")
        await puppet(ctx)

    async with two_users(handler) as (ann, _):
        await ann.ask("c", question := Message.user("one"))
        with pytest.raises(PublicError):
            async with ann.regenerate("c", question, body={"fail": True}) as answer:
                await answer.whole()
        await ann.ask("c", "two")
        assert puppet.prompts[-1] == ["one", "re: one", "two"]


async def test_a_send_follows_what_this_client_has_read(puppet):
    async with two_users(puppet) as (ann, bob), connect(ann.server.url, token="ann") as other:

        async def edit_first(text):
            first, *_ = await other.history("c")
            async with other.edit("c", first.id, text) as answer:
                await answer.whole()

        await ann.ask("c", "old")
        await edit_first("new")
        await ann.ask("c", "next")
        assert puppet.prompts[-1] == ["old", "re: old", "next"]

        await edit_first("newer")
        await bob.post("c", "bob's")
        with pytest.raises(Conflict):
            await ann.ask("c", "stale")
        await ann.history("c", limit=1)
        await ann.ask("c", "fresh")
        assert puppet.prompts[-1] == ["newer", "re: newer", "bob's", "fresh"]


async def test_a_room_loads_earlier_pages_and_keeps_them(puppet):
    async with two_users(puppet) as (ann, _):
        posts = [await ann.post("c", text) for text in "012345"]
        assert await ann.history("c", limit=2, before=posts[3].id) == posts[1:3]
        async with ann.join("c", limit=2) as room:
            assert (room.messages, room.has_earlier) == (posts[4:], True)
            assert await room.load_earlier(2) == posts[2:4]
            await ann.post("c", "6")
            assert (await until(room, History)).keep == 4 and room.has_earlier
            await room.load_earlier(2)
            assert ("".join(texts(room.messages)), room.has_earlier) == ("0123456", False)

            async with ann.edit("c", posts[1].id, "x"):
                await until(room, Finish)
            await room.load_earlier()
            assert texts(room.messages) == ["0", "x", "re: x"]


@pytest.mark.parametrize("size", [0, 2_500_000])
async def test_a_file_is_uploaded_sent_and_downloaded(puppet, size):
    data = random.Random(0).randbytes(size)
    async with two_users(puppet) as (ann, bob):
        await ann.ask("c", Message("m", "user", [await ann.upload("c", data, "données.bin")]))
        (file,) = (await bob.history("c"))[0].parts
        assert (file.filename, await bob.download(file)) == ("données.bin", data)
        await ann.delete("c")
        with pytest.raises(NotFound):
            await bob.download(file)


async def test_the_list_is_searched_and_feedback_is_each_users_own(puppet):
    async with two_users(puppet) as (ann, bob):
        answer = await ann.ask("c", "Oslo")
        await ann.ask("d", "Lyon")
        await ann.rename("c", "Trip")
        await ann.server.runtime.chats.set_metadata("d", {"project": "x"})
        assert [chat.title for chat in (await ann.list_chats(query="oslo"))[0]] == ["Trip"]
        assert [chat.id for chat in (await ann.list_chats(metadata={"project": "x"}))[0]] == ["d"]
        details = await ann.describe("d")
        assert (details.metadata, details.live) == ({"project": "x"}, False)

        await ann.rate("c", answer.id, "down", "Too short")
        assert await ann.feedback("c") == [Feedback(answer.id, "down", "Too short")]
        assert await bob.feedback("c") == []
