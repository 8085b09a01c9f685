"""Drives the real AG-UI and CopilotKit clients. tests/oracle/ag_ui.mjs is the other end."""

import json
import uuid

from support.oracle import Oracle, open_oracle

CLIENTS = ["ag-ui", "copilotkit"]


def open_ag_ui():
    """Start the clients' process for the length of a block, which gets an `AGUIClients`."""
    return open_oracle("ag_ui.mjs", AGUIClients)


class AGUIClients(Oracle):
    async def thread(self, id, server, client="ag-ui", *, tools=None, context=(), **options):
        """Make an `HttpAgent`, or CopilotKit's agent, for an `Http` server.

        `tools` has the front end's tools by name, each `{result, followUp?}`. Only CopilotKit runs
        them by itself. `agent` names the server's agent.
        """
        options |= {"url": server.url, "headers": server.headers, "context": context}
        handle = await self.call("open", id=id, client=client, tools=tools or {}, **options)
        return Thread(self, handle)


class Thread:
    """`messages`, `state` and `interrupts` are the client's. The rest is of its latest request."""

    def __init__(self, clients, handle):
        self._clients, self._handle = clients, handle
        self.messages, self.interrupts, self.events, self.errors, self.warnings = [], [], [], [], []
        self.state = None

    async def start(self, *added, method="run", messages=None, state=None, **options):
        """Add messages or texts, and run without waiting. `options` go to `runAgent`."""
        new = [said(item) if isinstance(item, str) else item for item in added]
        messages = [*(self.messages if messages is None else messages), *new]
        await self._call("start", method=method, messages=messages, state=state, options=options)
        return self

    async def settle(self):
        """Wait until the client is idle, after any automatic requests."""
        vars(self).update(await self._call("settle"))
        return self

    async def run(self, *added, **options):
        """Start and settle. The client must have nothing to complain of."""
        await (await self.start(*added, **options)).settle()
        assert (self.errors, self.warnings) == ([], []), (self.errors, self.warnings, self.events)
        return self

    async def connect(self):
        """Load the chat, and follow its live answer."""
        return await self.run(method="connect")

    async def resume(self, *payloads, **options):
        """Answer the interrupts in order. `None` cancels one."""
        entries = [
            {"interruptId": interrupt["id"], "status": "cancelled"}
            | ({} if payload is None else {"status": "resolved", "payload": payload})
            for interrupt, payload in zip(self.interrupts, payloads, strict=True)
        ]
        return await self.run(resume=entries, **options)

    async def until(self, text):
        """Wait until the JSON of the messages holds this text."""
        vars(self).update(await self._call("until", text=text, where="messages"))
        return self

    async def until_event(self, kind):
        """Wait for an event of this type."""
        vars(self).update(await self._call("until", text=kind, where="events"))
        return self

    async def stop(self):
        """Press Stop, which in an `HttpAgent` only drops the connection."""
        await self._call("stop")
        return await self.settle()

    @property
    def texts(self):
        """What the user and the assistant have said, without sub-agents."""
        return [
            message["content"]
            for message in self.messages
            if message["role"] in ("user", "assistant")
            and "content" in message
            and "subagentRunId" not in message
        ]

    @property
    def calls(self):
        """The name, input and result of each call. One with no result has `None`."""
        results = {m["toolCallId"]: m["content"] for m in self.messages if m["role"] == "tool"}
        return [
            (call["function"]["name"], _input_of(call), results.get(call["id"]))
            for message in self.messages
            for call in message.get("toolCalls", ())
        ]

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    async def _call(self, operation, **arguments):
        return await self._clients.call(operation, handle=self._handle, **arguments)


def said(content, id=None):
    return {"id": id or uuid.uuid4().hex, "role": "user", "content": content}


def comparable(messages):
    """Return messages without what a client decides: a result's id and place, and JSON's spaces."""
    results = [_parsed(m) | {"id": None} for m in messages if m["role"] == "tool"]
    others = [
        m | {"toolCalls": [(c["id"], c["function"]["name"], _input_of(c)) for c in m["toolCalls"]]}
        if "toolCalls" in m
        else m
        for m in messages
        if m["role"] != "tool"
    ]
    return others, sorted(results, key=lambda result: result["toolCallId"])


def _parsed(result):
    kept = {key: value for key, value in result.items() if key != "error"}
    return kept | {"content": _json_or_text(result["content"])}


def _input_of(call):
    return _json_or_text(call["function"]["arguments"])


def _json_or_text(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return text
