"""The one place that picks concrete models, stores, buses and transports."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .chat_page import ChatPage
    from .models import load_model
    from .runtime import Runtime

__all__ = ["ChatPage", "Runtime", "load_model"]
_MODULES = {"ChatPage": ".chat_page", "Runtime": ".runtime", "load_model": ".models"}


def __getattr__(name: str) -> object:
    """Import a name when it is asked for, so that `__main__` runs before the rest is loaded."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)
