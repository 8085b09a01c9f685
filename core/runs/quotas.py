"""How much of a process its runs may take, together and for each user."""

from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager

from ..chats.chat import Change, Chat
from ..engine.limits import Limits
from ..engine.turn import LOCAL_USER, User
from ..protocol.errors import TooLarge, TooMany, Unavailable


class RunQuotas:
    """Counts live runs and the sends that are being submitted.

    The one user of `manywire serve` or a sidecar has nobody to leave room for, so only the limit on
    the whole process applies to that user.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._total = 0
        self._runs = Counter[str]()
        self._memory = Counter[str]()

    @property
    def free(self) -> int:
        """How many more runs the process may take."""
        return max(self._limits.runs - self._total, 0)

    def check_runs(self, user: User) -> None:
        """Raise a `Refusal` unless there is room for one more run of this user's."""
        limits = self._limits
        if user is not LOCAL_USER and self._runs[user.id] >= limits.user_runs:
            raise TooMany(f"You are at {limits.describe('user_runs')}. Stop a run, or wait.")
        if not self.free:
            raise Unavailable(f"The server is at {limits.describe('runs')}. Try again soon.")

    def check_memory(self, user: User, size: int) -> None:
        """Raise a `Refusal` unless this user may run a chat of this size beside their others."""
        limits, held = self._limits, self._memory[user.id]
        if user is not LOCAL_USER and held and held + size > limits.user_run_memory:
            raise TooMany(f"You are at {limits.describe('user_run_memory')}. Stop a run, or wait.")

    def check_chat_size(self, size: int) -> None:
        """Raise a `Refusal` if a new message would bring its chat to this size."""
        if size > self._limits.chat_size:
            limit = self._limits.describe("chat_size")
            raise TooLarge(f"The chat would be past {limit}. Start a new one.")

    def check_growth(self, chat: Chat, change: Change) -> None:
        """Raise a `Refusal` if the messages that a change adds would make its chat too large."""
        self.check_chat_size(chat.size + sum(message.weight for message in change.added))

    @contextmanager
    def hold(self, user_id: str, size: int = 0) -> Generator[None]:
        """Count a run, on a chat of this size, for the length of a block."""
        self._total += 1
        self._runs[user_id] += 1
        self._memory[user_id] += size
        try:
            yield
        finally:
            self._total -= 1
            self._runs[user_id] -= 1
            self._memory[user_id] -= size
            if not self._runs[user_id]:
                del self._runs[user_id], self._memory[user_id]
