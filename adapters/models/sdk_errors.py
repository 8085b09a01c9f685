"""Reads the errors of providers' SDKs, pydantic-ai and LangChain, without importing any of them."""

from typing import Any

from .failure_kinds import NO_KEY
from .failures import Rejection

_STATUS_OF_CLASS = {
    # pydantic-ai and LangChain
    "ModelAuthenticationError": 401,
    "ModelPermissionDeniedError": 403,
    "ModelNotFoundError": 404,
    "ModelRateLimitError": 429,
    "ModelServerError": 500,
    "ModelUnavailableError": 503,
}
_WORDS_OF_CLASS = {
    "ModelQuotaExceededError": "insufficient quota",
    "ModelContextWindowExceededError": "context window",
    "ContextOverflowError": "context window",
    "ContentFilterError": "content filter",
    "ContentFilterFinishReasonError": "content filter",
    "ModelRefusalError": "content filter",
}
_CONNECTION_ERRORS = frozenset(
    {
        *("ModelConnectionError", "ModelTimeoutError", "ModelRequestTimeout"),
        *("IncompleteStreamError", "APIConnectionError", "TransportError"),
        *("ConnectionError", "TimeoutError"),
    }
)
"""The errors of a call whose server could not be reached, or broke off."""
_LIBRARIES = ("openai", "anthropic", "groq", "pydantic_ai", "langchain_core")
_PROVIDER_ERRORS = ("ModelError", "ModelAPIError", "APIError", "OpenAIError", *_WORDS_OF_CLASS)
_SET_UP_ERRORS = ("UserError", "TypeError")
"""What pydantic-ai and Anthropic's SDK raise for a missing key, among other mistakes."""


def is_from_sdk(error: BaseException) -> bool:
    """Return whether an error is plainly a provider's, wherever in a program it was raised."""
    if isinstance(getattr(error, "status_code", None), int) and hasattr(error, "body"):
        return True
    if type(error).__name__ in _SET_UP_ERRORS and NO_KEY.search(str(error)):
        return True
    return any(
        kind.__name__ in _PROVIDER_ERRORS and kind.__module__.partition(".")[0] in _LIBRARIES
        for kind in type(error).__mro__
    )


def rejection_in(error: BaseException) -> Rejection | None:
    """Return what the provider said, given the error of a model call. Any other has `None`."""
    while isinstance(error, BaseExceptionGroup):
        # A chain of fallback models has failed. The last one's error is reported.
        error = _last_in(error)
    names = [kind.__name__ for kind in type(error).__mro__]
    words = [_WORDS_OF_CLASS[name] for name in names if name in _WORDS_OF_CLASS]
    for each in filter(None, (error, error.__cause__)):
        if answer := _answer_in(each):
            status, body, headers = answer
            return Rejection(status, [*words, body], headers)
    if not _CONNECTION_ERRORS.isdisjoint(names):
        return Rejection.unreachable(names[0])
    if not is_from_sdk(error):
        return None
    status = next(filter(None, map(_STATUS_OF_CLASS.get, names)), 200)
    # An error within a stream may have no body, and then only its text has the window's size.
    body = getattr(error, "body", None) or str(error)
    return Rejection(status, [names[0], *words, body])


def _last_in(group: Any) -> BaseException:
    return group.exceptions[-1]


def _answer_in(error: Any) -> tuple[int, Any, Any] | None:
    """Return the status, body and headers of an HTTP error, from where its SDK keeps them."""
    response: Any = getattr(error, "response", None)
    match response:
        case {"ResponseMetadata": {"HTTPStatusCode": int(status)}, "Error": {"Code": str(code)}}:
            return status, [code, str(error)], None  # Bedrock
        case _:
            pass
    # Google's errors have `code`, and those of httpx only a response.
    statuses = (getattr(error, "status_code", None), getattr(error, "code", None))
    for status in (*statuses, getattr(response, "status_code", None)):
        if isinstance(status, int) and 200 <= status < 600:
            bodies = (getattr(error, name, None) for name in ("body", "details", "error"))
            body = next((b for b in bodies if b and type(b) in (str, dict, list)), str(error))
            headers = getattr(error, "headers", None) or getattr(response, "headers", None)
            return status, body, headers
    return None
