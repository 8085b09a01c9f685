"""Every exception that manywire raises.

ManywireError
├── UsageError       the program misuses the library, or its set-up cannot work
│   └── ChunkError   a chunk would break the client
├── JSONError        a value cannot be written as JSON, or bytes cannot be read as it
├── ModelError       a model call failed
└── PublicError      its text is meant for clients
    ├── ToolError    a tool failed, and the model may know why
    │   ├── UnreadableFile   a file is not the chat's, is gone or is damaged
    │   └── Interrupted   a `once` function was cut off, and may have taken effect
    └── Refusal      a request is turned down, with a status and a code
"""

from typing import TYPE_CHECKING, ClassVar, Literal

from .usage import Usage

if TYPE_CHECKING:
    from pydantic import ValidationError

ErrorKind = Literal[
    "auth", "not-found", "rate-limit", "quota", "too-long", "refused", "unavailable", "other"
]

_SENTENCES: dict[ErrorKind, str] = {
    "auth": "The API key was refused, or is missing",
    "not-found": "The model was not found",
    "rate-limit": "The model's rate limit was reached. Try again in a moment",
    "quota": "The account at the model's provider is out of credit or quota",
    "too-long": "The request is too long for the model",
    "refused": "The model's provider refused the request because of its content",
    "unavailable": "The model is not available. Try again in a moment",
    "other": "An error occurred",
}


class ManywireError(Exception):
    """The root of manywire's exceptions."""


class UsageError(ManywireError):
    """The program misuses the library, or its set-up cannot work. The text says what to change."""


class ChunkError(UsageError, ValueError):
    """A chunk or part is malformed or out of order. Nothing of it was written."""


class JSONError(ManywireError, ValueError):
    """A value cannot be written as JSON, or bytes cannot be read as it."""


class ModelError(ManywireError):
    """A model call failed. The text is for the operator's log and never reaches a client.

    Clients get `kind` as `errorCode`, and a fixed sentence for it. A `retryable` failure is tried
    again if the step has shown nothing yet, after `retry_after` seconds where the server asked for
    that. `usage` is what the provider billed for the call, if it said.
    """

    kind: ErrorKind = "other"
    usage: Usage | None = None

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        if kind is not None and kind not in _SENTENCES:
            raise UsageError(f"A ModelError's kind is one of {', '.join(_SENTENCES)}: {kind!r}.")
        super().__init__(message)
        self.kind = kind or self.kind
        self.usage = usage
        self.retryable = retryable
        self.retry_after = retry_after


class PublicError(ManywireError):
    """A failure whose text clients may see. Any other shows as a reference to the log."""


class ToolError(PublicError):
    """Raise it in a tool to tell the model and the client why the call failed."""


class UnreadableFile(ToolError):
    """A file is not one of this chat's, is gone, or cannot be decoded."""


class Interrupted(ToolError):
    """A `ctx.once` function was cut off and may have taken effect, so it is not run again."""


class Refusal(PublicError):
    """A request is turned down. Transports send `status`, `code` and the text.

    Raise a subclass in a hook such as `before_send` to give the client that status and sentence.
    """

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal"
    retry_after: int = 1
    """The seconds in the `Retry-After` header of a 429 or a 503."""


class BadRequest(Refusal):
    """The request is malformed. The text names the field."""

    status, code = 400, "bad-request"


class Unauthenticated(Refusal):
    """The credentials are missing or wrong."""

    status, code = 401, "unauthenticated"


class Forbidden(Refusal):
    """The user or the page may not do this."""

    status, code = 403, "forbidden"


class NotFound(Refusal):
    """The request names something that does not exist."""

    status, code = 404, "not-found"


class Conflict(Refusal):
    """The request does not fit the chat as it now stands."""

    status, code = 409, "conflict"


class Deleted(Refusal):
    """The chat was deleted."""

    status, code = 410, "deleted"

    def __init__(self, message: str = "This chat was deleted. Start one with a new id.") -> None:
        super().__init__(message)


class TooLarge(Refusal):
    """A size limit is passed. The text names it."""

    status, code = 413, "too-large"


class TooMany(Refusal):
    """A limit on waiting or open requests is passed. The text names it."""

    status, code = 429, "too-many"


class Unavailable(Refusal):
    """The server cannot do this now. The same request may work later."""

    status, code = 503, "unavailable"


class TooSlow(Unavailable):
    """A viewer fell too far behind. It can resume."""

    code = "too-slow"


class Restarted(Unavailable):
    """The run goes on elsewhere, or from an earlier point than this viewer has. It can resume."""

    code = "restarted"

    def __init__(self, message: str = "The server restarted. Resume to go on.") -> None:
        super().__init__(message)


def kind_of(error: BaseException | None) -> ErrorKind:
    """Return the `errorCode` of an answer that failed with this error."""
    return error.kind if isinstance(error, ModelError) and error.kind in _SENTENCES else "other"


def sentence_for(error: BaseException, reference: str) -> str:
    """Return what a client is told of a failure whose own text stays in the log."""
    return f"{_SENTENCES[kind_of(error)]} (reference {reference})."


def refusal_for(code: str, text: str) -> Refusal:
    """Rebuild a refusal from what was sent or stored of it."""
    kinds = (k for k in globals().values() if isinstance(k, type) and issubclass(k, Refusal))
    return next((kind for kind in kinds if kind.code == code), Refusal)(text)


def explain_invalid(error: "ValidationError") -> str:
    """Name the first few fields that pydantic refused, without repeating their values."""
    faults: list[str] = []
    for fault in error.errors(include_url=False, include_input=False)[:5]:
        path = "".join(
            f"[{key}]" if isinstance(key, int) else f".{key[:60]}" for key in fault["loc"]
        )
        faults.append(f"{path.removeprefix('.')}: {fault['msg']}".removeprefix(": "))
    return "; ".join(faults)
