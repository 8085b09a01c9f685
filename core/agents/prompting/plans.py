"""Decides what goes into one prompt. Of the files, only text files are read for that."""

from collections.abc import Mapping, Sequence

import attrs

from ...protocol.messages import Message
from ..stage_context import StageContext
from .cuts import NO_CUT, Cut, Entry, Keys, cut_to_fit, shed_files
from .files import Attachment, TakesFile
from .memory import Fit
from .rendering import files_in, measure
from .speakers import Speakers
from .summaries import NO_SUMMARY, Summarizer, Summary, summary_room


@attrs.frozen
class Plan:
    """What a prompt has of `messages`. `fit` is the one to remember if it passes."""

    messages: Sequence[Message]
    fit: Fit
    cut: Cut = NO_CUT
    attachments: Mapping[str, Attachment] = attrs.field(factory=dict[str, Attachment])
    summary: Summary = NO_SUMMARY
    with_files: Sequence[int] = ()
    """The positions of the messages that have files."""
    too_long: Sequence[int] = ()
    """The positions of the messages with a text that the cut shortens."""

    def current_files(self) -> frozenset[str]:
        """Return the keys of this turn's files."""
        return frozenset(key for each in self.messages[self.cut.turn :] for key in files_in(each))

    def later_starts(self) -> list[str]:
        """Return the keys of the turns, up to this one, that follow the first turn in the plan."""
        messages, turn = self.messages, self.cut.turn
        kept = [i for i in self.cut.kept(messages) if i <= turn and messages[i].role == "user"]
        return Keys([message.id for message in messages]).at_each(kept[1:])


class Planner:
    """Plans the prompts of one model in one stage, and keeps what it has measured for the next."""

    def __init__(
        self,
        ctx: StageContext,
        speakers: Speakers,
        takes_file: TakesFile,
        summarizer: Summarizer | None,
    ) -> None:
        self._ctx = ctx
        self._speakers = speakers
        self._takes_file = takes_file
        self._summarizer = summarizer
        self._inspected: dict[tuple[str, str], Attachment] = {}
        self._chat, self._memo = ctx.history

    async def find_files(self, messages: Sequence[Message]) -> list[int]:
        """Return the positions of the messages that have files."""
        return await self._memo.convert_at(
            files_in, messages, lambda i, m: [i] if files_in(m) else ()
        )

    async def plan(
        self, messages: Sequence[Message], with_files: Sequence[int], fit: Fit, room: int | None
    ) -> Plan:
        """Return a plan whose messages take at most `room` tokens, if any cut can achieve that."""
        keys = Keys(
            self._memo.collect(Keys, messages, lambda m: [m.id]) if room or fit.start else []
        )
        cut = Cut(self._turn_in(messages), start=keys.find(fit.start) or 0)
        if (last := keys.find(fit.trimmed_to)) is not None:
            cut = attrs.evolve(cut, trimmed=min(last + 1, len(messages) - 1))
        plan = await self._with_files(Plan(messages, fit, cut, with_files=with_files))
        if room is None:
            return plan
        entries = await self.entries(plan)
        fitted, summary = cut_to_fit(entries, cut, room), NO_SUMMARY
        if fitted.start and self._summarizer:
            fitted = cut_to_fit(entries, cut, room - summary_room(room))
            earlier = self._summarizer.recall(keys)
            summary = await self._summarizer.extend(earlier, messages, keys, fitted.start, room)
            fitted = attrs.evolve(fitted, start=max(fitted.start, summary.end))
        fit = attrs.evolve(
            plan.fit,
            start=keys.at(fitted.start) if fitted.start else None,
            trimmed_to=keys.at(fitted.trimmed - 1) if fitted.trimmed else None,
        )
        too_long = [entry.index for entry in entries if entry.longest > fitted.longest]
        return Plan(messages, fit, fitted, plan.attachments, summary, with_files, too_long)

    async def entries(self, plan: Plan) -> list[Entry]:
        """Return the tokens of each message that the plan keeps."""
        speakers = self._speakers
        entries = await self._memo.convert_at(
            (measure, speakers.key), plan.messages, lambda i, m: [measure(i, m, speakers)]
        )
        for index in plan.with_files:
            keys = files_in(plan.messages[index])
            if files := [plan.attachments[key] for key in keys if key in plan.attachments]:
                usable = [file for file in files if file.cause is None]
                documents = [file.tokens for file in usable if file.is_text]
                media = [file.tokens for file in usable if not file.is_text]
                entries[index] = attrs.evolve(entries[index], documents=documents, media=media)
        return [entries[index] for index in plan.cut.kept(plan.messages)]

    def _turn_in(self, messages: Sequence[Message]) -> int:
        """Return the position of the message that is being answered."""
        newest = self._chat[-1].id if self._chat else None
        last = None
        for index in reversed(range(len(messages))):
            if messages[index].role == "user":
                if messages[index].id == newest:
                    return index
                last = index if last is None else last
        return last or 0

    async def _with_files(self, plan: Plan) -> Plan:
        """Add the files that may go in, within the limit on their bytes."""
        if not plan.with_files:
            return plan
        cut, fit, files = plan.cut, plan.fit, self._ctx.files
        found: dict[str, Attachment] = {}
        for index in sorted({*cut.kept(plan.messages)}.intersection(plan.with_files)):
            message = plan.messages[index]
            for key, file in () if cut.trims(index, message.role) else files_in(message).items():
                if key not in fit.left_out:
                    if (key, file.url) not in self._inspected:
                        attachment = await Attachment.inspect(key, file, files, self._takes_file)
                        self._inspected[key, file.url] = attachment
                    found[key] = self._inspected[key, file.url]
        limit = self._ctx.limits.prompt_files_size
        usable = [file for file in found.values() if file.cause is None]
        current = plan.current_files()
        fit = fit.without(shed_files(usable, current, min(limit, fit.file_bytes or limit)))
        found = {key: file for key, file in found.items() if key not in fit.left_out}
        for key, file in found.items():
            if file.is_text and file.text is None and file.cause is None:
                found[key] = self._inspected[key, file.file.url] = await file.with_text(files)
        return attrs.evolve(plan, fit=fit, attachments=found)
