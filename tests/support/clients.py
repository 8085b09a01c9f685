"""The real AI SDK clients as a plain function, for tests that also run on trio."""

import json
import subprocess
from contextlib import contextmanager

from support.oracle import NODE
from support.servers import ROOT


@contextmanager
def open_fold():
    """Give `fold(streams, version)`: the state that each list of chunks leaves a client in."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([NODE, ROOT / "tests/oracle/driver.mjs"], **pipes) as node:

        def fold(streams, version="7.1.21"):
            streams = [[wire(chunk) for chunk in chunks] for chunks in streams]
            request = {"operation": "fold", "streams": streams, "version": version}
            node.stdin.write(json.dumps(request).encode() + b"\n")
            node.stdin.flush()
            return json.loads(node.stdout.readline())["result"]

        yield fold


def wire(chunk):
    return chunk if isinstance(chunk, dict) else json.loads(chunk.json)


def comparable(message, version="7.1.21"):
    """Drop from a message's JSON the few fields that this client version keeps differently."""
    parts = [dict(part) for part in message["parts"]]
    for part in parts:
        if version == "6.0.0" and part["type"] == "reasoning":
            part.pop("id", None)
        if version in ("5.0.299", "6.0.0") and part["type"] == "file":
            part.pop("providerMetadata", None)
        if version == "5.0.299" and part["type"] == "dynamic-tool":
            part.pop("providerExecuted", None)
        if version != "7.1.21" and part.get("state") == "output-error":
            part.pop("input", None)
            part.pop("rawInput", None)
    return message | {"parts": parts}
