"""Makes any request in the server's own tables, by route or by frame, from one set of fields."""

import json
import re
from urllib.parse import quote, urlencode

from yarl import URL

from manywire.transports.operations import OPERATIONS

ROUTE_OF = {operation.frame: (operation.method, operation.path) for operation in OPERATIONS}


async def by_route(client, method, template, fields, headers=None, prefix="/api/chat"):
    """Return the response. Fields go in the path, and the rest in the query or the body."""
    rest = dict(fields)
    path = re.sub(r"\{(\w+)\}", lambda name: quote(rest.pop(name[1]), safe=""), template)
    options = {"headers": client.headers | (headers or {})}
    if method == "GET":
        texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in rest.items()}
        path += f"?{urlencode(texts)}"
    else:
        options["json"] = rest
    return await client.session.request(
        method, URL(client.url + prefix + path, encoded=True), **options
    )


async def over_http(client, kind, **fields):
    """Return an operation's status, and its result or the text of its refusal."""
    response = await by_route(client, *ROUTE_OF[kind], fields)
    if response.status == 204:
        return 200, None
    return response.status, await (response.json() if response.ok else response.text())


async def over_frames(client, kind, **fields):
    """Return the same for its frame."""
    async with client.socket() as frames:
        frame = await (await frames.request(kind, **fields)).frame()
    return frame.get("status", 200), frame.get("errorText") or frame["data"]
