"""Loads what a request would otherwise import on first use.

An import fails once sockets have taken every file descriptor, and it stalls the event loop. A
sidecar has one connection and must start fast, so only the network servers call this.
"""

import codecs
import importlib

import anyio

from .requests import ChatRequest


def preload() -> None:
    """Import the modules and encodings that requests and tools use."""
    for module in ("docstring_parser", "email.utils", "starlette.requests"):
        importlib.import_module(module)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "idna"):
        codecs.lookup(encoding)
    for name in ("CapacityLimiter", "Lock", "Semaphore", "open_file", "from_thread", "to_thread"):
        getattr(anyio, name)
    # pydantic imports most of itself, and looks for plugins, when it builds its first model.
    ChatRequest.model_rebuild()
