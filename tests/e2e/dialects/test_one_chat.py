"""One chat through four clients, on the commands that a user would run."""

import pytest

from support.acp import acp_command, text_of
from support.ag_ui import open_ag_ui
from support.chatting import click
from support.dialects import Seen, seen_in_message, seen_in_thread, seen_in_updates
from support.servers import serve

pytestmark = pytest.mark.anyio
APP = "tests/support/contract_app.py:handler"
ANSWER = Seen("May I?\n\navailable", calls=[("wipe", {"folder": "/old"}, True)])


async def test_begun_over_ag_ui_watched_in_a_room_approved_in_use_chat_reopened_over_acp(oracle):
    # Neither command names a store, so each has to find the app's own.
    async with serve(APP) as server, server.socket() as socket, open_ag_ui() as ag_ui:
        room = await socket.request("join", id="c")
        await room.frame("presence")

        thread = await (await ag_ui.thread("c", server)).run("approval please")
        assert len(thread.interrupts) == 1
        await room.until("finish")
        first_run, room.seen = room.seen, []

        chat = await oracle.chat("c", server, messages=await server.history("c"), auto=True)
        state = await click(chat, await chat.settle(), True)
        assert seen_in_message(state["messages"][-1]) == ANSWER

        await room.until("finish")
        paused, watched = await oracle.fold([first_run, room.seen])
        assert "approval-requested" in str(paused)
        assert seen_in_message(watched["messages"][-1]) == ANSWER

        reopened = await (await ag_ui.thread("c", server, "copilotkit")).connect()
        assert seen_in_thread(reopened) == ANSWER

        async with acp_command(APP) as editor:
            (listed,) = (await editor.call("session/list", cwd="/a/project"))["sessions"]
            assert (listed["sessionId"], listed["title"]) == ("c", "approval please")
            await editor.load("c")
            assert text_of(editor.updates, "user_message_chunk") == "approval please"
            assert seen_in_updates(editor.updates) == ANSWER
            assert not editor.asked

            # The editor's next turn reaches the room, from the other process.
            await editor.prompt("c", "tools")
            room.seen = []
            await room.until("finish")
            (watched,) = await oracle.fold([room.seen])
            assert seen_in_message(watched["messages"][-1]) == seen_in_updates(editor.updates)
