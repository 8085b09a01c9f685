"""The workloads that all servers run. Each checks every client's text and gives its figures."""

import asyncio
import gc
import statistics
import uuid

from benchmarks.harness import percentile
from benchmarks.load import Http, Socket, history, send_body, streams, user_message

_SETTLE = 1.2
"""Seconds for which CPU is still counted. manywire indexes a turn for search a second later."""
_HELD_DELAY = 100


async def _measure(server, count, tokens, rate, spread=0.0):
    before = server.cpu()
    requests = await streams(server.port, count, f"tokens={tokens} rate={rate}", spread)
    await asyncio.sleep(_SETTLE)
    return server.cpu() - before, [request.answer().check(tokens) for request in requests]


def _p99(answers):
    return percentile([delay for answer in answers for delay in answer.delays], 99)


async def paced(server):
    # Over 1.02 s and not 1 s, so that the streams do not tick in step with each other.
    cpu, answers = await _measure(server, 50, 500, rate=50, spread=1.02)
    return {"µs/token": cpu * 1e6 / (50 * 500), "p99 ms": _p99(answers)}


async def unpaced(server):
    cpu, _ = await _measure(server, 8, 5000, rate=0)
    return {"µs/token": cpu * 1e6 / (8 * 5000)}


async def turns(server):
    cpu, _ = await _measure(server, 200, 20, rate=0)
    return {"ms/turn": cpu * 1e3 / 200}


async def steps(server, agents=50, count=16):
    before = server.cpu()
    requests = await streams(server.port, agents, f"calls=1 steps={count - 1} tokens=20")
    await asyncio.sleep(_SETTLE)
    cpu = server.cpu() - before
    for request in requests:
        chunks = request.answer().check(20).chunks
        if sum(chunk["type"] == "tool-output-available" for _, chunk in chunks) != count - 1:
            raise AssertionError("a tool's result is missing")
    return {"ms/step": cpu * 1e3 / (agents * count)}


async def long_all(server):
    return await _long_chat(server, sends_all=True)


async def long_last(server):
    return await _long_chat(server, sends_all=False)


async def _long_chat(server, sends_all, size=1000, count=40):
    """Take turns, one after another, in a chat that the first turn brought to the server."""
    chat, messages = uuid.uuid4().hex, history(size)

    async def take_turn(is_first=False):
        messages.append(user_message("tokens=20"))
        sent = messages if sends_all or is_first else messages[-1:]
        body = send_body("", chat, messages=sent, keep=not sends_all)
        answer = (await Http.fetch(server.port, body)).answer().check(20)
        messages.append(answer.message)

    await take_turn(is_first=True)
    await asyncio.sleep(_SETTLE)
    before = server.cpu()
    for _ in range(count):
        await take_turn()
    await asyncio.sleep(_SETTLE)
    return {"ms/turn": (server.cpu() - before) * 1e3 / count}


async def idle(server):
    answers = []
    for _ in range(15):
        (request,) = await streams(server.port, 1, "tokens=10 rate=50")
        answers.append(request.answer().check(10))
        await asyncio.sleep(0.2)
    return {
        "first token ms": statistics.median(answer.first_token for answer in answers),
        "token delay ms": statistics.median(d for answer in answers for d in answer.delays),
    }


async def room(server, viewers=1000, tokens=500):
    chat, sockets = uuid.uuid4().hex, []
    for _ in range(viewers):
        sockets.append(socket := await Socket.open(server.port))
        socket.send("join", id=chat)
        await socket.joined.wait()
    sender = await Socket.open(server.port)
    await asyncio.sleep(1)
    before = server.cpu()
    sender.send("send", **send_body(f"tokens={tokens} rate=50", chat))
    await asyncio.gather(*(socket.done for socket in sockets))
    cpu = server.cpu() - before
    for socket in (*sockets, sender):
        socket.close()
    answers = [socket.answer().check(tokens) for socket in sockets]
    return {"µs/delivered token": cpu * 1e6 / (viewers * tokens), "p99 ms": _p99(answers)}


async def capacity(server):
    """Find, to a tenth or so, the most streams that keep p99 delay under 100 ms."""

    async def holds(count):
        # A second try, so that one hiccup of the machine does not end the search.
        return await holds_once(count) or await holds_once(count)

    async def holds_once(count):
        gc.collect()
        _, answers = await _measure(server, count, 300, rate=50, spread=2)
        # A server that is slow to begin answers has fewer at once than it was given.
        starts = percentile([answer.first_token for answer in answers], 99)
        return _p99(answers) < _HELD_DELAY and starts < 1000

    good, bad = 0, 40
    while bad <= 2560 and await holds(bad):
        good, bad = bad, bad * 2
    for _ in range(3):
        middle = (good + bad) // 2
        good, bad = (middle, bad) if await holds(middle) else (good, middle)
    return {"streams": good}
