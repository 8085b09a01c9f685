"""Files to attach, and short ways to upload, send and load them."""

import base64
import io
import random
import sqlite3
from contextlib import closing
from urllib.parse import urljoin

import anyio

from support.wire import user

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def photo(size=2000, seed=0):
    """Return a picture of one pixel, with noise after its end."""
    return PNG + random.Random(seed).randbytes(size - len(PNG))


def inline(data, filename="a.png", media_type="image/png"):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "mediaType": media_type, "filename": filename, "url": url}


def attached(*parts, text="Look", id=None):
    message = user(text, id)
    return message | {"parts": [*message["parts"], *parts]}


def files_of(message):
    return [part for part in message["parts"] if part["type"] == "file"]


async def upload(http, chat, data, filename="a.png", **options):
    params = {"filename": filename}
    response = await http.call(
        "POST", f"/{chat}/files", data=io.BytesIO(data), params=params, **options
    )
    assert response.status == 200, await response.text()
    return await response.json()


async def load(http, part, method="GET", **options):
    """Request a part's link as an `<img>` does, with no credentials."""
    return await http.session.request(method, urljoin(http.url, part["url"]), **options)


async def bytes_of(http, part):
    response = await load(http, part)
    assert response.status == 200, await response.text()
    return await response.read()


def stored_bytes(path):
    """Return how many bytes of files a SQLite store holds."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT TOTAL(length(data)) FROM manywire_file_pieces").fetchone()[0]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("db*") if path.is_file())


async def until(condition):
    """Wait for what the server does in the background."""
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def shown_to(model):
    """Return the bytes of the files in a scripted model's last request."""
    parts = (part for message in model.requests[-1].messages for part in message.to_wire()["parts"])
    return [base64.b64decode(p["url"].partition(",")[2]) for p in parts if p["type"] == "file"]
