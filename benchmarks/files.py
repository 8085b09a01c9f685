"""What 50 photos of 3 MB in one chat cost the server and another user.

Each case gets a new server with default settings. One client sends a photo with each of 50 turns,
takes 30 more turns, loads the history and every photo, and deletes the chat. Meanwhile another
user reads a stream of 50 tokens a second. Name cases to run only those.
"""

import asyncio
import base64
import itertools
import json
import os
import statistics
import sys
import time
from asyncio.subprocess import PIPE

from benchmarks import harness, tokens
from benchmarks.isolation import longest_stall, peak_memory, print_cases
from benchmarks.load import Http, send_body
from support.wire import Events, http_client, text_of, user

PHOTOS, SIZE, TURNS = 50, 3_000_000, 30
CASES = {
    "upload": "Uploads",
    "inline": "Data URLs, last message only",
    "stock": "Data URLs, whole chat each turn",
}


async def attach(http, case, number):
    photo = b"\xff\xd8\xff\xe0" + os.urandom(SIZE - 4)
    if case == "upload":
        response = await http.call("POST", f"/c/files?filename={number}.jpg", data=photo)
        return await response.json()
    url = "data:image/jpeg;base64," + base64.b64encode(photo).decode()
    return {"type": "file", "mediaType": "image/jpeg", "filename": f"{number}.jpg", "url": url}


async def body_of(messages):
    yield b'{"id":"c","messages":['
    for index, message in enumerate(messages):
        yield b"," * bool(index) + message
    yield b"]}"


async def use_photos(case, port):
    """Be the user with the photos, in a process of its own, and print that user's figures."""
    held, times = [], []
    async with http_client(f"http://127.0.0.1:{port}", "ann") as http:
        for number in range(PHOTOS + TURNS):
            message = user("hi")
            message["parts"] += [await attach(http, case, number)] if number < PHOTOS else []
            held = [*(held if case == "stock" else ()), json.dumps(message).encode()]
            size = {"content-length": str(sum([len(piece) async for piece in body_of(held)]))}
            began = time.perf_counter()
            chunks = await Events(await http.call("POST", headers=size, data=body_of(held))).rest()
            times.append(time.perf_counter() - began)
            assert text_of(chunks) == "ok"
            answer = {"id": chunks[0]["messageId"], "role": "assistant", "parts": []}
            held.append(json.dumps(answer).encode())
        history = await (await http.call("GET", "/c/messages")).read()
        links = [part["url"] for m in json.loads(history) for part in m["parts"] if "url" in part]
        for start in range(0, PHOTOS, 6):  # As many as a browser loads at once.
            loads = [http.session.get(http.url + link) for link in links[start : start + 6]]
            for response in await asyncio.gather(*loads):
                assert len(await response.read()) == SIZE
        assert len(links) == PHOTOS and (await http.call("DELETE", "/c")).status == 204
    print(json.dumps([len(history) / 1e3, statistics.median(times[PHOTOS:]) * 1e3]))


async def measure(case, server, http):
    stream = await Http.start(server.port, send_body("hi", do="pace"))
    await stream.started.wait()
    await longest_stall(http)
    command = (sys.executable, "-m", "benchmarks.files", "--client", case, str(server.port))
    client = await asyncio.create_subprocess_exec(*command, stdout=PIPE)
    printed, _ = await client.communicate()
    arrivals = [when for when, _ in stream.pieces] + [tokens.clock()]
    stream.done.cancel() or stream.done.exception()
    stream.transport.close()
    history, turn = json.loads(printed)
    pause = max(after - before for before, after in itertools.pairwise(arrivals)) / 1000
    stall = await longest_stall(http)
    figures = (history, peak_memory(server), turn, pause, stall["ms"])
    return [CASES[case], *(f"{figure:.0f}" for figure in figures), stall["where"]]


async def main(cases):
    columns = ["Photos come as", "History, kB", "Peak MB", "A later turn, ms"]
    columns += ["Other's longest pause, ms", "Longest loop turn, CPU ms", "Where that went, ms"]
    await print_cases(CASES, cases, columns, measure)


if __name__ == "__main__":
    is_client = sys.argv[1:2] == ["--client"]
    harness.run(use_photos(*sys.argv[2:]) if is_client else main(sys.argv[1:]))
