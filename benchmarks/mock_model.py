"""A Chat Completions server that costs little. The last user message says what to stream:

    tokens=200 rate=50    text, at so many tokens a second; rate=0 is as fast as it can
    calls=10 steps=3      first that many steps, each with that many calls
    tool=add              the tool to call, if the request offers it (default: weather)
    pieces=1000           how many more deltas each call's input has
    comments=1            nothing but SSE comments, without end

Run it as `python -m benchmarks.mock_model PORT`.
"""

import asyncio
import itertools
import re
import sys
import zlib

import httptools
import orjson
import uvloop

from benchmarks import tokens

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
EVENT = (
    b'data: {"id":"chatcmpl-mock","object":"chat.completion.chunk","created":1,"model":"mock",'
    b'"choices":%b}\n\n'
)
CHOICE = b'[{"index":0,"delta":%b,"logprobs":null,"finish_reason":%b}]'
USAGE = b'[],"usage":{"prompt_tokens":9,"completion_tokens":%d,"total_tokens":%d}'
call_ids = itertools.count()


def chunked(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def delta(body, finish=b"null"):
    return chunked(EVENT % (CHOICE % (body, finish)))


def read_orders(request):
    """Give the orders, and how many steps have answered them so far."""
    messages = request["messages"]
    last = max(index for index, message in enumerate(messages) if message["role"] == "user")
    content = messages[last]["content"]
    text = content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
    steps = sum(message["role"] == "assistant" for message in messages[last:])
    return dict(re.findall(r"(\w+)=([\w-]+)", text)), steps


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.body, self.held, self.task = transport, [], [], None
        self.parser = httptools.HttpRequestParser(self)
        self.writable = asyncio.Event()
        self.writable.set()
        self.pause_writing, self.resume_writing = self.writable.clear, self.writable.set

    def data_received(self, data):
        self.parser.feed_data(data)

    def connection_lost(self, error):
        if self.task:
            self.task.cancel()

    def on_body(self, piece):
        self.body.append(piece)

    def on_message_complete(self):
        request, self.body = orjson.loads(b"".join(self.body)), []
        self.task = asyncio.create_task(self.answer(request))

    async def answer(self, request):
        orders, steps = read_orders(request)
        count, name = int(orders.get("tokens", 20)), orders.get("tool", "weather")
        offered = {t["function"]["name"]: t["function"] for t in request.get("tools", ())}
        self.transport.write(HEAD + delta(b'{"role":"assistant","content":""}'))
        while "comments" in orders:
            await self.write(chunked(b": still here\n\n"))
        calls = "calls" in orders and name in offered and steps < int(orders.get("steps", 1))
        if calls:
            for index in range(int(orders["calls"])):
                await self.call(index, offered[name], count, int(orders.get("pieces", 0)))
        else:
            await self.say(count, float(orders.get("rate", 0)))
        await self.write(
            delta(b"{}", b'"tool_calls"' if calls else b'"stop"')
            + chunked(EVENT % (USAGE % (count, count + 9)))
            + chunked(b"data: [DONE]\n\n")
            + chunked(b""),
            at_once=True,
        )

    async def say(self, count, rate):
        loop, checksum = asyncio.get_running_loop(), 0
        start = loop.time()
        for number in range(count):
            if rate and number:
                await asyncio.sleep(start + number / rate - loop.time())
            token = tokens.stamp() if number < count - 1 else tokens.seal(checksum)
            checksum = zlib.crc32(token, checksum)
            await self.write(delta(b'{"content":"%b"}' % token), at_once=rate > 0)

    async def call(self, index, tool, count, pieces):
        field = tool["parameters"]["required"][0]
        opening = {"id": f"call_{next(call_ids)}", "type": "function"}
        texts = [f'{{"{field}":"tokens={count} ', *["more "] * pieces, '"}']
        for number, text in enumerate(texts):
            function = {"arguments": text} | ({} if number else {"name": tool["name"]})
            call = {"index": index, "function": function} | ({} if number else opening)
            await self.write(delta(orjson.dumps({"tool_calls": [call]})))

    async def write(self, event, at_once=False):
        """Unpaced events go out 16 at a time. With a write each, the mock would set the pace."""
        self.held.append(event)
        if at_once or len(self.held) == 16:
            self.transport.write(b"".join(self.held))
            self.held = []
            await asyncio.sleep(0)
            await self.writable.wait()


async def main(port):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
