"""Runs a handler against a `StreamWriter`. It knows no chat, store or transport."""
