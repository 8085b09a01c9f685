"""Applies stop sequences to a model's output, for a server that does not."""

import re
from collections.abc import Awaitable, Callable, Hashable, Sequence

import attrs

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol.content import Content
from ...core.protocol.errors import ModelError
from ...core.protocol.records import ProviderMetadata


async def stopping_at(
    sequences: Sequence[str] | None,
    generate: Callable[[ModelOutput], Awaitable[ModelResponse]],
    output: ModelOutput,
) -> ModelResponse:
    """Make a call whose output ends before the first of `sequences`.

    The rest of the answer is still read, since the usage comes at its end.
    """
    if not (sequences := [sequence for sequence in sequences or () if sequence]):
        return await generate(output)
    filtered = _StopFilter(output, sequences)
    try:
        response = await generate(filtered)
    except ModelError:
        filtered.flush()
        raise
    filtered.flush()
    return attrs.evolve(response, finish_reason="stop") if filtered.has_stopped else response


class _StopFilter:
    """A `ModelOutput` that passes everything on until the text has one of `sequences`.

    Text that may be the start of a sequence is held back, so call `flush` at the end.
    """

    def __init__(self, output: ModelOutput, sequences: Sequence[str]) -> None:
        self.has_stopped = False
        self._output = output
        self._pattern = re.compile("|".join(map(re.escape, sequences)))
        self._most_held = max(map(len, sequences)) - 1
        self._held = ""
        self._calls: set[Hashable] = set()

    def flush(self) -> None:
        """Write the text that was held back."""
        if self._held:
            held, self._held = self._held, ""
            self._output.text(held)

    def text(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        if self.has_stopped:
            return
        text = self._held + delta
        if found := self._pattern.search(text):
            self.has_stopped, self._held = True, ""
            self._output.text(text[: found.start()])
        else:
            cut = max(len(text) - self._most_held, 0)
            self._held = text[cut:]
            self._output.text(text[:cut], metadata)

    def reasoning(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        if self._goes_on():
            self._output.reasoning(delta, metadata)

    def end_part(self) -> None:
        if self._goes_on():
            self._output.end_part()

    def tool_call(self, key: Hashable, name: str, call_id: str | None = None) -> None:
        if self._goes_on():
            self._calls.add(key)
            self._output.tool_call(key, name, call_id)

    def tool_input(
        self, key: Hashable, delta: str, metadata: ProviderMetadata | None = None
    ) -> None:
        if key in self._calls:
            self._output.tool_input(key, delta, metadata)

    def content(self, part: Content) -> None:
        if not self.has_stopped:
            self._output.content(part)

    def _goes_on(self) -> bool:
        self.flush()
        return not self.has_stopped
