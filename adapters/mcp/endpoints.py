"""Where a server is. The fields that may hold a key stay out of `repr`."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

import attrs

from ...core.protocol.errors import UsageError


@attrs.frozen
class Child:
    """A program that speaks MCP on its standard input and output."""

    command: str
    args: Sequence[str] = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: str | None

    def __attrs_post_init__(self) -> None:
        if isinstance(self.args, str):
            raise UsageError("args is a list, with one item for each argument.")


@attrs.frozen
class Remote:
    """A server at a URL. `sse` picks the HTTP transport that came before streamable HTTP."""

    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(repr=False)
    sse: bool

    def __attrs_post_init__(self) -> None:
        if not re.match(r"https?://[^/\s]", self.url, re.IGNORECASE):
            raise UsageError("url must start with http:// or https:// and a host.")
        for name, value in self.headers.items():
            # The HTTP client would refuse it too, but in words that quote the value.
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"the header {name!r} may hold only printable ASCII.")


Endpoint = Child | Remote


def looks_like_sse(url: str) -> bool:
    """Whether the URL has the path that servers of the older transport use by convention."""
    return urlsplit(url).path.rstrip("/").endswith("/sse")
