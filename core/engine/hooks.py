"""The callbacks of a run, and what they are told."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import attrs

from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from ..protocol.messages import Message
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import ToolApprovalResponse, ToolOutputAvailable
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

    def answer(self, **answers: Json) -> list[Message]:
        """Play the client of a paused run, and return the messages that continue it.

        Each keyword is a tool's name. Its value is `True` or `False` for an approval, and the
        output for a client tool.
        """
        waiting = [call for call in self.message.tool_calls if call.is_waiting]
        if unknown := answers.keys() - {call.tool_name for call in waiting}:
            raise UsageError(f"No call of {min(unknown)} is waiting for an answer.")
        reducer = Reducer(self.message)
        for call in (call for call in waiting if call.tool_name in answers):
            answer = answers[call.tool_name]
            chunk = (
                ToolApprovalResponse(call.approval.id, answer)
                if call.approval
                else ToolOutputAvailable(call.tool_call_id, answer)
            )
            reducer.apply(chunk.frozen())
        return [*self.messages[:-1], reducer.message]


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
