"""Stores. PostgreSQL's is in `.postgres`, since it needs an extra."""

from .sqlite import MemoryStore, SQLiteStore

__all__ = ["MemoryStore", "SQLiteStore"]
