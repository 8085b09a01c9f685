"""The server that is measured: one runtime on HTTP, WebSocket and stdio, with default limits.

Run it as `python -m benchmarks.features.app PORT STORE`. Its routes under `/bench` prepare a case,
and carry its job out through `runtime.chats`.
"""

import asyncio
import base64
import importlib
import sys
import time

import anyio
import attrs
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.features.handlers import handler
from benchmarks.features.jobs import CASES, ME, Follower, follow
from benchmarks.stalls import Stalls
from manywire.composition import Runtime, process
from manywire.composition.server import Server
from manywire.core.protocol import codec
from manywire.transports.dialects.ai_sdk.requests import read_send
from manywire.transports.operations import OPERATIONS

_OPERATIONS = {operation.frame: operation for operation in OPERATIONS}


async def call(chats, frame):
    """Do what a frame asks, with no transport."""
    match frame:
        case {"type": "send"}:
            return await follow(chats, read_send(frame, chats.limits, is_frame=True))
        case {"type": "resume", "id": chat_id}:
            async with chats.resume(chat_id, ME, writer := Follower()):
                await writer.ended.wait()
            return writer.chunks
        case {"type": "join", "id": chat_id}:
            async with chats.join(chat_id, ME, writer := Follower()):
                return writer.history
        case {"type": "upload", "id": chat_id, "data": data}:
            return await chats.upload(chat_id, data, user=ME)
        case {"type": "download", "url": url}:
            return sum([len(piece) async for piece in chats.read_file(await chats.find_file(url))])
    operation = _OPERATIONS[frame["type"]]
    parts = await operation.call(chats, ME, operation.fields.model_validate(frame))
    return parts and Joined(parts)


@attrs.frozen
class Joined:
    """The parts of a JSON value, which are joined only after the measurement."""

    parts: list

    def to_wire(self):
        return codec.Encoded(b"".join(self.parts))


class Bench:
    """Each public method is a route."""

    def __init__(self, chats, stalls):
        self._chats, self._stalls, self._job = chats, stalls, None

    async def cases(self):
        return {name: facts for name, (facts, _) in CASES.items()}

    async def prepare(self, name, size):
        """Return the case's job. Its `work` is `None` if that is a function."""
        self._job = await CASES[name][1](self._chats, size)
        job = attrs.asdict(self._job, recurse=False)
        return job | {"work": None} if callable(self._job.work) else job

    async def settle(self):
        """Wait for the search index, and return the longest stall since the last call."""
        await self._chats._node.store.indexer.catch_up()
        return self._stalls.take()

    async def perform(self):
        """Do the job through `runtime.chats`."""
        if callable(work := self._job.work):
            works = [work]
        else:
            frames = [f | {"data": base64.b64decode(f["data"])} if "data" in f else f for f in work]
            works = [lambda frame=frame: call(self._chats, frame) for frame in frames]
        self._stalls.take()
        began = time.process_time()
        results = await asyncio.gather(*(start() for start in works))
        cpu = time.process_time() - began
        return {"cpu": cpu, "stall": await self.settle(), "results": results}

    async def route(self, request):
        method = getattr(self, request.path_params["method"])
        return Response(codec.dumps(await method(**await request.json())))


async def main(port, store):
    for rows in ("runs", "chats", "users"):
        importlib.import_module(f"benchmarks.features.rows_{rows}")
    runtime, stalls = Runtime(handler, store=store), Stalls()
    chat = runtime.asgi(auth=lambda credentials: ME)
    async with runtime, anyio.create_task_group() as tasks:
        route = Route("/bench/{method}", Bench(runtime.chats, stalls).route, methods=["POST"])
        bench = Starlette(routes=[route])

        async def app(scope, receive, send):
            await (bench if scope["path"].startswith("/bench") else chat)(scope, receive, send)

        process.settle()
        stalls.start()
        tasks.start_soon(Server(app, runtime, port=port, lifespan="off", log_level="error").serve)
        await runtime.serve_stdio()


if __name__ == "__main__":
    process.run(lambda: main(int(sys.argv[1]), sys.argv[2]))
