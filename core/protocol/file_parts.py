"""Links to stored files, and the file parts inside a JSON value such as a tool's result.

A stored message holds a link as a path with no host and no prefix, so it stays true wherever the
app is served. A transport puts its own base in front as it sends the message.
"""

import re
import secrets
from collections.abc import Callable, Iterator

from . import codec
from .codec import Json, JsonObject
from .content import File
from .data_urls import is_data_url

LINK_PATH = "/api/chat/files/"
FILE_ID = "[0-9a-f]{32}"

_LINK = re.compile(f"{LINK_PATH}({FILE_ID})")
_LONGEST_LINK = 2048
_BEFORE_LINK = b'file","url":"'
_LINK_IN_JSON = re.compile(_LINK.pattern.encode())
_TYPES = ("file", "reasoning-file")


def new_file_id() -> str:
    """Make a file's id. Whoever knows it can load the file, so it has 128 random bits."""
    return secrets.token_hex(16)


def link_to(file_id: str) -> str:
    """Return the link that a stored message holds."""
    return LINK_PATH + file_id


def file_id_of(url: str) -> str | None:
    """Return the id in a link that has any base, or `None` if the URL is not such a link."""
    if len(url) > _LONGEST_LINK:
        return None
    found = _LINK.fullmatch(url, max(url.rfind(LINK_PATH), 0))
    return found[1] if found else None


def file_ids_in(json: bytes) -> set[str]:
    """Return the ids of all the links in encoded JSON."""
    return {found.decode() for found in _LINK_IN_JSON.findall(json)}


def with_base(json: bytes, base: str) -> bytes:
    """Put a base, such as `/agent` or `https://api.example.com`, before each file part's link."""
    path = LINK_PATH.encode()
    return json.replace(_BEFORE_LINK + path, _BEFORE_LINK + codec.dumps(base)[1:-1] + path)


def may_hold_files(json: bytes) -> bool:
    """Return False if encoded JSON has no file part. This is far quicker than a search for them."""
    return b'file"' in json and b'"mediaType"' in json


def file_parts_in(value: Json) -> Iterator[JsonObject]:
    """Yield the file parts at any depth of a decoded value, the shallowest first."""
    return (item for level in codec.levels(value) for item in level if _is_file_part(item))


def replace_file_parts(value: Json, replace: Callable[[JsonObject], Json]) -> Json:
    """Return a copy of a decoded value, with each file part passed through `replace`."""
    if _is_file_part(value):
        return replace(value)
    if value.__class__ is dict:
        return {key: replace_file_parts(item, replace) for key, item in value.items()}
    if value.__class__ is list:
        return [replace_file_parts(item, replace) for item in value]
    return value


def with_url(part: JsonObject, url: str, media_type: str) -> JsonObject:
    """Return a file part with another URL, and its keys in the order that `with_base` needs."""
    leading = {"type": part["type"], "url": url, "mediaType": media_type}
    return leading | part | leading


def is_held(part: JsonObject) -> bool:
    """Whether a file part is inline or has a link to a stored file, and not a web address."""
    return is_data_url(part["url"]) or part["url"].startswith(LINK_PATH)


def held_files(value: Json) -> list[File]:
    """Return the inline and stored files at any depth of a value, each once."""
    parts = (part for part in file_parts_in(value) if part["type"] == "file" and is_held(part))
    files = (File(part["url"], part["mediaType"], part.get("filename")) for part in parts)
    return list({(file.url, file.filename): file for file in files}.values())


def without_urls(value: Json) -> Json:
    """Return a value as a model reads it: with its files' names and types, but no data or links."""

    def describe(part: JsonObject) -> JsonObject:
        return {key: item for key, item in part.items() if key != "url"} if is_held(part) else part

    return replace_file_parts(value, describe)


def _is_file_part(value: Json) -> bool:
    return (
        value.__class__ is dict
        and value.get("type") in _TYPES
        and isinstance(value.get("url"), str)
        and isinstance(value.get("mediaType"), str)
        and isinstance(value.get("filename", ""), str)
    )
