"""Decides what goes into one prompt. Of the files, only text files are read for that."""

from collections.abc import Mapping, Sequence

import attrs

from ...engine.context import Context
from ...protocol.messages import Message
from .cuts import NO_CUT, Cut, Entry, cut_to_fit, keys_of, shed_files
from .files import Attachment, TakesFile
from .memory import Fit
from .rendering import files_in, give_way, measure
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

    def current_files(self) -> frozenset[str]:
        """Return the keys of this turn's files."""
        return frozenset(key for each in self.messages[self.cut.turn :] for key in files_in(each))

    def later_starts(self) -> list[str]:
        """Return the keys of the turns, up to this one, that follow the first turn in the plan."""
        keys, turn = keys_of(self.messages), self.cut.turn
        kept = self.cut.kept(self.messages)
        return [keys[i] for i in kept if i <= turn and self.messages[i].role == "user"][1:]


class Planner:
    """Plans the prompts of one model in one stage, and keeps what it has measured for the next."""

    def __init__(
        self, ctx: Context, speakers: Speakers, takes_file: TakesFile, summarizer: Summarizer | None
    ) -> None:
        self._ctx = ctx
        self._speakers = speakers
        self._takes_file = takes_file
        self._summarizer = summarizer
        self._inspected: dict[tuple[str, str], Attachment] = {}
        self._measured: dict[int, tuple[Message, Entry]] = {}

    async def plan(self, messages: Sequence[Message], fit: Fit, room: int | None) -> Plan:
        """Return a plan whose messages take at most `room` tokens, if any cut can achieve that."""
        cut = Cut(self._turn_in(messages))
        keys = keys_of(messages) if room or fit.start else []
        if fit.start in keys:
            cut = attrs.evolve(cut, start=keys.index(fit.start or ""))
        if fit.trimmed_to in keys:
            trimmed = min(keys.index(fit.trimmed_to or "") + 1, len(keys) - 1)
            cut = attrs.evolve(cut, trimmed=trimmed)
        plan = await self._with_files(Plan(messages, fit, cut))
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
            start=keys[fitted.start] if fitted.start else None,
            trimmed_to=keys[fitted.trimmed - 1] if fitted.trimmed else None,
        )
        return Plan(messages, fit, fitted, plan.attachments, summary)

    async def entries(self, plan: Plan) -> list[Entry]:
        """Return the tokens of each message that the plan keeps."""
        entries: list[Entry] = []
        for index in plan.cut.kept(plan.messages):
            message = plan.messages[index]
            measured, entry = self._measured.get(index, (None, None))
            if entry is None or measured is not message:
                entry = measure(index, message, self._speakers)
                self._measured[index] = message, entry
                await give_way(index)
            keys = files_in(message) if plan.attachments else ()
            if files := [plan.attachments[key] for key in keys if key in plan.attachments]:
                usable = [file for file in files if file.cause is None]
                documents = [file.tokens for file in usable if file.is_text]
                media = [file.tokens for file in usable if not file.is_text]
                entry = attrs.evolve(entry, documents=documents, media=media)
            entries.append(entry)
        return entries

    def _turn_in(self, messages: Sequence[Message]) -> int:
        """Return the position of the message that is being answered."""
        newest = self._ctx.messages[-1].id if self._ctx.messages else None
        last = None
        for index in reversed(range(len(messages))):
            if messages[index].role == "user":
                if messages[index].id == newest:
                    return index
                last = index if last is None else last
        return last or 0

    async def _with_files(self, plan: Plan) -> Plan:
        """Add the files that may go in, within the limit on their bytes."""
        cut, fit, files = plan.cut, plan.fit, self._ctx.files
        found: dict[str, Attachment] = {}
        for index in cut.kept(plan.messages):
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
