"""Files are uploaded and served, over HTTP and by frame."""

import asyncio
import base64
import json

import anyio
import pytest
from starlette.routing import Mount, Router

from manywire.composition import Runtime
from manywire.core import File, Limits, User
from support.files import (
    attached,
    bytes_of,
    files_of,
    inline,
    load,
    on_disk,
    photo,
    stored_bytes,
    until,
    upload,
)
from support.servers import live, narrow, serve_asgi, served, token_is_user
from support.wire import Events, http_client, text_of, user

pytestmark = pytest.mark.anyio
MIB = 1 << 20


async def sizes(ctx):
    ctx.write_text(" ".join([str(len(await ctx.files.read(file))) for file in ctx.files.list()]))


async def draws(ctx):
    ctx.write(File(photo(seed=9), filename="drawn.png"))


@pytest.mark.parametrize("size", [100, MIB, 2 * MIB + 1])
async def test_an_upload_is_sent_and_loaded_until_its_chat_is_deleted(size, tmp_path):
    async with live(sizes, store=tmp_path / "db") as ann:
        part = await upload(ann, "c", data := photo(size), headers={"content-type": "text/html"})
        assert part | {"url": ""} == inline(b"") | {"url": ""}
        assert text_of(await ann.ask("c", attached(part))) == str(size)
        assert files_of((await ann.history("c"))[0]) == [part]
        assert await bytes_of(ann, part) == data
        await ann.call("DELETE", "/c")
        assert (await load(ann, part)).status == 404
        assert stored_bytes(tmp_path / "db") == 0
        assert data[-20:] not in on_disk(tmp_path)


async def test_a_refusal_comes_before_the_body():
    async with served(sizes, limits=Limits(file_size=MIB)) as ann:
        await ann.ask("c", "hi")
        await ann.ask("gone", "hi")
        await ann.call("DELETE", "/gone")
        for chat, name, size, status in [
            ("c", "bob", 9, b"403"),
            ("new", "", 9, b"401"),
            ("gone", "ann", 9, b"410"),
            ("c", "ann", MIB + 1, b"413"),
        ]:
            head = f"POST /api/chat/{chat}/files HTTP/1.1\r\nHost: localhost\r\n"
            head += f"Authorization: Bearer {name}\r\nContent-Length: {size}\r\n\r\n"
            async with await anyio.connect_tcp("127.0.0.1", ann.port) as stream:
                await stream.send(head.encode())
                assert (await stream.receive()).split()[1] == status
        form = await ann.call("POST", "/c/files", headers={"content-type": "multipart/form-data"})
        assert form.status == 400 and "not a form" in await form.text()


async def test_an_upload_is_stored_as_it_arrives_and_one_that_is_cut_off_is_dropped(tmp_path):
    async def half():
        yield photo(3 * MIB)
        await anyio.sleep_forever()

    async with live(sizes, store=(path := tmp_path / "db")) as ann:
        sending = asyncio.create_task(ann.call("POST", "/c/files", data=half()))
        await until(lambda: stored_bytes(path) >= 2 * MIB)
        sending.cancel()
        await until(lambda: not stored_bytes(path))
        assert await bytes_of(ann, await upload(ann, "c", b"")) == b""


async def test_one_file_and_a_users_total_are_limited():
    async def endless():
        for _ in range(40):
            yield bytes(MIB // 4)

    async with live(sizes, limits=Limits(file_size=2 * MIB, user_files_size=5 * MIB // 2)) as ann:
        response = await ann.call("POST", "/c/files", data=endless())
        assert response.status == 413 and "file_size" in await response.text()
        await ann.ask("c", attached(await upload(ann, "c", photo(2 * MIB))))
        response = await ann.call("POST", "/d/files", data=photo(MIB))
        assert response.status == 413 and "user_files_size" in await response.text()
        assert (await ann.send("d", attached(inline(photo(MIB // 2))))).status == 413
        await upload(ann.as_user("bob"), "e", photo(MIB))
        await ann.call("DELETE", "/c")
        await upload(ann, "d", photo(MIB))


@pytest.mark.parametrize(
    ("data", "label", "stored", "served_as"),
    [
        (b"<script>alert(1)</script>", "text/html", "text/html", "text/plain"),
        (b"<script>alert(1)</script>", "image/png", "text/plain", "text/plain"),
        (b"alert(1)", "text/javascript", "text/javascript", "text/plain"),
        (b"<html/>", "application/xhtml+xml", "application/xhtml+xml", "text/plain"),
        (b'<svg onload="alert(1)"/>', "image/svg+xml", "image/svg+xml", "image/svg+xml"),
        ("caf\xe9;4217".encode("cp1252"), "application/vnd.ms-excel", "text/plain", "text/plain"),
        (b"a,b", "Text/CSV; charset=utf-8", "text/csv", "text/csv"),
        (b"%PDF-1.7\n", "image/png", "application/pdf", "application/pdf"),
        (bytes(range(256)), "image/png", *["application/octet-stream"] * 2),
    ],
)
async def test_bytes_decide_the_type_and_no_document_runs(data, label, stored, served_as):
    async with live(sizes) as ann:
        name = 'a"; b\r\nSet-Cookie: 雪.html'
        part = await upload(ann, "c", data, name, headers={"content-type": label})
        assert (part["mediaType"], part["filename"]) == (stored, name)
        response = await load(ann, part)
        disposition = response.content_disposition
        assert response.content_type == served_as and "set-cookie" not in response.headers
        assert (disposition.type, disposition.filename) == ("attachment", name)
        assert response.headers["content-security-policy"].startswith("sandbox;")
        assert response.headers["x-content-type-options"] == "nosniff"


async def test_ranges_and_revalidation():
    async with live(sizes) as ann:
        part = await upload(ann, "files", data := photo(MIB + 9))
        for asked, wanted in [("5-9", data[5:10]), ("300000-", data[300000:]), ("-7", data[-7:])]:
            response = await load(ann, part, headers={"range": f"bytes={asked}"})
            assert (response.status, await response.read()) == (206, wanted)
        assert (await load(ann, part, headers={"range": "bytes=9999999-"})).status == 416
        head = await load(ann, part, "HEAD")
        assert head.content_length == len(data) and head.content_disposition.type == "inline"
        cached = {"if-none-match": head.headers["etag"]}
        assert (await load(ann, part, headers=cached)).status == 304
        await ann.ask("files", attached(part))
        assert len(await ann.history("files")) == 2
        await ann.call("DELETE", "/files")
        assert (await load(ann, part, headers=cached)).status == 404


async def test_a_download_that_nobody_reads_makes_room_for_the_next():
    async with served(sizes, limits=Limits(file_downloads=1)) as ann, narrow(ann.port) as stalled:
        part = await upload(ann, "c", data := photo(3 * MIB))
        loop = asyncio.get_running_loop()
        await loop.sock_sendall(stalled, f"GET {part['url']} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        received = len(await loop.sock_recv(stalled, 100))
        assert await bytes_of(ann, part) == data
        while piece := await loop.sock_recv(stalled, MIB):
            received += len(piece)
        assert received < len(data)


@pytest.mark.parametrize("origin", [None, "http://localhost:5173"])
async def test_links_suit_a_mounted_app_and_the_page_that_asks(origin):
    async with Runtime(draws, store="memory") as runtime:
        chat = runtime.asgi(auth=token_is_user, origins=["http://localhost:5173"])
        async with (
            serve_asgi(Router([Mount("/agent", chat)])) as url,
            http_client(f"{url}/agent", "ann") as ann,
        ):
            ann.headers |= {"origin": origin} if origin else {}
            part = await upload(ann, "c", photo())
            (drawn,) = files_of({"parts": await ann.ask("c", question := attached(part))})
            history = await ann.history("c")
            assert [files_of(message) for message in history] == [[part], [drawn]]
            for file, data in ((part, photo()), (drawn, photo(seed=9))):
                assert file["url"].startswith(f"{url if origin else ''}/agent/api/chat/files/")
                assert await bytes_of(ann, file) == data
            async with ann.socket(origin=origin) as frames:
                joined = await frames.request("join", id="c")
                assert (await joined.frame("history"))["messages"] == history
                assert drawn in await (await frames.send("c", question)).rest()
            assert await ann.history("c") == history
        assert b"agent" not in b"".join(await runtime.chats.history("c", User("ann")))


async def test_frames_upload_and_download():
    async with live(sizes) as ann, ann.socket() as frames:

        async def ask(kind, **fields):
            return await (await frames.request(kind, **fields)).frame()

        text = base64.b64encode(data := photo(MIB + 5)).decode()
        part = (await ask("upload", id="c", filename="a.png", data=text))["data"]
        assert text_of(await (await frames.send("c", attached(part))).rest()) == str(len(data))
        read = b""
        while len(read) < len(data):
            piece = (await ask("download", url=part["url"], offset=len(read)))["data"]
            read += base64.b64decode(piece.pop("data"))
        assert read == data
        assert piece == {"mediaType": "image/png", "filename": "a.png", "size": len(data)}
        assert (await ask("upload", id="c", data="*"))["status"] == 400
        assert (await ask("download", url="file:///etc/passwd"))["status"] == 404
        bobs = await ask("upload", id="c", data=text, headers={"authorization": "Bearer bob"})
        assert bobs["status"] == 403


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_the_files_of_earlier_turns_do_not_count_for_the_size_of_a_send(is_chunked):
    async def send(chat, messages, **fields):
        async def chunks():
            for start in range(0, len(body), 7001):
                yield body[start : start + 7001]

        body = json.dumps({**fields, "id": chat, "messages": messages}).encode()
        return Events(await ann.call("POST", data=chunks() if is_chunked else body))

    async with live(sizes, limits=Limits(request_size=100_000, resent_size=700_000)) as ann:
        held = []
        for turn in range(1, 9):
            held.append(attached(inline(photo(40_000, turn))))
            assert text_of(await (await send("c", held)).rest()) == " ".join(["40000"] * turn)
            held.append((await ann.history("c"))[-1])
        for limit, refused in [
            ("request_size", await send("new", [*held, user("hi")])),
            ("request_size", await send("c", [*held, user("hi")], logo=inline(photo()))),
            ("request_size", await send("c", [*held, attached(inline(photo(90_000)))])),
            ("resent_size", await send("c", [*held, *held, user("hi")])),
        ]:
            assert refused.status == 413 and limit in await refused.response.text()
