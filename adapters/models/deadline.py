"""The deadline for a model's next output."""

import time

import anyio

from ...core.protocol.errors import ModelError


class OutputDeadline:
    """Cancels `scope` once `seconds` have passed with no call of `renew`.

    Moving a timer costs more than a token does, so the deadline has a tenth of slack instead.
    """

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.move_on_after(seconds * 1.1)
        self._seconds = seconds
        self._renew_after = time.monotonic() + seconds / 10

    def renew(self) -> None:
        """Note that output has come."""
        if (now := time.monotonic()) > self._renew_after:
            self._renew_after = now + self._seconds / 10
            self.scope.deadline = anyio.current_time() + self._seconds * 1.1

    def error(self, server: str) -> ModelError:
        """Return the error for a deadline that has passed."""
        return ModelError(
            f"{server} sent nothing for {self._seconds:g} s, or nothing but keep-alives and empty "
            "events. If it is that slow, raise read_timeout.",
            kind="unavailable",
            retryable=True,
        )
