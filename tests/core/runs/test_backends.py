"""The orchestrator needs no server, and runs on asyncio and on trio."""

import anyio
import pytest

from manywire.composition import Runtime
from manywire.core import RecordingWriter, Refusal, SendRequest, User
from support.wire import user

pytestmark = pytest.mark.anyio
ANN = User("ann")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


async def test_send_interrupt_stop_and_leave(puppet, tmp_path):
    writers = [RecordingWriter() for _ in range(3)]
    ended = anyio.Semaphore(0)
    store = tmp_path / "chats.db"
    async with Runtime(puppet, store=store, on_finish=lambda _: ended.release()) as runtime:
        chats = runtime.chats
        with (
            chats.send(SendRequest("c", [user("hold")]), ANN, writers[0]),
            chats.send(SendRequest("c", [user("hold on")]), ANN, writers[1]) as second,
        ):
            await second.accepted()
            assert await chats.stop("c", ANN)
            for _ in range(2):
                await ended.acquire()
            await chats.shut_down()
    assert [writer.chunks[-1].TYPE for writer in writers[:2]] == ["abort", "abort"]
    with (
        pytest.raises(Refusal, match="shutting down"),
        chats.send(SendRequest("c", [user("late")]), ANN, writers[2]),
    ):
        pass
