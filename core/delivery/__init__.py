"""Carries chunks from a synchronous `write` to a reader that may be slow."""
