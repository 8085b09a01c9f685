"""The HTTP dialects by name. Each is imported only when an app asks for it."""

import pkgutil
from collections.abc import Collection
from typing import TYPE_CHECKING

from ..core.protocol.errors import UsageError

if TYPE_CHECKING:
    from ..transports.sse.dialect import HTTPDialect

HTTP_DIALECTS = {
    "ai-sdk": "ai_sdk.routes:DIALECT",
    "ag-ui": "ag_ui.routes:AG_UI",
    "copilotkit": "ag_ui.routes:COPILOTKIT",
    "chat-completions": "chat_completions.routes:DIALECT",
}
"""Where each `HTTPDialect` is, under `manywire.transports.dialects`."""


def load_dialects(names: Collection[str]) -> "dict[str, HTTPDialect]":
    """Return these dialects by name. An underscore in a name stands for a hyphen."""
    given = [names] if isinstance(names, str) else names
    wanted = [str(name).replace("_", "-") for name in given]
    if unknown := [name for name in wanted if name not in HTTP_DIALECTS]:
        known = ", ".join(HTTP_DIALECTS)
        raise UsageError(f"There is no HTTP dialect {unknown[0]!r}. The dialects are: {known}.")
    return {
        name: pkgutil.resolve_name(f"manywire.transports.dialects.{HTTP_DIALECTS[name]}")
        for name in wanted
    }
