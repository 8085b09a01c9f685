"""The one place that builds a prompt, for agents and for other frameworks."""

import bisect
import operator
from collections.abc import Awaitable, Callable, Sequence

import attrs

from ...engine.log import logger
from ...engine.pacing import in_turns
from ...engine.shared import SharedMessages
from ...protocol.messages import Message, TextPart
from ..stage_context import StageContext
from .cuts import NO_CUT
from .files import Attachment, TakesFile
from .memory import Fit, nothing_learned, room_in
from .plans import Plan, Planner
from .portable import portable_prompt
from .rejections import PromptRejected, PromptTooLong, RequestTooLarge, WindowTooSmall
from .rendering import Renderer, measure, without_large_results
from .retries import Probes, Retries
from .sent import Sent
from .speakers import Speakers
from .summaries import Summarizer
from .tokens import count_tokens

Probe = Callable[[Sequence[Message]], Awaitable[bool]]
"""Returns whether the model takes the rejected request with these messages in its place."""

_SUMMARY = "[A summary of the earlier conversation, which is left out:]\n{}"
_NO_STEPS = "[Your first steps on this request were left out to fit the context window.]"

_TRIMMED = "results-left-out", "Earlier tool results were left out to fit the context window."
_DROPPED = "context-trimmed", "Earlier messages were left out to fit the model's context window."
_SUMMARIZED = "context-summarized", "The model was given a summary in place of earlier messages."
_NOT_SUMMARIZED = "summary-failed", "Earlier messages could not be summarized."


@attrs.define
class _Built:
    """The latest prompt, without its files' bytes."""

    plan: Plan
    overhead: Callable[[], int]
    max_output_tokens: int | None
    files: Sequence[Attachment] = ()
    notices: Sequence[tuple[str, str]] = ()


class PromptBuilder:
    """Builds the prompts of one model in one stage, and learns from the server's answers.

    Call `build` for each request. If the server rejects it, call `retry` and, if that agrees,
    `build` again. Once a request has passed, call `confirm`. `model` names the model in notes.
    """

    def __init__(
        self,
        ctx: StageContext,
        model: str,
        *,
        context_window: int | None,
        takes_file: TakesFile,
        summarizer: Summarizer | None = None,
    ) -> None:
        self.known = Fit.recall(ctx, model, context_window)
        self._ctx = ctx
        self._model = model
        self._speakers = Speakers(*ctx.history)
        _, self._memo = ctx.history
        self._planner = Planner(ctx, self._speakers, takes_file, summarizer)
        self._has_summarizer = summarizer is not None
        self._retries: Retries | None = None
        self._too_long: tuple[PromptRejected, Sent] | None = None

    async def build(
        self,
        messages: Sequence[Message],
        overhead: Callable[[], int],
        max_output_tokens: int | None = None,
    ) -> Sequence[Message]:
        """Return what to send of a conversation that `as_prompt` gave.

        `overhead` returns the tokens of the instructions and tools. Raises `PromptTooLong` if the
        prompt cannot be made to fit.
        """
        fit = self._retries.fit if self._retries else self.known
        if fit.is_in_doubt:
            fit = attrs.evolve(fit, is_in_doubt=False)
        with_files = await self._planner.find_files(messages)
        if not (fit.estimated_window or fit.start or self._speakers.are_several or with_files):
            self._built = _Built(Plan(messages, fit), overhead, max_output_tokens)
            return await self._portable(messages)
        room = None
        if fit.estimated_window and (tokens := overhead()) >= fit.estimated_window:
            if fit.configured_window and tokens >= fit.configured_window:
                raise WindowTooSmall(tokens, fit.configured_window)
            if not self._retries:
                # The learned window may be out of date, so drop it and let the server decide.
                fit = self.known = attrs.evolve(fit, estimated_window=fit.configured_window)
        if fit.estimated_window:
            room = room_in(fit.estimated_window, overhead(), max_output_tokens)
        plan = await self._planner.plan(messages, with_files, fit, room)
        prompt, files, notices = await self._render(plan)
        self._built = _Built(plan, overhead, max_output_tokens, files, notices)
        if self._too_long:
            await self._check_shorter(*self._too_long)
        elif not self._retries:
            # A retry may prove needless, so its notices wait until it has passed.
            self._add_notices()
        return prompt

    async def retry(
        self, error: PromptRejected, added: Sequence[Message] = (), probe: Probe | None = None
    ) -> bool:
        """Return whether another prompt may pass. `added` is what a framework sent after ours."""
        sent = await self._measure(added)
        self._retries = self._retries or Retries(self.known)
        is_too_long = isinstance(error, PromptTooLong | RequestTooLarge)
        self._too_long = (error, sent) if is_too_long else None
        if has_more := await self._retries.advance(error, sent, probe and self._probes(probe)):
            logger().warning("the prompt will be changed and sent again", error=str(error))
        return has_more

    async def confirm(self, overhead: int = 0, served_by: Sequence[str] = ()) -> None:
        """Remember what made the latest prompt pass. The arguments are as in `Fit`."""
        fit = self._built.plan.fit
        if self._retries:
            fit = self._retries.confirmed(fit, await self._measure())
            self._built.plan = attrs.evolve(self._built.plan, fit=fit)
            self._add_notices()
        self._retries = self._too_long = None
        if fit.estimated_window or fit.left_out:
            fit = attrs.evolve(fit, overhead=overhead, served_by=served_by)
        self._store(fit)

    def keep_guess(self, overhead: int) -> None:
        """Remember what `retry` has chosen, for a framework that cannot try it in this turn."""
        error, sent = self._too_long or (None, None)
        if isinstance(error, PromptTooLong) and sent and (error.tokens or 0) > 2 * sent.tokens:
            return  # Most of that prompt was the framework's own, so the chat is not the cause.
        if self._retries:
            self._store(attrs.evolve(self._retries.fit, overhead=overhead))

    def forget(self) -> None:
        """Have later prompts use nothing that was learned."""
        self._store(nothing_learned(self.known.configured_window))

    @property
    def has_window(self) -> bool:
        """Whether the latest prompt was built for a window."""
        return self._built.plan.fit.estimated_window is not None

    async def is_outgrown(self, added: Sequence[Message]) -> bool:
        """Return whether the latest prompt, with these messages after it, exceeds the window."""
        if (window := self._built.plan.fit.estimated_window) is None:
            return False
        sent = await self._measure(added)
        room = room_in(window, sent.overhead, sent.max_output_tokens)
        return sent.tokens > min(sent.overhead + room, window)

    def _probes(self, probe: Probe) -> Probes:
        built = self._built

        async def passes_with(files: Sequence[Attachment]) -> bool:
            others = (file.key for file in built.files if file not in files)
            fit = built.plan.fit.without(dict.fromkeys(others, "refused"))
            prompt, _, _ = await self._render(attrs.evolve(built.plan, fit=fit))
            return await probe(prompt)

        return Probes(lambda: probe([Message.user("Hello")]), passes_with)

    def _store(self, fit: Fit) -> None:
        if fit is not self.known and fit != self.known:
            self.known = fit
            fit.store(self._ctx, self._model)

    async def _render(
        self, plan: Plan
    ) -> tuple[Sequence[Message], list[Attachment], list[tuple[str, str]]]:
        """Return the prompt, the files that went in, and the notices of what did not."""
        cut, speakers, memo = plan.cut, self._speakers, self._memo
        kept, notices = cut.kept(plan.messages), self._notices_of_dropping(plan)
        messages = list(plan.messages)
        if cut.trimmed > cut.start:
            older = messages[cut.start : cut.trimmed]
            trim = without_large_results
            trimmed = await memo.convert(trim, older, lambda message: [trim(message)])
            messages[cut.start : cut.trimmed] = trimmed
            notices += [_TRIMMED] if any(map(operator.is_not, older, trimmed)) else []
        labelled = messages
        if speakers.are_several:
            key = Speakers, speakers.key
            labelled = await memo.convert(key, messages, lambda m: [speakers.introduce(m)])
        prompt = [labelled[index] for index in kept]
        renderer = Renderer(self._ctx, speakers, cut, plan.attachments, plan.fit.left_out)
        changed = sorted({*plan.with_files, *plan.too_long}.intersection(kept))
        rendered = {i: await renderer.render(i, messages[i]) async for i in in_turns(changed)}
        if cut.start > cut.turn:
            first = rendered.get(cut.start, [labelled[cut.start]])
            rendered[cut.start] = [_user_message("no-steps", _NO_STEPS), *first]
        said = (index for index in kept if messages[index].role != "system")
        if plan.summary.text and (index := next(said, None)) is not None:
            summary = _user_message("summary", _SUMMARY.format(plan.summary.text))
            rendered[index] = [summary, *rendered.get(index, [labelled[index]])]
        for index in sorted(rendered, reverse=True):
            at = bisect.bisect_left(kept, index)
            prompt[at : at + 1] = rendered[index]
        return await self._portable(prompt), renderer.files, notices + renderer.notices()

    async def _portable(self, messages: Sequence[Message]) -> Sequence[Message]:
        return SharedMessages(await portable_prompt(messages, self._memo), self._memo)

    def _notices_of_dropping(self, plan: Plan) -> list[tuple[str, str]]:
        notices: list[tuple[str, str]] = [_SUMMARIZED] if plan.summary.text else []
        if plan.cut.start > plan.summary.end:
            notices += [_DROPPED, _NOT_SUMMARIZED] if self._has_summarizer else [_DROPPED]
        return notices

    def _add_notices(self) -> None:
        for code, text in self._built.notices:
            self._ctx.add_notice(code, text)

    async def _measure(self, added: Sequence[Message] = ()) -> Sent:
        built = self._built
        plan, overhead = built.plan, built.overhead()
        tokens = sum(map(plan.cut.cost, await self._planner.entries(plan)))
        tokens += sum(NO_CUT.cost(measure(0, message, self._speakers)) for message in added)
        tokens += overhead + count_tokens(plan.summary.text)
        return Sent(
            tokens=tokens,
            overhead=overhead,
            max_output_tokens=built.max_output_tokens,
            files=built.files,
            current=plan.current_files(),
            later_starts=plan.later_starts(),
        )

    async def _check_shorter(self, error: PromptRejected, rejected: Sent) -> None:
        """Raise the error that ends the tries, if the new prompt is no shorter than the last."""
        new = await self._measure()
        has_other_parts = (new.media, new.later_starts) != (rejected.media, rejected.later_starts)
        if new.tokens < rejected.tokens or has_other_parts:
            return
        if isinstance(error, PromptTooLong) and new.overhead * 2 > new.tokens:
            raise WindowTooSmall(new.overhead, error.window)
        raise error


def _user_message(name: str, text: str) -> Message:
    """Return a user's message that is equal in each prompt, unlike one with a new id."""
    return Message(name, "user", [TextPart(text)])
