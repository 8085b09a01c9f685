"""A provider's refusal, as it comes out of another framework.

A file stays in the chat, so one that the provider refuses would fail every later turn. A stage that
has written nothing yet starts again with files left out. One that has written cannot, so it marks
its answer, and later turns leave out the files that came before the mark.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from ...core.agents.prompt import as_prompt
from ...core.agents.stage_context import StageContext, annotation
from ...core.engine.tasks import first_cause
from ...core.protocol.errors import ModelError
from ...core.protocol.messages import Message
from ..models.attachments import Attachments, Media
from ..models.failures import Rejection
from ..models.fallbacks import Fallbacks

T = TypeVar("T")

_NAMES_FILES = re.compile(r"\b(image|audio|pdf|file|multi.?modal)", re.I)


async def handling_refusals(
    ctx: StageContext, messages: list[Message], attempt: Callable[[Attachments], Awaitable[T]]
) -> T:
    """Return what `attempt` gives. It is given the files to send, and may be called again.

    `ModelError` is raised in place of an SDK's error, whose text may quote the chat or the key.
    """
    files = await Attachments.load([*ctx.messages, *messages], ctx.resources)
    fallbacks = Fallbacks(messages, files.without(_refused_before(ctx, files)))
    while True:
        try:
            return await attempt(fallbacks.files)
        except Exception as error:
            cause: Any = first_cause(error)
            by_sdk = is_from_sdk(cause)
            # A framework refuses by itself a kind of file that it cannot send.
            if not (by_sdk or _NAMES_FILES.search(str(cause))):
                raise
            rejection = _as_rejection(cause)
            failure = await as_model_error(ctx, messages, fallbacks.files, cause)
            has_written = ctx.has_written()
            if rejection.may_blame_files and not has_written and fallbacks.advance(failure):
                continue
            if not by_sdk:
                raise
            if rejection.may_blame_files and has_written:
                # No second try can tell whether a file was the cause, so the error's text decides.
                ctx.annotate("refused", bool(_NAMES_FILES.search(rejection.complaint)))
            raise failure from None


def is_from_sdk(error: BaseException) -> bool:
    """Return whether this is a provider's answer. SDKs share no base class, only two fields."""
    return isinstance(getattr(error, "status_code", None), int) and hasattr(error, "body")


async def as_model_error(
    ctx: StageContext, messages: Sequence[Message], files: Attachments, error: BaseException
) -> ModelError:
    """Return an error for the log that says what `error` does, without the chat's words."""
    return await _as_rejection(error).explain(
        [*messages, *as_prompt([ctx.message])],
        files,
        server="The model's provider",
        model=getattr(error, "model_name", None),
        key_advice="Check the API key.",
        secrets="",
    )


def _as_rejection(error: Any) -> Rejection:
    if is_from_sdk(error):
        return Rejection(error.status_code, error.body)
    return Rejection(400, str(error))


def _refused_before(ctx: StageContext, files: Attachments) -> set[str]:
    attached, refused = set[str](), set[str]()
    for message in ctx.messages:
        if message.role == "user":
            urls = {item.url for item in files.content(message) if isinstance(item, Media)}
            attached |= urls
            refused -= urls
        elif annotation(message, ctx.key, "refused"):
            refused |= attached
    return refused
