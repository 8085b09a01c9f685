"""The callbacks of a run, and what they are told."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import anyio
import attrs
from anyio.abc import TaskGroup

from ..protocol import codec, notes
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from ..protocol.messages import Message, Part, ToolPart
from ..protocol.tool_chunks import ToolApprovalResponse, ToolOutputAvailable
from ..protocol.tool_states import after
from ..protocol.usage import Usage
from .endings import Outcome
from .log import report
from .tasks import Latch, MaybeAwaitable, resolve
from .turn import User


@attrs.frozen(kw_only=True)
class RunResult:
    """How a run ended. `messages` is the whole chat, with `message` last."""

    outcome: Outcome
    message: Message
    messages: Sequence[Message]
    error: BaseException | None
    """What made the run fail. It is not raised."""
    is_continuation: bool
    """Whether the run went on with an earlier message, after a pause or Continue."""
    chat_id: str
    user: User
    usage: Usage = attrs.field(factory=Usage)
    """The tokens of this run alone, with estimates for the calls that it cut."""

    def answer(self, **answers: Json) -> list[Message]:
        """Play the client of a paused run, and return the messages that continue it.

        Each keyword is a tool's name. For an approval its value is `True`, `False`, or the changed
        input to approve. For a client tool it is the output, and for `ask_user` the answer.
        """
        waiting = {call.tool_name for call in self.message.tool_calls if call.is_waiting}
        if unknown := answers.keys() - waiting:
            raise UsageError(f"No call of {min(unknown)} is waiting for an answer.")
        parts: list[Part] = [
            self._answered(part, answers[part.tool_name])
            if isinstance(part, ToolPart) and part.is_waiting and part.tool_name in answers
            else part
            for part in self.message.parts
        ]
        return [*self.messages[:-1], attrs.evolve(self.message, parts=parts)]

    def _answered(self, call: ToolPart, answer: Json) -> ToolPart:
        if call.approval is None:
            return after(call, ToolOutputAvailable(call.tool_call_id, answer).frozen())
        approval_id = call.approval.id
        if (
            answer.__class__ is not bool
            and notes.takes_value(call.tool_call_id) in self.message.notes
        ):
            call = after(call, ToolApprovalResponse(approval_id, True).frozen())
            return after(call, ToolOutputAvailable(call.tool_call_id, answer).frozen())
        if answer.__class__ is dict:
            if not self.message.notes.get(notes.editable(call.tool_call_id)):
                raise UsageError(f"The input of {call.tool_name} is not editable.")
            call, answer = attrs.evolve(call, input=codec.plain(answer)), True
        return after(call, ToolApprovalResponse(approval_id, answer).frozen())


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


class HookCaller:
    """Calls a run's `on_` hooks, each within its timeout. Whatever they raise is only logged."""

    def __init__(self, hooks: Hooks, timeout: float) -> None:
        self._hooks = hooks
        self._timeout = timeout
        self._steps: list[Message] = []
        self._telling = Latch()

    async def call(self, name: str, argument: object) -> Any:
        """Return what a hook returns, or `None` if it is not set or fails."""
        if (hook := self._hooks.get(name)) is None:
            return None
        try:
            with anyio.fail_after(self._timeout, shield=True):
                return await resolve(hook(argument))
        except BaseException as error:
            # Behind the shield, a cancellation can only be that of a task which the hook awaited.
            report(f"{name} failed", error)
            return None

    def queue_step(self, message: Message, tasks: TaskGroup) -> None:
        """Have `on_step_finish` called in a task of this group, after the earlier steps' calls."""
        self._steps.append(message)
        if self._telling.is_empty:
            self._telling.enter()
            tasks.start_soon(self._tell_steps)

    async def until_steps_told(self) -> None:
        """Wait until `on_step_finish` has had every step."""
        await self._telling.until_empty()

    async def _tell_steps(self) -> None:
        while self._steps:
            await self.call("on_step_finish", self._steps.pop(0))
        self._telling.leave()
