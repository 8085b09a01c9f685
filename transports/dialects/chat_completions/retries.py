"""Keeps OpenAI's SDKs, which retry after a timeout or a lost connection, from repeating a tool."""

from ....core.protocol.tool_chunks import ToolInputAvailable
from ...sse.exchange import Exchange
from .errors import RunFailed
from .requests import CompletionRequest

_RETRY_COUNT = "x-stainless-retry-count"
_TEXT_COMPARED = 65_536


class Attempt:
    """One try at a request. The SDKs number their tries, but give the request itself no id.

    So a request is known by its user, agent, size and last message. Mistaking one for another can
    only refuse a retry, and never a first try.
    """

    def __init__(self, exchange: Exchange, request: CompletionRequest) -> None:
        self._exchange = exchange
        self._request = request
        self._spent = exchange.gate.spent_requests

    def check(self) -> None:
        """Raise a `Refusal` if this is a retry, and an earlier try called a tool of the server."""
        is_retry = self._exchange.request.headers.get(_RETRY_COUNT, "0") != "0"
        if is_retry and self._fingerprint() in self._spent:
            raise RunFailed(
                "An earlier try of this request has called a tool, and its answer was lost. "
                "Send a new request to run it again.",
                409,
                "already_run",
            )

    def see(self, call: ToolInputAvailable) -> None:
        """Learn of a call, before its tool starts. The caller's own tools run nothing here."""
        if all(tool.name != call.tool_name for tool in self._request.front_end.tools):
            self._spent.add(self._fingerprint())

    def _fingerprint(self) -> int:
        exchange, request = self._exchange, self._request
        size = exchange.request.headers.get("content-length")
        last = request.messages[-1].text[-_TEXT_COMPARED:] if request.messages else ""
        calls = request.continues.tool_calls if request.continues else ()
        ids = [call.tool_call_id for call in calls[-1:]]
        return hash((exchange.user.id, request.agent, size, last, *ids))
