"""Refusals and failures in OpenAI's shape."""

import re
from collections.abc import Iterable
from typing import Self

from starlette.responses import Response

from ....core.engine.hooks import RunResult
from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import ErrorKind, NotFound, Refusal, kind_of
from ...sse.response import refusal_headers

_BY_KIND: dict[ErrorKind, tuple[int, str]] = {
    # The server's own key or model is at fault, so a 401 or a 404 would mislead the caller.
    "auth": (502, "upstream_auth"),
    "not-found": (502, "upstream_not_found"),
    "rate-limit": (429, "rate_limit_exceeded"),
    "quota": (429, "insufficient_quota"),
    "too-long": (400, "context_length_exceeded"),
    "refused": (400, "content_filter"),
    "unavailable": (503, "unavailable"),
    "other": (500, "internal"),
}
_CODES = {"unauthenticated": "invalid_api_key", "too-many": "rate_limit_exceeded"}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_FIELD = re.compile(r"[a-z_][\w.\[\]]*(?=: )")


class UnknownModel(NotFound):
    """The request names no agent of this runtime."""

    code = "model-not-found"

    def __init__(self, agents: Iterable[str]) -> None:
        super().__init__(f"model: there is no such agent. The agents are: {', '.join(agents)}.")


class RunFailed(Refusal):
    """A run began and gave no usable answer. Asking again might repeat its tools."""

    def __init__(self, text: str, status: int = 502, code: str = "invalid_answer") -> None:
        super().__init__(text)
        self.status_and_code = status, code

    @classmethod
    def of(cls, result: RunResult) -> Self:
        """Return the failure of a run that has failed, or was stopped or interrupted."""
        text = result.message.metadata.get("errorText") or "The answer was stopped."
        if result.outcome == "interrupted":
            return cls(text, 503, "interrupted")
        if isinstance(result.error, Refusal):
            return cls(text, *_status_and_code(result.error))
        return cls(text, *_BY_KIND[kind_of(result.error)])


def describe(refusal: Refusal) -> JsonObject:
    """Return the JSON of a refusal, for a response or for an event."""
    status, code = _status_and_code(refusal)
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    text = str(refusal)
    field = _FIELD.match(text) if status in (400, 404, 413) else None
    return {"error": {"message": text, "type": kind, "param": field and field[0], "code": code}}


def error_response(refusal: Refusal) -> Response:
    """Return a refusal as a response."""
    headers = refusal_headers(refusal)
    if isinstance(refusal, RunFailed):
        # By themselves OpenAI's SDKs would send the request again after a 409, a 429 or a 5xx.
        headers["x-should-retry"] = "false"
    body, (status, _) = codec.dumps(describe(refusal)), _status_and_code(refusal)
    return Response(body, status, headers, "application/json")


def _status_and_code(refusal: Refusal) -> tuple[int, str]:
    if isinstance(refusal, RunFailed):
        return refusal.status_and_code
    return refusal.status, _CODES.get(refusal.code, refusal.code.replace("-", "_"))
