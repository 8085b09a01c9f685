"""Starts what `scripts/test-real` has installed."""

import os
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from support.ports import reserved_port

WINDOW = 2048
# With a proxy in the environment, the default opener would send it requests for loopback too.
_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


class Llama:
    """A running `llama-server`."""

    def __init__(self, port):
        self._origin = f"http://127.0.0.1:{port}"
        self.env = {"OPENAI_BASE_URL": f"{self._origin}/v1", "OPENAI_API_KEY": "none"}

    def is_ready(self):
        try:
            _open(f"{self._origin}/health", timeout=5).close()
        except OSError:
            return False
        return True

    def tokens_written(self):
        """Return the server's own count of the tokens in all its finished answers."""
        with _open(f"{self._origin}/metrics", timeout=60) as response:
            lines = response.read().decode().splitlines()
        values = dict(line.split() for line in lines if not line.startswith("#"))
        return int(values["llamacpp:tokens_predicted_total"])


@pytest.fixture(scope="session")
def installed():
    if "MANYWIRE_REAL_CACHE" not in os.environ:
        pytest.fail("Run these tests with scripts/test-real.")
    return Path(os.environ["MANYWIRE_REAL_CACHE"]).resolve()


@pytest.fixture(scope="session")
def llama(installed):
    with reserved_port() as port, open(installed / "llama.log", "wb") as log:
        flags = f"--host 127.0.0.1 --port {port} -c {WINDOW} -np 1 -t 1 --jinja --metrics --temp 0"
        program = ["llama-server", "-m", installed / "granite.gguf", *flags.split()]
        with subprocess.Popen(program, stdout=log, stderr=log) as process:
            try:
                server, deadline = Llama(port), time.monotonic() + 60
                while not server.is_ready():
                    assert process.poll() is None and time.monotonic() < deadline, f"See {log.name}"
                    time.sleep(0.1)
                yield server
            finally:
                process.kill()
