"""The part of `runtime.chats` that reads and prunes the record of model calls."""

import datetime
from collections.abc import AsyncGenerator

from ..protocol.ordered_ids import first_id_at
from ..protocol.usage import ModelCall
from .arguments import check_type, check_user_id, time_before
from .service import ChatService

_CALLS_AT_ONCE = 1000
_AFTER_EVERY_ID = "~"


class Spending(ChatService):
    """For the server's own use: these methods check nobody's access."""

    async def usage(
        self,
        user: str | None = None,
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
    ) -> AsyncGenerator[ModelCall]:
        """Yield the model calls of the user with this id, or of all users, oldest first.

        They are those that began from `since` on and before `until`. A call that is under way is
        among them, with its estimate so far.
        """
        if user is not None:
            check_user_id("user", user)
        after, before = _bound("since", since, ""), _bound("until", until, _AFTER_EVERY_ID)
        await self._node.ledger.unsaved(user).save(self._node.store)
        while True:
            page = await self._node.store.model_calls(user, after, before, _CALLS_AT_ONCE)
            for call in page:
                yield call
            if len(page) < _CALLS_AT_ONCE:
                return
            after = page[-1].id

    async def purge_usage(self, older_than: datetime.timedelta) -> int:
        """Delete the record of the calls that began this long ago or more, and return how many."""
        return await self._node.store.drop_calls(first_id_at(time_before(older_than)))


def _bound(name: str, time: datetime.datetime | None, default: str) -> str:
    if time is None:
        return default
    check_type(name, time, datetime.datetime)
    return first_id_at(time)
