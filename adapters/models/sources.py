"""Reads the sources of an answer, in the shapes that servers of both OpenAI APIs give them."""

from ...core.agents.model import ModelOutput
from ...core.protocol.codec import Json
from ...core.protocol.content import UNKNOWN_TYPE, SourceDocument, SourceUrl
from ...core.protocol.messages import new_id
from .held_bytes import HeldBytes

_NESTING_FIELDS = (
    *("url_citation", "file_citation", "search_results", "results", "web_search"),
    *("citations", "citation", "sources", "groundingChunks", "web"),
)
"""The fields in which servers nest sources. Those with titles come before those without."""


class SourceWriter:
    """Writes each source of one step to `output` once."""

    def __init__(self, output: ModelOutput, held: HeldBytes) -> None:
        self._output = output
        self._held = held
        self._seen: set[str] = set()
        self._last: Json = None

    def differs(self, cited: Json) -> bool:
        """Return whether this is not what `add` took last. Perplexity repeats it for each token."""
        return cited != self._last

    def add(self, cited: Json) -> bool:
        """Take a source or a list of them, and return whether any was new.

        What is not a source is passed over, so that it cannot fail the call.
        """
        self._last, count = cited, len(self._seen)
        pending = [cited]
        while pending:
            pending += reversed(self._read(pending.pop()))
        return len(self._seen) > count

    def _read(self, cited: Json) -> list[Json]:
        """Write a source, or return the values that may hold some."""
        if cited.__class__ is list:
            return cited
        if cited.__class__ is str and cited.startswith(("https://", "http://")):
            return [{"url": cited}]
        if cited.__class__ is not dict:
            return []
        url, title = cited.get("url") or cited.get("link") or cited.get("uri"), cited.get("title")
        if url and isinstance(url, str):
            if self._is_new(url):
                title = title if isinstance(title, str) else None
                self._output.content(SourceUrl(new_id(), url, title or None))
        elif isinstance(name := cited.get("filename"), str) and name:
            if self._is_new(name):
                self._output.content(SourceDocument(new_id(), UNKNOWN_TYPE, name, name))
        else:
            return [cited.get(key) for key in _NESTING_FIELDS]
        return []

    def _is_new(self, key: str) -> bool:
        if key in self._seen:
            return False
        self._held.add(key)
        self._seen.add(key)
        return True
