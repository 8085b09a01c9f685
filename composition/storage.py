"""Picks a store and a bus by their addresses."""

import hashlib
import os
import re
import sys
from pathlib import Path

from ..adapters.stores import MemoryStore, SQLiteStore
from ..core.chats.bus import Bus
from ..core.chats.store import Store
from ..core.protocol.errors import UsageError

StoreSpec = Store | str | os.PathLike[str]


def load_store(spec: StoreSpec) -> Store:
    """Give the store for `memory`, a `postgresql://` URL or a SQLite file's path."""
    if isinstance(spec, Store):
        return spec
    address = os.fspath(spec).strip()
    if address in ("memory", ":memory:"):
        return MemoryStore()
    if address.startswith(("postgresql://", "postgres://")):
        from ..adapters.stores.postgres import PostgresStore

        return PostgresStore(address)
    if "://" in address or not address:
        raise UsageError("A store is `memory`, the path of a SQLite file, or a postgresql:// URL.")
    return SQLiteStore(address)


def load_bus(spec: Bus | str) -> Bus:
    """Give the bus for a `redis://`, `rediss://` or `unix://` URL."""
    if isinstance(spec, Bus):
        return spec
    if not spec.startswith(("redis://", "rediss://", "unix://")):
        raise UsageError("A bus is a redis://, rediss:// or unix:// URL, also for Valkey.")
    from ..adapters.buses.redis import RedisBus

    return RedisBus(spec)


def data_folder() -> Path:
    """Give the folder of the default stores."""
    from platformdirs import user_data_path

    return user_data_path("manywire", appauthor=False)


def default_store_path(module_file: str | None, name: str) -> Path:
    """Give a file in the user's data folder that is this app's alone.

    An app is known by the file that defines it and its name there. A frozen one is unpacked to a
    new place each time, so its executable's name stands in for the file.
    """
    if getattr(sys, "frozen", False):
        place = label = Path(sys.executable).stem
    else:
        path = Path(module_file or "").resolve()
        place, label = str(path), path.stem
    digest = hashlib.sha256(os.fsencode(f"{place}:{name}")).hexdigest()[:12]
    return data_folder() / f"{re.sub(r'[^A-Za-z0-9_-]', '', label)}-{digest}.db"
