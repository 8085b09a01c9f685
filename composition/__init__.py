"""The one place that picks concrete models, stores, buses and transports."""

from .chat_page import ChatPage
from .models import load_model
from .runtime import Runtime

__all__ = ["ChatPage", "Runtime", "load_model"]
