"""The cases of `isolation.py` that are one request in Chat Completions or AG-UI."""

import functools
import io
import json

from benchmarks.hostile import CASES, FULL, LIMITS, MOST_LISTS, begin, photo

_HI = {"role": "user", "content": "hi"}
_PART = {"type": "text", "text": "hi"}


def _answer(**fields):
    return {"messages": [_HI, {"role": "assistant", **fields}, _HI]}


def _call(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return _answer(tool_calls=[call])


def _turns():
    return [{"id": str(n), **_HI} for n in range(LIMITS.request_messages)]


def _long_turns():
    turn = {"role": "user", "content": [_PART] * LIMITS.request_parts}
    return [{"id": str(n), **turn} for n in range(LIMITS.request_messages // LIMITS.request_parts)]


def _instructions():
    return [turn | {"role": "system"} for turn in _turns()[: LIMITS.request_parts]]


def _tools():
    return [{"name": f"t{n}", "description": ""} for n in range(LIMITS.request_parts)]


def _image():
    return {"type": "image_url", "image_url": photo(FULL)["url"]}


_COMPLETIONS = {
    "messages": lambda: {"messages": _turns()},
    "parts": lambda: {"messages": _long_turns()},
    "tools": lambda: {"tools": [{"type": "function", "function": tool} for tool in _tools()]},
    "wrong-values": lambda: {"stop": [0] * LIMITS.request_parts},
    "arguments": lambda: _call(json.dumps({"x": [[0]] * MOST_LISTS})),
    "arguments-past-limit": lambda: _call(f"[{'[],' * (FULL // 3)}0]"),
    "links": lambda: _answer(content="[](data:a;base64,)" * (FULL // 18)),
    "long-link": lambda: _answer(content=f"![a]({photo(FULL)['url']})"),
    "photo": lambda: {"messages": [{"role": "user", "content": [_image()]}]},
}
_AG_UI = {
    "messages": lambda: {"messages": _turns()},
    "instructions": lambda: {"messages": [*_instructions(), {"id": "m", **_HI}]},
    "parts": lambda: {"messages": _long_turns()},
    "tools": lambda: {"tools": _tools()},
}


async def _send(path, usual, make_fields, http):
    """Send a request that has these fields. A usual one before it loads the dialect's code."""

    async def post(body):
        data, headers = io.BytesIO(body), http.headers | {"Content-Type": "application/json"}
        async with http.session.post(http.url + path, data=data, headers=headers) as response:
            await response.read()
            return response.status

    assert await post(json.dumps(usual | {"threadId": "usual"}).encode()) == 200
    body = json.dumps(usual | make_fields()).encode()
    await begin()
    return [await post(body)]


_RUN = {"threadId": "c", "runId": "r", "messages": [{"id": "m", **_HI}], "tools": [], "context": []}
for dialect, path, usual, cases in (
    ("completion", "/v1/chat/completions", {"model": "default", "messages": [_HI]}, _COMPLETIONS),
    ("ag-ui", "/ag-ui", _RUN, _AG_UI),
):
    for name, make_fields in cases.items():
        CASES[f"{dialect}-{name}"] = functools.partial(_send, path, usual, make_fields), False
