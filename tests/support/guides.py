"""A guide from docs/guides, pasted into a folder and run as its text says."""

import functools
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from support.servers import ROOT

GUIDES = ROOT / "docs/guides"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
BIN = Path(sys.executable).parent


class Guide:
    """Each titled block goes into the file of that name, with `port` in place of 8000."""

    def __init__(self, name, folder, port):
        self.folder, self.url = folder, f"http://127.0.0.1:{port}"
        text = (GUIDES / f"{name}.md").read_text(encoding="utf-8")
        self._blocks = BLOCK.findall(text.replace("8000", str(port)))
        for language, title, code in self._blocks:
            assert title or language == "sh", f"No test would run this block:\n{code}"
            if title:
                self.append(title, code)

    def append(self, name, code):
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(code)

    @contextmanager
    def serve(self):
        """Run the command that starts the guide's server."""
        (line,) = [code for kind, _, code in self._blocks if kind == "sh" and "--port" in code]
        with self._shell(line) as process:
            while not self._is_up():
                assert process.poll() is None
                time.sleep(0.1)
            yield

    def try_it(self):
        """Run try.py, and check that it prints what the guide shows."""
        with self._shell("python try.py", stdout=subprocess.PIPE, text=True) as process:
            printed, _ = process.communicate()
        assert (printed, process.returncode) == ((self.folder / "output").read_text(), 0)

    @contextmanager
    def _shell(self, line, **options):
        env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        with subprocess.Popen(
            line, shell=True, cwd=self.folder, env=env, start_new_session=True, **options
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _is_up(self):
        try:
            return bool(httpx.get(self.url, verify=False, timeout=30))
        except httpx.ConnectError:
            return False


def broken_links(page):
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", _prose(page))
    return [
        f"{path}#{anchor}"
        for path, anchor in links
        if not (target := page.parent / path).exists()
        or (anchor and anchor not in _anchors(target))
    ]


def _prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@functools.cache
def _anchors(page):
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
