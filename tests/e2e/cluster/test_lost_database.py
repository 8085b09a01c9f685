import anyio
import pytest

from support.cluster import owner_first, says, summary, until_ready

pytestmark = pytest.mark.anyio


async def test_no_run_reports_a_success_that_was_not_saved(cluster, postgres, tmp_path):
    streams, chats = [], ("ends", "waits", "dies")
    for chat, server in zip(chats, cluster.servers, strict=True):
        sent = await server.send(chat, f"hold {chat}")
        watcher = cluster.servers[chat == "ends"]
        streams += [sent, await watcher.resume(chat)]
        await streams[-1].until(says("before"))
    doomed, *survivors = owner_first(cluster.servers, tmp_path, "dies")

    postgres.stop()
    (tmp_path / "ends").touch()
    doomed.process.kill()
    streams.pop(-2).drop()
    with anyio.fail_after(25):
        for stream in streams:
            last = (await stream.rest())[-1]
            assert last == {
                "type": "error",
                "errorText": "The store is unavailable. Try again soon.",
            }

    postgres.start()
    await until_ready(survivors, store=True)
    for chat in chats:
        await cluster.ask(chat, "hello")
        question, (text, outcome), *rest = summary(await cluster.history(chat))
        assert (question, rest) == (f"hold {chat}", ["hello", ("You said: hello", "completed")])
        # Whichever comes first ends the run: its owner, or a node that finds its lease run out.
        assert "before after".startswith(text) and outcome in ("failed", "interrupted")
    for server in survivors:
        assert server.process.log().count("the store failed") < 20
