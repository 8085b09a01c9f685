"""Picks a store, a bus and a bucket by their addresses."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..adapters.stores import MemoryStore, SQLiteStore
from ..core.chats.bus import Bus
from ..core.chats.file_store import Contents
from ..core.chats.store import Store
from ..core.protocol.errors import UsageError

StoreSpec = Store | str | os.PathLike[str]

# KEY=VALUE pairs, a scheme, or USER:PASSWORD@. One letter before a colon is a Windows drive.
_LIKE_A_DATABASE = re.compile(r"\w[\w ]*=|\w[\w+]+:|\w.*:[^/\\]+@")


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
    if "://" in address or not address or _LIKE_A_DATABASE.match(address):
        # The address may hold a password, which belongs in no message and no file's name.
        raise UsageError(
            "A store is `memory`, the path of a SQLite file, or a URL of the form "
            "postgresql://USER:PASSWORD@HOST:PORT/DATABASE. For a file with = or : in its name, "
            "give the absolute path."
        )
    return SQLiteStore(address)


def load_bus(spec: Bus | str) -> Bus:
    """Give the bus for a `redis://`, `rediss://` or `unix://` URL."""
    if isinstance(spec, Bus):
        return spec
    if not spec.startswith(("redis://", "rediss://", "unix://")):
        raise UsageError("A bus is a redis://, rediss:// or unix:// URL, also for Valkey.")
    from ..adapters.buses.redis import RedisBus

    return RedisBus(spec)


def load_bucket(spec: Contents | str) -> Contents:
    """Return the place for files' bytes at an `s3://` URL."""
    if isinstance(spec, Contents):
        return spec
    if not str(spec).startswith("s3://") or "@" in spec:
        raise UsageError(
            "files is a URL of the form s3://BUCKET/PREFIX, with its credentials in the AWS_ "
            "variables. Leave it out to keep files in the store."
        )
    from ..adapters.files.s3 import S3Files

    return S3Files(spec)


def data_folder() -> Path:
    """Give the folder of the default stores."""
    from platformdirs import user_data_path

    return user_data_path("manywire", appauthor=False)


def named_store_path(label: str, identity: str) -> Path:
    """Give the file in the user's data folder that is this identity's alone."""
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
    return data_folder() / f"{re.sub(r'[^A-Za-z0-9_-]', '', label)[:60]}-{digest}.db"


def app_store_path(module: Mapping[str, Any], handler: object, runtime: object = None) -> Path:
    """Give an app's default store. `module` has the globals of the module that defines the app.

    An app is known by that module's file, and by the variable that holds its handler or else its
    runtime: two agents in one file often share a `__name__`.
    """
    names = (
        name for app in (handler, runtime) for name, value in module.items() if app and value is app
    )
    name = next(names, getattr(handler, "__name__", ""))
    if getattr(sys, "frozen", False):
        # It may be unpacked to a new place each time.
        place = Path(Path(sys.executable).name)
    else:
        place = Path(module.get("__file__") or "").resolve()
    return named_store_path(place.stem, f"{place}:{name}")
