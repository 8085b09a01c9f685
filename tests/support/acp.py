"""An editor's side of ACP. Every line of the agent is checked against the protocol's npm schema."""

import asyncio
import functools
import itertools
import json
import os
import tempfile
from contextlib import asynccontextmanager, suppress

import anyio
import jsonschema

from manywire.adapters.mcp import MCPServer
from manywire.composition import Runtime
from manywire.core import Message
from manywire.core.engine.turn import LOCAL_USER
from manywire.transports.dialects.acp.server import serve_acp
from manywire.transports.ipc.pipes import Pipes
from support.oracle import NODE
from support.servers import MANYWIRE, ROOT, command

MODULES = ROOT / "tests/oracle/node_modules"
SCHEMA = json.loads((MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json").read_text())
SIDES = {
    kind["x-method"]: kind["x-side"] for kind in SCHEMA["$defs"].values() if "x-method" in kind
}
FORMS = {"elicitation": {"form": {}}}
NOTICES = {"session": {"notices": {}}}


@functools.cache
def validator(method, *suffixes):
    """The schema's root takes any object as an extension, so each method's own type is used."""
    (name,) = (
        name
        for name, kind in SCHEMA["$defs"].items()
        if name == method or (kind.get("x-method") == method and name.endswith(suffixes))
    )
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": SCHEMA["$defs"]})


def check(message, methods):
    """Check a line of the agent. `methods` has the method of each of the client's requests."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        suffix = "Request" if "id" in message else "Notification"
        validator(message["method"], suffix).validate(message["params"])
    elif "error" in message:
        validator("Error").validate(message["error"])
    else:
        validator(methods[message["id"]], "Response").validate(message["result"])


def text_of(updates, kind="agent_message_chunk"):
    chunks = (update["content"] for update in updates if update["sessionUpdate"] == kind)
    return "".join(block["text"] for block in chunks if block["type"] == "text")


def calls_of(updates):
    """Fold the updates of tool calls, as an editor does."""
    calls = {}
    for update in updates:
        if update["sessionUpdate"] == "tool_call":
            assert update["toolCallId"] not in calls
            calls[update["toolCallId"]] = dict(update)
        elif update["sessionUpdate"] == "tool_call_update":
            calls[update["toolCallId"]] |= update
    return list(calls.values())


async def last_message(editor, session):
    (body,) = await editor.chats.history(session, LOCAL_USER, limit=1)
    return Message.from_wire(json.loads(body))


class Failure(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error["data"]


class Editor:
    """`updates` has every session's updates, and `asked` the agent's requests."""

    def __init__(self, reader, write):
        self.updates, self.asked, self.withdrawn = [], [], []
        self.write = write
        self._reader = reader
        self._ids = itertools.count(1)
        self._methods, self._responses, self._unanswered = {}, {}, []

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        self._methods[request_id := next(self._ids)] = method
        self.send(id=request_id, method=method, params=params)
        return request_id

    def start_prompt(self, session, *blocks):
        blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        return self.start("session/prompt", sessionId=session, prompt=blocks)

    def cancel(self, session):
        self.send(method="session/cancel", params={"sessionId": session})

    async def read(self):
        message = json.loads(await self._reader.readline())
        check(message, self._methods)
        match message.get("method"):
            case None:
                self._responses[message["id"]] = message
            case "session/update":
                self.updates.append(message["params"]["update"])
            case "$/cancel_request":
                self.withdrawn.append(message["params"]["requestId"])
            case _:
                self.asked.append(message)
                self._unanswered.append(message)

    async def until(self, condition):
        with anyio.fail_after(60):
            while not condition():
                await self.read()

    async def result(self, request_id):
        await self.until(lambda: request_id in self._responses)
        if "error" in (response := self._responses.pop(request_id)):
            raise Failure(response["error"])
        return response["result"]

    async def call(self, method, **params):
        return await self.result(self.start(method, **params))

    async def next_request(self):
        await self.until(lambda: self._unanswered)
        return self._unanswered.pop(0)

    async def choose(self, kind):
        """Answer the next request for a permission, and return its tool call."""
        request = await self.next_request()
        (option,) = (option for option in request["params"]["options"] if option["kind"] == kind)
        outcome = {"outcome": "selected", "optionId": option["optionId"]}
        self.send(id=request["id"], result={"outcome": outcome})
        return request["params"]["toolCall"]

    async def new(self, cwd=ROOT, servers=()):
        return (await self.call("session/new", cwd=str(cwd), mcpServers=servers))["sessionId"]

    async def load(self, session, servers=()):
        self.updates.clear()
        return await self.call("session/load", sessionId=session, cwd=str(ROOT), mcpServers=servers)

    async def prompt(self, session, *blocks, choices=()):
        """Return the stop reason of a turn, in which the user picks these kinds of option."""
        self.updates.clear()
        request_id = self.start_prompt(session, *blocks)
        for kind in choices:
            await self.choose(kind)
        return (await self.result(request_id))["stopReason"]

    @property
    def text(self):
        return text_of(self.updates)

    @property
    def calls(self):
        return calls_of(self.updates)


@asynccontextmanager
async def editor_of(handler, can=None, *, store="memory", **options):
    """Serve a handler over real pipes in this event loop. Gives an `Editor`, with `.chats`."""
    (agent_in, editor_out), (editor_in, agent_out) = os.pipe(), os.pipe()
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(1 << 28)
    reading, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(editor_in, "rb")
    )
    writing, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(editor_out, "wb"))
    editor = Editor(reader, writing.write)
    editor.reading = reading
    async with Runtime(handler, store=store, **options) as runtime:
        editor.chats = runtime.chats
        serving = asyncio.create_task(
            serve_acp(
                runtime.chats,
                Pipes(agent_in, agent_out),
                anyio.Event(),
                connect=lambda name, **address: MCPServer(name, **address).connected(),
            )
        )
        try:
            await editor.call("initialize", protocolVersion=1, clientCapabilities=can or {})
            yield editor
        finally:
            writing.close()
            reading.close()
            await serving
            os.close(agent_in)
            os.close(agent_out)


@asynccontextmanager
async def acp_command(*arguments, **options):
    """Run `manywire acp`. Gives an `Editor`, with `.process`."""
    async with command(MANYWIRE, "acp", *arguments, **options) as process:
        editor = Editor(process.stdout, process.stdin.write)
        editor.process = process
        editor.agent = await editor.call("initialize", protocolVersion=1)
        yield editor


class AcpxRun:
    """Reads the agent's lines from what acpx prints, which has both directions."""

    def __init__(self, process):
        self.process = process
        self._methods, self._asked = {}, set()

    async def next(self):
        while text := await self.process.stdout.readline():
            line = json.loads(text)
            if SIDES.get(line.get("method")) == "agent":
                self._methods[line.get("id")] = line["method"]
            elif "method" not in line and line["id"] in self._asked:
                self._asked.remove(line["id"])
            else:
                check(line, self._methods)
                if "method" in line and "id" in line:
                    self._asked.add(line["id"])
                return line
        raise EOFError(self.process.log())

    async def rest(self):
        lines = []
        with suppress(EOFError):
            while True:
                lines.append(await self.next())
        await self.process.wait()
        return lines


@asynccontextmanager
async def acpx(agent, *arguments):
    """Run the real acpx on `manywire acp AGENT`, with a home folder of its own."""
    with tempfile.TemporaryDirectory() as home:
        cli = (NODE, MODULES / "acpx/dist/cli.js", "--agent", f"'{MANYWIRE}' acp {agent}")
        env = {"HOME": home, "PYTHONPATH": str(ROOT / "tests")}
        async with command(*cli, "--format", "json", *arguments, cwd=home, env=env) as process:
            process.stdin.close()
            yield AcpxRun(process)
