"""What a client attaches moves to storage, and a message keeps a link."""

import json

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, File, Limits, Message, UnreadableFile, User, client_tool
from support.chatting import calls_of, say
from support.files import (
    attached,
    bytes_of,
    files_of,
    inline,
    load,
    photo,
    shown_to,
    stored_bytes,
    until,
    upload,
)
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN = User("ann")


async def reads(ctx):
    for file in ctx.files.list():
        try:
            ctx.write_text(f"{len(await ctx.files.read(file))};")
        except UnreadableFile:
            ctx.write_text("unreadable;")


async def test_a_file_that_is_sent_again_is_no_conflict_no_version_and_no_copy(tmp_path):
    async with live(reads, store=tmp_path / "db") as ann:
        question = attached(inline(data := photo(50_000), media_type="image/jpeg"))
        await ann.ask("c", question)
        history = await ann.history("c")
        (part,) = files_of(history[0])
        assert part["mediaType"] == "image/png" and await bytes_of(ann, part) == data
        await ann.ask("c", question)
        await ann.ask("c", question, messageId=question["id"])
        assert await ann.history("c") == history
        await ann.ask("c", question, trigger="regenerate-message")
        assert (await ann.history("c"))[0] == history[0]
        await ann.ask("c", attached(inline(data), inline(data, "b.png")))
        same, renamed = files_of((await ann.history("c"))[-2])
        assert same == part == await upload(ann, "c", data)
        assert (await load(ann, renamed)).content_disposition.filename == "b.png"
        await until(lambda: stored_bytes(tmp_path / "db") == len(data))
        changed = attached(inline(photo(seed=1)), id=question["id"])
        assert (await ann.send("c", changed)).status == 409


async def test_every_way_in_keeps_its_files_and_an_unsent_upload_expires():
    async def handler(ctx):
        if ctx.messages[-1].text == "hold":
            await held.wait()

    held, parts = anyio.Event(), [inline(photo(seed=seed)) for seed in range(7)]
    async with live(handler, limits=Limits(upload_lifetime=0.5)) as ann:
        chats = ann.runtime.chats
        earlier = [attached(parts[0]), attached(parts[1]) | {"role": "assistant"}]
        await ann.ask("c", *earlier, question := user("hi"))
        await ann.ask("c", attached(parts[2], id=question["id"]), messageId=question["id"])
        await chats.post("c", Message.from_wire(attached(parts[3])), user=ANN)
        await chats.post("c", Message("p", "assistant", [File(photo(seed=4))]), user=ANN)
        started = await chats.start("c", Message("s", "user", [File(photo(seed=5))]), user=ANN)
        await started.result()
        running = await ann.send("c", "hold")
        queued = await ann.send("c", attached(parts[6]), whenBusy="queue")
        unsent = await upload(ann, "c", photo(seed=99))
        while (await load(ann, unsent, "HEAD")).status == 200:
            await anyio.sleep(0.05)
        held.set()
        await running.rest(), await queued.rest()
        history = await ann.history("c")
        kept = [await bytes_of(ann, part) for message in history for part in files_of(message)]
        assert kept == [photo(seed=seed) for seed in range(7)]
        assert "base64" not in json.dumps(history)
        late = await ann.send("c", attached(unsent))
        assert late.status == 400 and "Upload it again" in await late.response.text()


async def test_only_the_chats_own_files_can_be_read():
    async with live(reads) as ann:
        await ann.ask("anns", attached(secret := await upload(ann, "anns", photo())))
        whole = secret | {"url": ann.url + secret["url"], "filename": "b.png"}
        web = secret | {"url": f"{ann.url}/healthz"}
        answer = await (bob := ann.as_user("bob")).ask("bobs", attached(secret, whole, web))
        assert text_of(answer) == "unreadable;" * 3
        urls = [part["url"] for part in files_of((await bob.history("bobs"))[0])]
        assert urls == [secret["url"], secret["url"], web["url"]]
        await bob.call("DELETE", "/bobs")
        assert await bytes_of(ann, secret) == photo()


async def test_a_client_tool_may_return_a_file():
    @client_tool
    def screenshot(): ...

    model = ScriptedModel([Call("screenshot"), "A cat."])
    async with live(Agent(model, tools=[screenshot])) as ann:
        paused = await say(ann, "c", "Look")
        calls_of(paused)[0].update(state="output-available", output={"shot": inline(photo())})
        answer = await say(ann, "c", paused)
        assert await bytes_of(ann, calls_of(answer)[0]["output"]["shot"]) == photo()
        assert shown_to(model) == [photo()]


async def test_a_refused_file_does_not_block_the_stock_clients_next_message(oracle):
    async with live(reads, limits=Limits(file_size=1000)) as ann:
        chat = await oracle.chat("c", ann)
        files = [inline(photo(2000)), inline(photo(500)), inline(b"") | {"url": "data:"}]
        assert (
            "file_size" in (await chat.do("sendMessage", {"text": "big", "files": files}))["error"]
        )
        answer = (await chat.send("hi"))["messages"][-1]
    assert text_of(answer) == "500;0;"
    (notice,) = answer["metadata"]["notices"]
    assert notice["code"] == "file-not-stored" and "file_size" in notice["text"]


async def test_a_name_finds_the_file_that_was_attached_last():
    async def handler(ctx):
        ctx.write_text((await ctx.files.read(ctx.files.find("d.csv"))).decode())

    async with live(handler) as ann:
        for content in "ABA":
            part = inline(content.encode()) | {"filename": "d.csv"}
            assert text_of(await ann.ask("c", attached(part))) == content
