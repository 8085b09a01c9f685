"""Gives another framework a prompt from the one builder, and a new one if a provider rejects it.

A framework keeps its own list of messages while it runs, and adds its own instructions and tools.
So the builder is told afterwards what was added, and the framework is started on the new prompt.
"""

from collections.abc import Collection, Sequence
from contextlib import nullcontext

import attrs

from ...core.agents.metering import estimate_messages
from ...core.agents.prompting.builder import PromptBuilder
from ...core.agents.prompting.conversation import as_prompt
from ...core.agents.prompting.portable import PortablePrompt
from ...core.agents.prompting.rejections import (
    FileRejected,
    PromptRejected,
    PromptTooLong,
    RequestTooLarge,
)
from ...core.agents.stage_context import StageContext
from ...core.protocol.errors import ModelError
from ...core.protocol.messages import Message
from ..models.content import takes_inline_media
from ..models.failures import Rejection
from ..models.prompt_rules import PromptRules
from ..models.sdk_errors import rejection_in


@attrs.define
class _Learned:
    """The rules of one model's provider, for as long as the runtime lasts."""

    rules: PromptRules = attrs.field(factory=PromptRules)


class HostedPrompt:
    """The prompt of one pass of a framework's stage. `model` names its model in notes.

    `unwritable` has the errors that the framework raises for a request that it cannot write, such
    as one with audio.
    """

    def __init__(
        self,
        ctx: StageContext,
        model: str,
        conversation: list[Message],
        context_window: int | None,
        unwritable: tuple[type[Exception], ...] = (ValueError, NotImplementedError),
    ) -> None:
        self._builder = PromptBuilder(
            ctx, model, context_window=context_window, takes_file=takes_inline_media
        )
        known = self._builder.known
        # A stored overhead that fills the window is ignored. With it no prompt could be built, so
        # the framework would never run and report that its overhead has shrunk.
        self.overhead = known.overhead if known.overhead < (known.estimated_window or 0) else 0
        """The tokens of the instructions and tools, as the latest model call had them."""
        self.is_window_set = context_window is not None
        """Whether the app gave the window, as it does for a server that cuts in silence."""
        self.rules = PromptRules()
        """What the provider's errors have said that it needs."""
        self._ctx = ctx
        self._model = model
        self._unwritable = unwritable
        self._conversation = conversation
        self._sent: Sequence[Message] = ()
        self._steps_given = self._overhead_given = 0

    async def build(self, *, with_own_steps: bool = True) -> Sequence[Message]:
        """Return the conversation to start from. A framework that resumes has its own steps."""
        ctx, messages = self._ctx, self._conversation
        self._steps_given = len(ctx.own_steps()) if with_own_steps else 0
        self._overhead_given = self.overhead
        if with_own_steps:
            messages = ctx.with_own_steps(messages)
        self._sent = await self._builder.build(messages, lambda: self.overhead)
        if self.rules == PromptRules():
            self.rules = (await self._learned()).rules
        return self.rules.messages(self._sent, has_tools=False)

    @property
    def has_window(self) -> bool:
        """Whether a window is known, so that the overhead matters before any rejection."""
        return self._builder.has_window

    def estimate(self) -> int:
        """Return the tokens of the conversation as the framework now has it."""
        return estimate_messages([*self._sent, *self._added()])

    async def is_outgrown(self) -> bool:
        """Return whether a prompt built now would have to be shorter than the framework's."""
        added = self._added()
        is_changed = added or self.overhead > self._overhead_given
        return bool(is_changed) and await self._builder.is_outgrown(added)

    async def confirm(self, served_by: Collection[str] = ()) -> None:
        """Remember what made the prompt pass. If only other models have served it, start afresh."""
        known = self._builder.known.served_by
        if known and served_by and set(known).isdisjoint(served_by):
            self._builder.forget()
        else:
            await self._builder.confirm(self.overhead, sorted({*known, *served_by}))

    async def recover(self, error: BaseException, *, may_retry: bool) -> None:
        """Return if a new prompt may pass after a model call's error. Otherwise raise.

        `ModelError` is raised in place of an SDK's error, whose text may quote the chat or the key.
        """
        failure = await self.explain(error)
        if not may_retry:
            await self.learn_from(error)
        elif await self._correct(error) or (
            isinstance(failure, PromptRejected) and await self._retry(failure)
        ):
            return
        raise failure if rejection_in(error) else error from None

    async def learn_from(self, error: BaseException) -> None:
        """Have the next turn try another prompt, after an error that ends this one."""
        await self._correct(error)
        failure = await self.explain(error)
        names_cause = isinstance(failure, PromptTooLong | RequestTooLarge | FileRejected)
        if names_cause and await self._retry(failure):
            self._builder.keep_guess(self.overhead)

    async def explain(self, error: BaseException) -> ModelError:
        """Return an error for the log that says what `error` does, without the chat's words."""
        return await self._as_rejection(error).explain(
            [*self._sent, *as_prompt([self._ctx.message])],
            server="The model's provider",
            model=getattr(error, "model_name", None),
            key_advice="Check the API key.",
            secrets="",
        )

    def _as_rejection(self, error: BaseException) -> Rejection:
        if rejection := rejection_in(error):
            return rejection
        status = 400 if isinstance(error, self._unwritable) else 200
        return Rejection(status, [type(error).__name__, str(error)])

    async def _correct(self, error: BaseException) -> bool:
        """Take up the rules that an error names, and return whether a new prompt would differ."""
        rejection, before = self._as_rejection(error), self.rules
        if not rejection.blames_request:
            return False
        self.rules = before.corrected(rejection.complaint)
        if self.rules != before:
            # Another agent or front end on this model may have other tools.
            shared = attrs.evolve(self.rules.for_all_chats(), calls=True, narrow_schemas=False)
            (await self._learned()).rules = shared
            return True
        # The framework sends its own steps as the model wrote them, with any invented name.
        added = self._added()
        return bool(added) and PortablePrompt().convert(added) != added

    async def _learned(self) -> _Learned:
        key = __name__, self._model
        return await self._ctx.resources.get(key, lambda: nullcontext(_Learned()))

    async def _retry(self, failure: PromptRejected) -> bool:
        return await self._builder.retry(failure, self._added())

    def _added(self) -> list[Message]:
        return self._ctx.own_steps()[self._steps_given :]
