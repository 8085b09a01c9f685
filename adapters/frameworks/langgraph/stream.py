"""Writes what a graph streams as chunks."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage

from ....core.agents.output import StepWriter
from ....core.agents.stage_context import StageContext
from ....core.protocol import codec
from ....core.protocol.chunks import Chunk, FinishStep, StartStep
from ....core.protocol.codec import Json
from ....core.protocol.content import Data
from ....core.protocol.messages import new_id
from ...models.held_bytes import HeldBytes
from ...models.sources import SourceWriter
from ...models.think_tags import ThinkTags
from ..calls import Calls
from .callbacks import RunListener
from .gate import Gate
from .interrupts import Namespace, inner_key
from .masking import ErrorMask
from .private import is_inside_tool
from .redaction import Redaction, Shown
from .results import ToolResults
from .shown import REWRITTEN, ShownMessages, digest_of


class _Step:
    """One AI message. Each has a source of its own, since parallel nodes interleave theirs."""

    def __init__(self, ctx: StageContext) -> None:
        self.ctx = ctx.branch(new_id()[:8])
        self.writer = StepWriter(self.ctx)
        self.pieces: list[str] = []
        self.tags = ThinkTags(self._write_text, self.writer.reasoning)
        self._sources = SourceWriter(self.writer, HeldBytes())
        self.ctx.write(StartStep())
        # Steering stops the run as a step begins. Its message must not count as shown.
        if ctx.stopped:
            raise asyncio.CancelledError

    def write_content(self, message: AIMessage) -> None:
        content: object = message.content
        if isinstance(content, str) and not message.additional_kwargs:
            self.tags.write(content)
            return
        for block in message.content_blocks:
            if block["type"] == "text":
                self.tags.write(block.get("text", ""))
                self._sources.add(block.get("annotations"))
            elif block["type"] == "reasoning":
                self.writer.reasoning(block.get("reasoning", ""))

    def _write_text(self, text: str) -> None:
        self.writer.text(text)
        self.pieces.append(text)


class GraphStream:
    """Takes the events of `astream`, a method for each stream mode."""

    def __init__(
        self,
        ctx: StageContext,
        listener: RunListener,
        mask: ErrorMask,
        redaction: Redaction,
        calls: Calls,
        shown: ShownMessages,
    ) -> None:
        self.calls = calls
        self.shown = shown
        self.gate = Gate(calls)
        self.results = ToolResults()
        self.from_chat: set[str] = set()
        """The digests of the messages that the graph was given, and of the results with files."""
        self.closed_early: set[str] = set()
        """The keys of calls that a stop closed. One whose tool starts after all is shown anew."""
        self.latest: Sequence[object] = ()
        """The graph's `messages`, as it last gave them."""
        self._mask = mask
        self._redaction = redaction
        self._ctx = ctx
        self._listener = listener
        self._streaming: dict[int, tuple[_Step, object]] = {}
        self._step_of_call: dict[str, _Step] = {}
        self._unanswered: dict[_Step, set[str]] = {}

    async def on_message(
        self, namespace: Namespace, message: BaseMessage, metadata: Mapping[str, Any]
    ) -> None:
        """Take a model's chunk, or a whole message from a node."""
        if isinstance(message, ToolMessage) and (
            key := self._inner_key_of(namespace, message.tool_call_id)
        ):
            await self._on_result(key, await self._as_shown(message, metadata))
        elif is_inside_tool(metadata) or self._listener.is_structured(metadata):
            # Of a tool, only the result is shown. A structured answer is for its node alone.
            return
        elif not isinstance(message, AIMessageChunk):
            await self._on_whole(await self._as_shown(message, metadata))
        elif not self._redaction.is_active:
            self._on_chunk(message, metadata)
        elif whole := self._redaction.gather(message, metadata):
            await self._on_whole(await self._as_shown(whole, metadata))

    async def on_values(self, items: Sequence[object]) -> None:
        """Take the graph's `messages`, where dicts first appear, and changes to what was shown."""
        self.latest = items
        for index, message in enumerate(messages := self.shown.read(items)):
            # The graph may keep a copy of a shown message, or add an error's text to it later.
            if self.shown.is_shown(message) or message.id not in self.shown.seen:
                messages[index] = await self._as_shown(message, {})
                await self._on_whole(messages[index])
        for text in self.shown.reconcile(messages):
            step = _Step(self._ctx)
            # Later turns get this text in the place of the message that it belongs to.
            step.ctx.annotate(REWRITTEN, "")
            step.writer.text(text)
            step.ctx.close()

    def on_tool(self, namespace: Namespace, event: Mapping[str, Any]) -> None:
        """Take a tool's start or progress. Its result comes as a message, after any middleware."""
        key = self._inner_key_of(namespace, event["tool_call_id"]) or event["tool_call_id"]
        if event["event"] == "tool-started":
            if key in self.closed_early:
                self.closed_early.remove(key)
                self.calls.add(key, event["tool_name"], event.get("input", {}))
            key = self.calls.find(key, event["tool_name"], event.get("input"))
            self.gate.announce(event["tool_call_id"], key)
        elif event["event"] == "tool-output-delta" and not self._redaction.is_active:
            self.calls.progress(key, event["delta"])

    def on_custom(self, value: Json) -> None:
        """Take what a node gave its stream writer."""
        match value:
            case Chunk():
                self._ctx.write(value)
            case {"type": str(name), "data": _} if name.startswith("data-"):
                self._ctx.write(value)
            case {"type": str(name)}:
                self._ctx.write({"type": f"data-{name.removeprefix('data-')}", "data": value})
            case _:
                self._ctx.write(Data("custom", value))

    @property
    def is_between_steps(self) -> bool:
        """Whether no message is half shown, and no call is open."""
        return not (self._streaming or self.calls.pending)

    def forget_unfinished(self) -> None:
        """Count the messages that were still streaming as not shown."""
        for step, _ in self._streaming.values():
            self.shown.forget(step.ctx.key)

    def close(self) -> None:
        """End the steps that are open, once their calls are settled or waiting."""
        for step in (*(step for step, _ in self._streaming.values()), *self._unanswered):
            step.ctx.close()

    async def _as_shown(self, message: Shown, metadata: Mapping[str, Any]) -> Shown:
        if not isinstance(message, AIMessage | ToolMessage):
            return message
        await self._mask.apply(message)
        return await self._redaction.apply(message, metadata)

    def _inner_key_of(self, namespace: Namespace, call_id: str) -> str | None:
        key = inner_key(namespace, call_id)
        return key if namespace and key in self.calls.pending else None

    def _on_chunk(self, chunk: AIMessageChunk, metadata: object) -> None:
        # The chunks of one model call share their metadata, but not always their id.
        if (found := self._streaming.get(id(metadata))) is None:
            found = self._streaming[id(metadata)] = _Step(self._ctx), metadata
        step = found[0]
        if chunk.id not in self.shown.seen:
            self.shown.name(step.ctx.key, chunk)
        step.write_content(chunk)
        for piece in chunk.tool_call_chunks:
            key = piece["id"] if piece["index"] is None else piece["index"]
            is_new = piece["id"] and self._step_of_call.get(piece["id"]) is not step
            if piece["name"] and (is_new or key not in step.writer.calls):
                self._begin_call(step, key, piece["name"], piece["id"])
            if key in step.writer.calls:
                step.writer.tool_input(key, piece["args"] or "")
        if chunk.chunk_position == "last":
            del self._streaming[id(metadata)]
            self._end(step)

    async def _on_whole(self, message: BaseMessage) -> None:
        if message.id in self.shown.seen:
            return
        if isinstance(message, ToolMessage):
            await self._on_result(message.tool_call_id, message)
        elif isinstance(message, AIMessage):
            calls = [(call, codec.dumps(call["args"]).decode()) for call in message.tool_calls]
            if not calls and self.shown.take_as_copy(message):
                return
            step = _Step(self._ctx)
            self.shown.name(step.ctx.key, message)
            step.write_content(message)
            invalid = [(call, call.get("args") or "") for call in message.invalid_tool_calls]
            for key, (call, text) in enumerate([*calls, *invalid]):
                self._begin_call(step, key, call["name"] or "unknown", call["id"])
                step.writer.tool_input(key, text)
            self._end(step)
        if message.id:
            self.shown.seen.add(message.id)

    async def _on_result(self, key: str, message: ToolMessage) -> None:
        if (text := self._listener.failure_text(message)) is not None:
            await self.calls.fail(key, text)
        else:
            await self.calls.finish(key, *self.results.read(message))
            if self.calls.has_new_files:
                self.from_chat.add(digest_of(message))
        if step := self._step_of_call.pop(key, None):
            self._unanswered[step].discard(key)
            self._finish_if_answered(step)
        self.gate.announce_result(key)

    def _begin_call(self, step: _Step, key: object, name: str, call_id: str | None) -> None:
        step.tags.end()
        step.writer.tool_call(key, name, call_id)
        call = step.writer.calls[key]
        self.calls.adopt(call_id or call.id, call, step.ctx)
        self._step_of_call[call_id or call.id] = step
        self._unanswered.setdefault(step, set()).add(call_id or call.id)

    def _end(self, step: _Step) -> None:
        step.tags.end()
        step.writer.end_part()
        self.shown.said(step.ctx.key, "".join(step.pieces))
        self._finish_if_answered(step)

    def _finish_if_answered(self, step: _Step) -> None:
        if not self._unanswered.get(step):
            self._unanswered.pop(step, None)
            step.ctx.write(FinishStep())
