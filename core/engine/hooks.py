"""The callbacks of a run, and what they are told."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import attrs

from ..protocol.chunks import Chunk
from ..protocol.codec import JsonObject
from ..protocol.messages import Message
from .context import User
from .endings import Outcome
from .tasks import MaybeAwaitable


@attrs.frozen(kw_only=True)
class RunResult:
    """How a run ended. `messages` is the whole chat, with `message` last."""

    outcome: Outcome
    message: Message
    messages: Sequence[Message]
    error: BaseException | None
    is_continuation: bool
    chat_id: str
    user: User


class Hooks(TypedDict, total=False):
    """Keyword arguments of `run_handler`, `stream` and `Runtime`.

    The `on_` hooks may be async. Each has `Limits.hook_timeout` to finish. Its failure is logged
    and changes nothing else.
    """

    generate_id: Callable[[], str]
    """Makes the answer's message id."""
    message_metadata: Callable[[Chunk], JsonObject | None]
    """Sees each stored chunk, from `Start` to the ending, and may give metadata to merge."""
    on_step_finish: Callable[[Message], MaybeAwaitable[object]]
    """Gets the message so far after each step of any source, in order."""
    on_finish: Callable[[RunResult], MaybeAwaitable[object]]
    """Called once however the run ends: after the message is saved and before the ending."""
    on_error: Callable[[BaseException], MaybeAwaitable[str | None]]
    """Called once, with the first failure. Text that it returns is what the client sees."""
