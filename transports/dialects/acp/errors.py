"""Refusals and failed answers as JSON-RPC errors."""

from acp import RequestError

from ....core.protocol.errors import Refusal
from ...requests import RequestTooLarge

_INVALID_PARAMS = -32602
_INTERNAL = -32603
_AUTH_REQUIRED = -32000
_NOT_FOUND = -32002
_BY_STATUS = {
    400: _INVALID_PARAMS,
    401: _AUTH_REQUIRED,
    404: _NOT_FOUND,
    410: _NOT_FOUND,
    413: _INVALID_PARAMS,
}


def refused(refusal: Refusal) -> RequestError:
    """Return the error for a refusal. Its `data` has the code and status that HTTP would give."""
    text = refusal.reason if isinstance(refusal, RequestTooLarge) else str(refusal)
    facts = {"code": refusal.code, "status": refusal.status}
    return RequestError(_BY_STATUS.get(refusal.status, _INTERNAL), text, facts)


def failed(text: str, error_code: str) -> RequestError:
    """Return the error for an answer that failed.

    A provider's refusal of the API key is not `_AUTH_REQUIRED`, which would start a login.
    """
    return RequestError(_INTERNAL, text, {"errorCode": error_code})
