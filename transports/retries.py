"""Remembers which requests must not run again, for a protocol whose requests have no id."""

from collections import OrderedDict

import anyio

_KEPT = 900
"""For how many seconds. OpenAI's SDKs wait ten minutes for an answer before they ask again."""
_MOST = 50_000


class SpentRequests:
    """The fingerprints of the recent requests that have had an effect on this process."""

    def __init__(self) -> None:
        self._oldest_first = OrderedDict[int, float]()

    def add(self, fingerprint: int) -> None:
        """Remember a request from now on. If there are too many, the oldest is forgotten."""
        self._oldest_first[fingerprint] = anyio.current_time() + _KEPT
        self._oldest_first.move_to_end(fingerprint)
        if len(self._oldest_first) > _MOST:
            self._oldest_first.popitem(last=False)

    def __contains__(self, fingerprint: int) -> bool:
        until = self._oldest_first.get(fingerprint)
        return until is not None and anyio.current_time() < until
