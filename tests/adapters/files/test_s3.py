"""Files' bytes in a bucket."""

import anyio
import pytest
from obstore.store import S3Store

from manywire.adapters.files.s3 import S3Files
from manywire.composition import Runtime
from manywire.core import File, Limits, UsageError, User
from support.files import (
    attached,
    bytes_of,
    files_of,
    inline,
    load,
    photo,
    stored_bytes,
    until,
    upload,
)
from support.servers import live, serve
from support.services import S3
from support.wire import text_of

pytestmark = pytest.mark.anyio
MIB = 1 << 20


@pytest.fixture(scope="module")
def s3():
    with S3() as service:
        yield service


@pytest.fixture
def bucket(s3, monkeypatch):
    url, environment = s3.new_bucket()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return url


def sizes_in(bucket):
    return sorted(found["size"] for found in S3Store.from_url(bucket).list().collect())


async def halves(ctx):
    data = await ctx.files.read(ctx.files.list()[-1])
    ctx.write(File(data[: len(data) // 2]))
    ctx.write_text(str(len(data)))


async def test_files_go_to_the_bucket_and_leave_it_with_their_chat(bucket, tmp_path):
    async with live(halves, store=(path := tmp_path / "db")) as ann:
        await ann.ask("old", attached(old := await upload(ann, "old", photo())))
    async with live(halves, store=path, files=bucket) as ann:
        part = await upload(ann, "c", data := photo(5 * MIB))
        assert await upload(ann, "c", data) == part
        assert text_of(await ann.ask("c", attached(part))) == str(len(data))
        (half,) = files_of((await ann.history("c"))[-1])
        assert await bytes_of(ann, part) == data and data.startswith(await bytes_of(ann, half))
        across = await load(ann, part, headers={"range": f"bytes={4 * MIB - 5}-{4 * MIB + 4}"})
        assert await across.read() == data[4 * MIB - 5 : 4 * MIB + 5]
        await until(lambda: sizes_in(bucket) == [MIB, 5 * MIB // 2, 4 * MIB])
        assert stored_bytes(path) == 3000 and await bytes_of(ann, old) == photo()
        await ann.call("DELETE", "/c")
        assert sizes_in(bucket) == [] and (await load(ann, part)).status == 404


async def test_erasure_and_expiry_remove_objects(bucket):
    async with live(halves, files=bucket, limits=Limits(upload_lifetime=0.5)) as ann:
        await ann.ask("anns", attached(inline(photo())))
        await (bob := ann.as_user("bob")).ask("bobs", attached(inline(photo(600))))
        await upload(bob, "bobs", photo(700))
        await until(lambda: 700 not in sizes_in(bucket))
        await ann.runtime.chats.erase_user("ann")
        assert sizes_in(bucket) == [300, 600]


async def test_a_deletion_that_a_crash_cut_short_is_finished(bucket, s3, tmp_path):
    flags = ("--store", path := tmp_path / "db", "--files", bucket)
    async with serve("tests.support.chat_app:handler", *flags) as server:
        part = await upload(server, "c", photo())
        await server.ask("c", attached(part))
        with s3.frozen():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.call, "DELETE", "/c")
                while (await load(server, part, "HEAD")).status != 404:
                    await anyio.sleep(0.01)
                tasks.cancel_scope.cancel()
            server.process.kill()
            await server.process.wait()
    assert sizes_in(bucket) == [len(photo())]
    async with Runtime(halves, store=path, files=bucket):
        await until(lambda: not sizes_in(bucket))


async def test_a_bucket_that_fails_is_an_outage_and_loses_nothing(bucket, port, tmp_path):
    async with live(halves, store=tmp_path / "db", files=bucket) as ann:
        part = await upload(ann, "c", photo())
    down = S3Files(bucket, endpoint=f"http://127.0.0.1:{port}", retry_config={"max_retries": 0})
    async with live(halves, store=tmp_path / "db", files=down) as ann:
        assert (await ann.call("POST", "/c/files", data=photo(seed=1))).status == 503
        assert (await ann.send("c", attached(inline(photo(seed=1))))).status == 503
        assert await ann.history("c") == []
    async with live(halves, store=tmp_path / "db") as ann:
        assert (await load(ann, part)).status == 500
    async with live(halves, store=tmp_path / "db", files=bucket) as ann:
        assert await bytes_of(ann, part) == photo()


@pytest.mark.parametrize("address", ["/var/files", "s3://key:secret@bucket"])
async def test_an_address_that_is_no_bucket_is_refused(address):
    with pytest.raises(UsageError, match="s3://BUCKET/PREFIX") as raised:
        async with Runtime(halves, store="memory", files=address) as runtime:
            await runtime.chats.upload("c", b"", user=User("ann"))
    assert "secret" not in str(raised.value)
