"""What a store promises about the record of model calls."""

from ...protocol.usage import ModelCall
from ...runs.record import Lease
from ..store import Store
from ..usage_log import CallReport
from .base import Contract, begin, stored


def _report(call_id: str, tokens: int, revision: int = 0, user: str = "ann") -> CallReport:
    call = ModelCall(
        tokens,
        2 * tokens,
        cached_tokens=3 * tokens,
        cache_write_tokens=4 * tokens,
        reasoning_tokens=5 * tokens,
        estimated=not revision,
        id=call_id,
        user=user,
        chat_id="c",
        message_id=None,
        agent="a",
        model="m",
        purpose="answer",
    )
    return CallReport(call, revision)


async def _listed(store: Store, user_id: str | None = None) -> list[ModelCall]:
    return await store.model_calls(user_id, "", "z", 100)


class UsageContract(Contract):
    """The tests of `UsageLog`, and of the writes that carry its calls."""

    async def test_the_latest_report_of_a_call_stands(self, store: Store) -> None:
        first, last, free = _report("1", 5), _report("1", 7, 2), _report("2", 0, 1)
        await store.checkpoint([], [], [first, _report("2", 5)])
        assert (await _listed(store))[0] == first.call
        await store.checkpoint([], [], [free, last])
        await store.checkpoint([], [], [_report("1", 6, 1), _report("2", 5)])
        assert await _listed(store) == [last.call]

    async def test_calls_outlast_a_lost_lease_and_their_chat(self, store: Store) -> None:
        lease, stale = await begin(store), Lease("c", "r", 0)
        reports, answer = [_report(str(number), 1) for number in range(3)], stored("r", "", 1)
        assert await store.checkpoint([stale], [], reports[:1]) == {"r": "lost"}
        assert await store.finish(stale, answer, [], False, False, reports[1:2]) == "lost"
        assert await store.finish(lease, answer, [], False, False, reports[2:]) == "idle"
        await store.delete("c")
        assert await _listed(store) == [report.call for report in reports]

    async def test_calls_are_listed_moved_and_dropped_by_user_and_id(self, store: Store) -> None:
        reports = [_report(str(n), 1, user="bob" if n == 3 else "ann") for n in range(7, 0, -1)]
        await store.checkpoint([], [], reports)
        assert [call.id for call in await store.model_calls("ann", "1", "6", 9)] == ["2", "4", "5"]
        assert [call.id for call in await store.model_calls(None, "1", "6", 2)] == ["2", "3"]
        await store.reassign_calls("ann", "nobody")
        assert (await _listed(store, "ann"), len(await _listed(store, "nobody"))) == ([], 6)
        assert await store.drop_calls("6") == 5
        assert [call.id for call in await _listed(store)] == ["6", "7"]
