"""Picks a store, a bus and a bucket by their addresses."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..adapters.stores import MemoryStore, SQLiteStore
from ..core.chats.bus import Bus
from ..core.chats.file_store import Contents
from ..core.chats.store import Store
from ..core.protocol.errors import UsageError

StoreSpec = Store | str | os.PathLike[str]
IN_MEMORY = ("memory", ":memory:")

# KEY=VALUE pairs, a scheme, or USER:PASSWORD@. One letter before a colon is a Windows drive.
_LIKE_A_DATABASE = re.compile(r"\w[\w ]*=|\w[\w+]+:|\w.*:[^/\\]+@")


def load_store(spec: StoreSpec) -> Store:
    """Return the store for `memory`, a `postgresql://` URL or a SQLite file's path."""
    if isinstance(spec, Store):
        return spec
    address = os.fspath(spec).strip()
    if address in IN_MEMORY:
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
    """Return the bus for a `redis://`, `rediss://` or `unix://` URL."""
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
    """Return the folder of the default stores."""
    from platformdirs import user_data_path

    return user_data_path("manywire", appauthor=False)


def named_store_path(label: str, identity: str) -> Path:
    """Return the file in the user's data folder that is this identity's alone."""
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
    return data_folder() / f"{re.sub(r'[^A-Za-z0-9_-]', '', label)[:60]}-{digest}.db"


def id_store_path(app_id: str, earlier: Path | None = None) -> Path:
    """Return the default store of the app that has this id. `earlier` is the one it had without."""
    if not app_id.strip():
        raise UsageError("An app's id is a name of its own, such as com.example.notes.")
    return _own_or_adopted(named_store_path(app_id, app_id), earlier, "-app")


def _own_or_adopted(own: Path, earlier: Path | None, suffix: str) -> Path:
    """Return `own`, or the store that was taken over in its place.

    While `own` does not exist, `earlier` is taken over for good, unless another app has done so.
    A file beside it, with this suffix, names the owner.
    """

    def adopted() -> Path | None:
        markers = (one for one in own.parent.glob(f"*.db{suffix}") if one.read_text() == own.name)
        return next((one.with_name(one.name.removesuffix(suffix)) for one in markers), None)

    try:
        if earlier and earlier.exists() and not (own.exists() or adopted()):
            with suppress(FileExistsError), open(f"{earlier}{suffix}", "x") as marker:
                marker.write(own.name)
        return adopted() or own
    except OSError as error:
        raise UsageError(f"Cannot use {own.parent} for the app's store: {error}") from error


def app_store_path(module: Mapping[str, Any], handler: object, runtime: object = None) -> Path:
    """Return an app's default store. `module` has the globals of the module that defines the app.

    An app is known by that module's file, and by the variable that holds its handler or else its
    runtime: two agents in one file often share a `__name__`.
    """
    names = (
        name for app in (handler, runtime) for name, value in module.items() if app and value is app
    )
    name = next(names, getattr(handler, "__name__", ""))
    if getattr(sys, "frozen", False):
        # Its modules may be unpacked to a new place each time. Release 0.1.0 went by the program's
        # name alone, which two apps can share.
        program = Path(sys.executable)
        own = named_store_path(program.stem, f"{program.resolve()}:{name}")
        by_name = named_store_path(program.stem, f"{program.name}:{name}")
        return _own_or_adopted(own, by_name, "-program")
    place = Path(module.get("__file__") or "").resolve()
    return named_store_path(place.stem, f"{place}:{name}")
