"""Shares one server's connections, memory and event loop out among its users."""

from .accounts import Account
from .quotas import Quotas
from .uploads import Upload

__all__ = ["Account", "Quotas", "Upload"]
