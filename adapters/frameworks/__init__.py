"""Agents from other frameworks, as handlers."""
