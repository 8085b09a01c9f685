"""Sends the frames of a job over HTTP or a frame connection, and returns a result for each."""

import asyncio
import base64
import io
import re

import orjson

from manywire.transports.operations import OPERATIONS
from support.wire import Events

_ROUTES = {operation.frame: (operation.method, operation.path) for operation in OPERATIONS}


async def over_http(http, frames):
    return await asyncio.gather(*(_request(http, dict(frame)) for frame in frames))


async def _request(http, fields):
    match fields.pop("type"):
        case "send":
            data = io.BytesIO(orjson.dumps(fields.pop("body", {}) | fields))
            return await Events(await http.call("POST", data=data)).rest()
        case "resume":
            return await (await http.resume(fields["id"])).rest()
        case "join":
            events = Events(await http.call("GET", f"/{fields['id']}/events"))
            async with events.response:
                return await events.until("history")
        case "upload":
            data = io.BytesIO(base64.b64decode(fields["data"]))
            return await http.json("POST", f"/{fields['id']}/files", data=data)
        case "download":
            return len(await (await http.session.get(http.url + fields["url"])).read())
        case kind:
            method, path = _ROUTES[kind]
    path = re.sub(r"{(\w+)}", lambda name: fields.pop(name[1]), path)
    if method == "GET":
        query = {
            k: v if isinstance(v, str) else orjson.dumps(v).decode() for k, v in fields.items()
        }
        return await http.json(method, path, params=query)
    response = await http.call(method, path, json=fields or None)
    return await response.json() if response.status != 204 else None


async def over_frames(connection, frames):
    requests = [await connection.request(frame["type"], **frame) for frame in frames]
    return [await _result(*pair) for pair in zip(requests, frames, strict=True)]


async def _result(request, frame):
    if frame["type"] in ("send", "resume"):
        return await request.rest()
    if frame["type"] == "join":
        history = await request.frame("history")
        await request.connection.request("detach", requestId=request.id)
        return history
    result = (await request.frame("result"))["data"]
    if frame["type"] != "download":
        return result
    if (offset := frame.get("offset", 0) + len(base64.b64decode(result["data"]))) < result["size"]:
        (offset,) = await over_frames(request.connection, [frame | {"offset": offset}])
    return offset
