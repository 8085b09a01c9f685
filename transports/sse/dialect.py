"""What a dialect brings to the HTTP server: its routes, and the shape of its refusals."""

from collections.abc import Awaitable, Callable, Sequence

import attrs
from starlette.responses import Response

from ...core.protocol.errors import Refusal
from ..operations import Method
from .exchange import Exchange
from .response import refusal_response


@attrs.frozen
class DialectRoute:
    """A route, which is called only for a known user who is within the limits on requests.

    `path` follows the dialect's prefix, and has parameters in braces. `{id}` may span segments.
    `act` returns a short response, or sends a long one with `exchange.out.send()`. A `Refusal`
    that it raises before then becomes the response. Set `has_body` if it reads a body.
    """

    method: Method
    path: str
    act: Callable[[Exchange], Awaitable[Response | None]]
    has_body: bool = False


@attrs.frozen
class HTTPDialect:
    """The routes under one prefix, such as `/api/chat`. `refuse` words each of their refusals."""

    prefix: str
    routes: Sequence[DialectRoute]
    refuse: Callable[[Refusal], Response] = refusal_response
