"""The guide to Vercel's chatbot template, with both of its programs taken from the page."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[3] / "docs/vercel-template.md").read_text(encoding="utf-8")


def test_the_guide_serves_the_templates_requests(project, run):
    folder = project("ai7")
    for language, name in [("python", "app.py"), ("ts", "manywire.ts")]:
        (block,) = re.findall(rf"```{language}\n(.*?)```", GUIDE, re.S)
        (folder / name).write_text(block)
    run("esbuild", "manywire.ts", "--outfile=manywire.js", cwd=folder)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        variables = {"MANYWIRE_URL": url, "MANYWIRE_SECRET": "a secret"}
        with subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno())],
            cwd=folder,
            env=os.environ | variables,
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                run("node", "--test", "template.test.js", cwd=folder, **variables)
            finally:
                server.kill()
