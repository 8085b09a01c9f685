"""Matches a path after a dialect's prefix, where an id may hold a percent-encoded slash."""

import re
from urllib.parse import quote, unquote

_SLASH = re.compile(r"(/|%2[fF])")


def escaped_tail(tail: str, raw_path: bytes | None) -> str:
    """Return the end of a decoded path as the client wrote it.

    ASGI routers match the decoded path, in which the chat `a/messages` looks like the messages of
    the chat `a`. If a middleware has rewritten the path, the decoded one is all there is.
    """
    pieces = _SLASH.split((raw_path or b"").decode("latin-1"))
    written = "".join(pieces[len(pieces) - 2 * tail.count("/") :])
    return written if unquote(written) == tail else quote(tail, errors="replace")


class PathPattern:
    """A path with parameters in braces, such as `/{id}/messages`.

    A chat's id may span segments, because some proxies decode the slashes in it.
    """

    def __init__(self, template: str) -> None:
        spanning = template.replace("{id}", "(?P<id>.*)")
        self._regex = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", spanning))

    def match(self, escaped: str) -> dict[str, str] | None:
        """Return the decoded parameters, or `None` if the path is another."""
        found = self._regex.fullmatch(escaped)
        return found and {name: unquote(value) for name, value in found.groupdict().items()}
