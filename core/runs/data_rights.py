"""The part of `runtime.chats` that exports and erases a user's data, and purges old chats."""

import base64
import datetime
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection

import anyio

from ..chats.exports import export_call, export_chat
from ..protocol.codec import JsonObject
from ..protocol.errors import Unavailable, UsageError
from ..protocol.messages import new_id
from ..protocol.text_builder import TextBuilder
from . import inbox
from .arguments import check_user_id, time_before
from .spending import Spending

_CHATS_AT_ONCE = 200
_STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.05
_OWN = ("isOwner", "title", "messages", "queued", "decisions", "results", "feedback", "files")


class DataRights(Spending):
    """For the server's own use: these methods check nobody's access."""

    async def export_user(self, user_id: str) -> AsyncGenerator[JsonObject]:
        """Yield, as JSON and one chat at a time, all that a user wrote and the answers to it.

        Of a chat that others wrote in too, it gives none of their words. Of one that is gone, it
        gives the user's model calls.
        """
        check_user_id("user_id", user_id)
        calls = defaultdict[str, list[JsonObject]](list)
        async for call in self.usage(user_id):
            calls[call.chat_id].append(export_call(call))
        store, page = self._node.store, [""]
        while page := await store.chats_of(user_id, _CHATS_AT_ONCE, page[-1]):
            for chat_id in page:
                chat = await export_chat(chat_id, await store.records_of(user_id, chat_id), user_id)
                chat["files"] = await self._files_of(user_id, chat_id)
                chat["usage"] = calls.pop(chat_id, [])
                if chat["usage"] or any(chat[key] for key in _OWN):
                    yield chat
        for chat_id, usage in calls.items():
            yield await export_chat(chat_id, None, user_id) | {"files": [], "usage": usage}

    async def erase_user(self, user_id: str, *, usage_to: str | None = None) -> None:
        """End a user's joins and runs, and erase their name and all that they wrote.

        Others' turns stay, and so do the token counts: under the id `usage_to`, such as a tenant's,
        or else one that no user has. If it raises `Unavailable`, some chats are left: call it
        again.
        """
        check_user_id("user_id", user_id)
        usage_to = f"erased-{new_id()}" if usage_to is None else usage_to
        check_user_id("usage_to", usage_to)
        if usage_to == user_id:
            raise UsageError("usage_to is another id than the one that is erased.")
        self._supervisor.dismiss_erased(user_id)
        while True:
            await self._stop_runs_of(user_id)
            # The files go first, so that the store's last step clears its own files of both.
            await self._node.store.drop_files(user_id)
            await self._node.files.empty_trash()
            await self._node.ledger.unsaved(user_id).save(self._node.store)
            await self._node.store.reassign_calls(user_id, usage_to)
            erasure = await self._node.store.erase_user(user_id)
            self._announce_all(erasure.changed)
            if not erasure.busy:
                return

    async def purge(self, older_than: datetime.timedelta) -> int:
        """Delete the chats whose messages have not changed for this long, and return how many.

        A chat with a live, queued or scheduled run stays.
        """
        deleted = await self._node.store.purge(int(time_before(older_than).timestamp() * 1000))
        self._announce_all(set(deleted))
        await self._node.files.empty_trash()
        return len(deleted)

    async def _files_of(self, user_id: str, chat_id: str) -> list[JsonObject]:
        exported: list[JsonObject] = []
        for file in await self._node.store.list_files(chat_id=chat_id, user_id=user_id):
            data, rest = TextBuilder(), b""
            async for block in self._node.files.read(file):
                # Base64 takes three bytes at a time. Other tasks run between the blocks.
                whole = len(block := rest + block) // 3 * 3
                data.add(base64.b64encode(block[:whole]).decode())
                rest = block[whole:]
            data.add(base64.b64encode(rest).decode())
            exported.append(file.to_part().to_wire() | {"size": file.size, "data": data.build()})
        return exported

    async def _stop_runs_of(self, user_id: str) -> None:
        """Tell all of a user's runs to stop, and wait until none of them is live."""
        store = self._node.store
        with anyio.move_on_after(_STOP_TIMEOUT):
            while True:
                runs = await store.runs_of(user_id)
                # Those that wait are told first, since the end of a live run starts the next.
                await store.post({run.id: "stop" for run in runs if run.inbox != "stop"})
                if not (live := [run for run in runs if run.state in ("running", "orphaned")]):
                    return
                for run in live:
                    with self._registry.hold(run.chat_id) as open_chat:
                        inbox.deliver(open_chat, {run.id: "stop"})
                    if run.state == "orphaned":
                        self._worker.wake(run.chat_id)
                await anyio.sleep(_POLL_INTERVAL)
        raise Unavailable("The user's runs were told to stop, but have not all been saved yet.")

    def _announce_all(self, chat_ids: Collection[str]) -> None:
        """Tell this node's viewers. Other nodes see the new versions within a second."""
        for open_chat in self._registry.chats:
            if open_chat.id in chat_ids:
                open_chat.announce_change()
