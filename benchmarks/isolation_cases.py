"""The worst that one client can do within the default limits. Run by `isolation.py`.

Each case gets an `Http` for its user, and returns what the server answered. What comes before
`begin` only prepares the case, and is not measured.
"""

import asyncio
import collections
import io
import json
import sys

from websockets.frames import Frame, Opcode

from benchmarks import harness, isolation_dialects  # noqa: F401
from benchmarks.hostile import (
    CASES,
    FULL,
    LIMITS,
    MB,
    MOST_LISTS,
    begin,
    case,
    connect,
    connect_socket,
    file,
    flood,
    frames_of,
    grow,
    head,
    hold,
    long_texts,
    photo,
    post,
    post_frame,
    request,
    send_all,
)
from support.wire import http_client, user


@case
async def nothing(http):
    return await hold([], 2)


@case
async def escaped_file(http):
    first = await send_all(http, [request("c", file("data:text/plain," + "%41" * 2 * MB))])
    return first + [await post(http, request("c", do="model")) for _ in range(3)]


@case
async def escaped_file_at_limit(http):
    body = request("c", file("data:text/plain," + "%41" * (FULL // 3)))
    return [*await send_all(http, [body]), await post(http, request("c", do="model"))]


@flood
async def unread_downloads(http):
    part = await (await http.call("POST", "/c/files", data=io.BytesIO(bytes(15 * MB)))).json()
    path = part["url"].removeprefix("/api/chat")
    return await hold([connect(http, head(http, path)) for _ in range(2000)])


@flood
async def file_uploads(http):
    data = bytes(20 * MB)
    await begin()
    calls = [http.call("POST", f"/{n}/files", data=io.BytesIO(data)) for n in range(50)]
    return [response.status for response in await asyncio.gather(*calls)]


@flood
async def unread_histories(http):
    await grow(http, 15 * MB)
    return await hold([connect(http, head(http, "/c/messages")) for _ in range(40)])


@flood
async def unread_history_frames(http):
    await grow(http, 15 * MB)
    frames = frames_of(http, "history", 40, id="c")
    return await hold([connect_socket(http, frames) for _ in range(10)])


@flood
async def unread_joins(http):
    await grow(http, 15 * MB)
    return await hold([connect_socket(http, frames_of(http, "join", 1, id="c")) for _ in range(40)])


@flood
async def unread_replays(http):
    await post(http, request("c", do="write", size=15 * MB))
    return await hold([connect(http, head(http, "/c/stream")) for _ in range(40)])


@flood
async def unread_room(http):
    join = frames_of(http, "join", 1, id="c")
    sockets = [await connect_socket(http, join) for _ in range(200)]
    answers = await send_all(http, [request("c", do="write", size=15 * MB)])
    for sock in sockets:
        sock.close()
    return answers


@case
async def answer_at_limit(http):
    answers = await send_all(http, [request("c", do="write", size=LIMITS.answer_size - MB)])
    return [*answers, len(await (await http.call("GET", "/c/stream")).read())]


@flood
async def uploads(http):
    return await send_all(http, [request(str(n), photo(53 * MB)) for n in range(12)])


@flood
async def upload_frames(http):
    return await send_all(http, [request(str(n), photo(53 * MB)) for n in range(12)], post_frame)


@flood
async def unauthenticated_frames(http):
    return await send_all(http.as_user(None), [request("c", photo(FULL))] * 12, post_frame)


@flood
async def slow_uploads(http):
    start = head(http, "", "POST", Content_Length=FULL) + b" " * 100_000
    return await hold([connect(http, start) for _ in range(LIMITS.user_connections)])


@case
async def request_of_8_mib(http):
    return await send_all(http, [request("c", photo(8 * 2**20))])


@case
async def request_at_limit(http):
    return await send_all(http, [request("c", photo(FULL))])


@case
async def wide_text_at_limit(http):
    """One emoji makes Python keep four bytes for every character."""
    return await send_all(http, [long_texts("😀")])


@case
async def lone_surrogate_at_limit(http):
    return await send_all(http, [long_texts("\ud800")])


@case
async def values_at_limit(http):
    count = LIMITS.request_values - 100
    bodies = [
        request("a", x=[[]] * (count // 2)),
        request("b", x=dict.fromkeys(map(str, range(count)), 0)),
        request("c", x=[[[[[[[[[[0]]]]]]]]]] * (count // 10)),
    ]
    await begin()
    return [await post(http, body) for body in bodies]


@case
async def stored_values_at_limit(http):
    data = [[0]] * MOST_LISTS
    return await send_all(http, [request("c", {"type": "data-x", "data": data})])


@flood
async def values_held_by_runs(http):
    await begin()
    data = [[0]] * MOST_LISTS
    bodies = (io.BytesIO(request(str(n), do="hold", x=data)) for n in range(30))
    responses = await asyncio.gather(*(http.call("POST", data=body) for body in bodies))
    return [response.status for response in responses]


@case
async def values_grown_to_limit(http):
    await begin()
    data = {"type": "data-x", "data": [[0]] * (MOST_LISTS // 4)}
    return [await post(http, request("c", data)) for _ in range(6)]


@case
async def messages_at_limit(http):
    messages = [{"id": "m", "role": "assistant", "parts": []}] * (LIMITS.request_messages - 1)
    body = {"id": "c", "messages": [*messages, user("hi")]}
    return await send_all(http, [json.dumps(body).encode()])


@case
async def parts_at_limit(http):
    messages = [user("hi") for _ in range(LIMITS.request_parts)]
    return await send_all(http, [json.dumps({"id": "c", "messages": messages}).encode()])


@case
async def frame_at_limit(http):
    return await send_all(http, [request("c", photo(FULL - 1000))], post_frame)


@case
async def post_at_limit(http):
    body = io.BytesIO(json.dumps({"message": user("x" * FULL)}).encode())
    await begin()
    return [(await http.call("POST", "/c/messages", data=body)).status]


@case
async def version_at_limit(http):
    """A message that has versions is sent with their count in its metadata."""
    for text in ("hi", "x" * FULL):
        body = {"id": "c", "messages": [user(text, "m")], "messageId": "m"}
        await post(http, json.dumps(body).encode())
    await begin()
    return [(await http.call("GET", "/c/messages")).status]


@case
async def tool_result_at_limit(http):
    await post(http, request("c", do="ask"))
    paused = (await http.history("c"))[-1]
    paused["parts"][-1] |= {"state": "output-available", "output": "x" * 60 * MB}
    return await send_all(http, [json.dumps({"id": "c", "messages": [paused]}).encode()])


@case
async def many_messages(http):
    """Load, answer and delete a chat of 100,000 short messages."""
    for _ in range(10):
        messages = [user("hi") for _ in range(LIMITS.request_parts)]
        await post(http, json.dumps({"id": "c", "messages": messages}).encode())
    await (await http.call("GET", params={"q": "hi"})).read()
    await begin()
    await (history := await http.call("GET", "/c/messages")).read()
    answer = await post(http, request("c", do="model"))
    return [history.status, answer, (await http.call("DELETE", "/c")).status]


@case
async def chat_grown_to_limit(http):
    await begin()
    return await grow(http, LIMITS.chat_size + 10 * MB, 10 * MB)


@case
async def history_at_limit(http):
    await grow(http, LIMITS.chat_size, 10 * MB)
    await begin()
    return [(await http.call("GET", "/c/messages")).status for _ in range(2)]


@case
async def model_turn_at_limit(http):
    await grow(http, LIMITS.chat_size, 10 * MB)
    return await send_all(http, [request("c", do="model")])


@flood
async def chats_held_by_runs(http):
    await begin()
    count = LIMITS.user_run_memory // (5 * MB) + 20
    bodies = (io.BytesIO(request(str(n), text="x" * 5 * MB, do="hold")) for n in range(count))
    return [(await http.call("POST", data=body)).status for body in bodies]


@flood
async def abandoned_runs(http):
    async def start(number):
        response = await http.call("POST", data=request(str(number), do="hold"))
        response.close()
        return response.status

    await begin()
    return await asyncio.gather(*map(start, range(4100)))


@flood
async def joins(http):
    frames = frames_of(http, "join", LIMITS.socket_requests, id="c")
    return await hold([connect_socket(http, frames) for _ in range(20)])


@flood
async def sockets(http):
    return await hold([connect_socket(http, frames_of(http, "ping", 1)) for _ in range(4000)], 2)


@flood
async def idle_connections(http):
    unfinished = b"GET / HTTP/1.1\r\nCookie: " + b"x" * 60_000
    count = LIMITS.unauthenticated_connections + 2000
    return await hold([connect(http, unfinished) for _ in range(count)], 2)


@flood
async def unauthenticated_sockets(http):
    unfinished = Frame(Opcode.TEXT, b" " * 200_000).serialize(mask=True)[:120_000]
    count = LIMITS.unauthenticated_connections + 2000
    return await hold([connect_socket(http.as_user(None), unfinished) for _ in range(count)], 2)


@flood
async def request_flood(http):
    async def ask():
        return [(await http.call("GET", "/c/messages")).status for _ in range(20)]

    await begin()
    return [status for row in await asyncio.gather(*(ask() for _ in range(1000))) for status in row]


@flood
async def pipelined_requests(http):
    requests = head(http.as_user(None), "") * 2000
    return await hold([connect(http, requests) for _ in range(200)], 2)


@flood
async def frame_flood(http):
    tiny = [Frame(Opcode.PING, b"x" * 125), Frame(Opcode.TEXT, b"{")]
    floods = [frame.serialize(mask=True) * 20_000 for frame in tiny]
    floods.append(frames_of(http, "ping", 5000))
    return await hold([connect_socket(http, flood) for flood in floods * 100], 3)


@case
async def endless_tool_calls(http):
    return await send_all(http, [request("c", text="calls=10000000", do="model")])


@case
async def endless_comments(http):
    await begin()
    await http.call("POST", data=request("c", text="comments=1", do="model"))
    await asyncio.sleep(5)
    return [f"stopped={await http.stop('c')}"]


@case
async def rewritten_data(http):
    return await send_all(http, [request("c", do="rewrite")])


@case
async def growing_progress(http):
    return await send_all(http, [request("c", do="progress")])


async def main(name, port):
    async with http_client(f"http://127.0.0.1:{port}", "mallory") as http:
        answers = collections.Counter(await CASES[name][0](http))
    print(", ".join(f"{answer} x{count}" for answer, count in answers.items()))


if __name__ == "__main__":
    harness.run(main(*sys.argv[1:]))
