"""Chooses the files to leave out of a request that a server has refused."""

from collections.abc import Iterable, Iterator

from ...core.engine.log import logger
from ...core.protocol.content import File
from ...core.protocol.errors import ModelError
from ...core.protocol.messages import Message
from .attachments import Attachments, Media, TextFile

_Urls = frozenset[str]


class Fallbacks:
    """A few further tries, each with other files left out. The last has no files.

    Servers do not say which file they refuse, and a file stays in the history, so without this one
    bad upload would fail every later turn. `files` is what the next try should send.
    """

    def __init__(self, messages: Iterable[Message], files: Attachments) -> None:
        self.files = self._all = files
        self._messages = messages
        self._choices: Iterator[_Urls] | None = None

    def advance(self, error: ModelError, *, too_long: bool = False) -> bool:
        """Change `files` for another try after this error. Return whether there is one left.

        `too_long` is whether the server refused the length, in which case text is left out first.
        """
        self._choices = self._choices or _choices(self._messages, self._all, too_long)
        if urls := next(self._choices, None):
            self.files = self._all.without(urls)
            logger().warning("attachments left out", count=len(urls), error=str(error))
        return bool(urls)


def _choices(messages: Iterable[Message], files: Attachments, too_long: bool) -> Iterator[_Urls]:
    media: list[list[Media]] = []
    lengths: dict[str, int] = {}
    newest = _Urls()
    for message in messages:
        content = files.content(message)
        if found := [item for item in content if isinstance(item, Media)]:
            media.append(found)
        lengths |= {item.url: len(item.data) for item in content if isinstance(item, TextFile)}
        newest = _Urls(part.url for part in message.parts if isinstance(part, File)) or newest
    every = _Urls(file.url for turn in media for file in turn).union(lengths)
    by_kind, by_length = _by_kind(media), _by_length(lengths)
    first = by_length + by_kind if too_long else by_kind + by_length
    choices = [*(c for c in (*first, every - newest) if c and c != every), every]
    return iter(dict.fromkeys(choices))


def _by_kind(turns: list[list[Media]]) -> list[_Urls]:
    """Return all but the images, all but the newest upload, the newest upload, and all."""
    every = _Urls(file.url for files in turns for file in files)
    images = _Urls(file.url for files in turns for file in files if file.is_image)
    newest = _Urls(file.url for files in turns[-1:] for file in files)
    return [*(c for c in (every - images, every - newest, newest) if c != every), every]


def _by_length(lengths: dict[str, int]) -> list[_Urls]:
    """Return the longest text, then the longest two, four and so on up to all."""
    urls = sorted(lengths, key=lengths.__getitem__, reverse=True)
    return [_Urls(urls[: 1 << power]) for power in range(len(urls).bit_length() + 1)]
