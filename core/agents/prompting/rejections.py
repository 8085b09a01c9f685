"""The errors with which a model says that another prompt might pass."""

from ...protocol.errors import ModelError, PublicError


class PromptRejected(ModelError):
    """The server found the request invalid, which one of its files may have caused."""


class FileRejected(PromptRejected):
    """The server says that a file is the cause, though not which one."""


class ImagesRejected(FileRejected):
    """The model takes no images at all."""


class TooManyFiles(FileRejected):
    """The server takes fewer files in one request."""


class RequestTooLarge(PromptRejected):
    """The request has too many bytes."""

    kind = "too-long"


class PromptTooLong(PromptRejected):
    """The prompt does not fit the model's context window, so the agent sends a shorter one.

    `window` and `tokens` are the window's size and the prompt's, where the server states them.
    """

    kind = "too-long"

    def __init__(self, message: str, *, window: int | None = None, tokens: int | None = None):
        super().__init__(message)
        self.window = window
        self.tokens = tokens


class WindowTooSmall(PromptTooLong, PublicError):
    """No cut can help, because the instructions and tools fill the window. Clients see the text."""

    def __init__(self, overhead: int, window: int | None) -> None:
        size = f" of {window} tokens" if window else ""
        super().__init__(
            f"The instructions and tool schemas alone, about {overhead} tokens, do not fit in the "
            f"model's context window{size}. Offer fewer tools, or use a larger window.",
            window=window,
        )
