"""The part of the store port that keeps the record of model calls."""

import abc

import attrs

from ..protocol.usage import ModelCall


@attrs.frozen
class CallReport:
    """A model call as it was counted at some time. Of two reports, the higher revision stands."""

    call: ModelCall
    revision: int


class UsageLog(abc.ABC):
    """Reads the calls that `checkpoint` and `finish` have stored. They outlive their chats."""

    @abc.abstractmethod
    async def model_calls(
        self, user_id: str | None, after: str, before: str, limit: int
    ) -> list[ModelCall]:
        """List, by id, a user's or everyone's calls between two ids, and none without tokens."""

    @abc.abstractmethod
    async def reassign_calls(self, user_id: str, new_user_id: str) -> None:
        """Put another user's id on all of a user's calls."""

    @abc.abstractmethod
    async def drop_calls(self, before: str) -> int:
        """Delete the calls whose ids sort before this one, and return how many."""
