"""A sidecar's time from launch, beside the time that the Python peers take just to be imported."""

import os
import subprocess
import time

import orjson

from benchmarks import tokens
from benchmarks.harness import MANYWIRE, ROOT
from benchmarks.load import send_body


def sidecar(env):
    start, pipe = time.perf_counter(), subprocess.PIPE
    command = [MANYWIRE, "sidecar", "benchmarks.app:handler"]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | env, stdin=pipe, stdout=pipe
    ) as child:
        child.stdout.readline()
        figures, text = {"ready ms": (time.perf_counter() - start) * 1e3}, ""
        frame = {"type": "send", "requestId": "r", **send_body("tokens=20")}
        child.stdin.write(orjson.dumps(frame) + b"\n")
        child.stdin.flush()
        while chunk := orjson.loads(child.stdout.readline()).get("chunk"):
            if chunk["type"] == "text-delta":
                figures.setdefault("first token ms", (time.perf_counter() - start) * 1e3)
                text += chunk["delta"]
    tokens.check(text, 20)
    return figures


def import_only(python, module):
    start = time.perf_counter()
    subprocess.run([python, "-c", f"import os, {module}; os._exit(0)"], check=True)
    return {"ready ms": (time.perf_counter() - start) * 1e3}
