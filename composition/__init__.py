"""The one place that picks concrete models, stores, buses and transports."""

from .models import load_model
from .runtime import Runtime

__all__ = ["Runtime", "load_model"]
