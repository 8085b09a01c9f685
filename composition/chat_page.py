"""What an app says about its chat page."""

from collections.abc import Iterable

import attrs

from ..core.protocol.errors import UsageError


def _read_prompts(prompts: Iterable[str]) -> tuple[str, ...]:
    return (prompts,) if isinstance(prompts, str) else tuple(prompts)


@attrs.frozen(kw_only=True)
class ChatPage:
    """The page's `title`, and the `prompts` that an empty chat offers to send."""

    title: str = "Chat"
    prompts: tuple[str, ...] = attrs.field(default=(), converter=_read_prompts)

    def __attrs_post_init__(self) -> None:
        texts: list[object] = [self.title, *self.prompts]
        for text in texts:
            if not (isinstance(text, str) and text.strip()):
                raise UsageError(f"The page's title and each prompt are some text, not {text!r}.")
