"""Takes a provider's error out of the messages that quote it, since it may hold a key.

LangChain's retry middleware answers with the error's text once it has run out of tries.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ....core.engine.log import report
from ...models.sdk_errors import is_from_sdk
from .callbacks import texts_of


class ErrorMask:
    """Masks the errors of one run's model calls.

    `errors` grows as those fail. `for_log` returns an SDK's error in a form that may be logged.
    """

    def __init__(
        self,
        errors: Sequence[BaseException],
        for_log: Callable[[BaseException], Awaitable[BaseException]],
    ) -> None:
        self._errors = errors
        self._for_log = for_log
        self._references: dict[int, str] = {}

    async def apply(self, message: BaseMessage) -> None:
        """Put a reference to the log in place of each quote, in the graph's own object."""
        for error in self._errors[::-1]:
            for quote in texts_of(error):
                if quote in message.text:
                    if id(error) not in self._references:
                        logged = await self._for_log(error) if is_from_sdk(error) else error
                        self._references[id(error)] = report("model call failed", logged)
                    message.content = _replace(message.content, quote, self._references[id(error)])


def _replace(content: Any, old: str, new: str) -> Any:
    if content.__class__ is list:
        return [_replace(block, old, new) for block in content]
    if content.__class__ is dict:
        return {key: _replace(value, old, new) for key, value in content.items()}
    return content.replace(old, new) if isinstance(content, str) else content
