"""Live answers during a deploy: are they all completed, and how soon do they go on?

Three nodes on PostgreSQL and Redis behind nginx get a rolling restart, and then one is killed.
After that, one node on SQLite is restarted and killed. Times are taken where users would see them:
in the chats of the npm package's clients. Run it as `benchmarks/run deploy`.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from pathlib import Path

import click

from benchmarks import harness
from support.cluster import balancer
from support.ports import reserved_port
from support.servers import ROOT, TOKEN, command, serve
from support.services import Postgres, Redis

PACKAGE = ROOT / "clients/js"
HAND_OVER, DEATH, RESTART = "a hand-over", "a node's death", "a restart on SQLite"
GOALS = {HAND_OVER: 1, DEATH: 12, RESTART: 1}
"""The seconds within which an answer should go on."""
LAST_STEP_TIMEOUT = 60


class Node:
    """A server that keeps its port over restarts. `stack` ends its processes."""

    def __init__(self, stack, env):
        self._stack, self._env = stack, env
        self._port = stack.enter_context(reserved_port())
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self):
        serving = serve("benchmarks.deploy_app:agent", port=self._port, env=self._env)
        self._process = (await self._stack.enter_async_context(serving)).process

    async def stop(self, how):
        """End the process with this signal, and return its id."""
        self._process.send_signal(how)
        await self._process.wait()
        return self._process.pid


class Trial:
    """One set of live answers, and what is done to the servers meanwhile."""

    def __init__(self, folder, answers, step):
        self._folder, self._answers, self._step = folder, answers, step
        self._ends = {}
        """By process id: how it ended, and from when the wait counts if not its last output."""
        self.clients = []

    async def on_cluster(self, store, bus, *, kills):
        async with (
            self._nodes(3, store, bus) as nodes,
            balancer(nodes) as nginx,
            self._live_answers(nginx.url),
        ):
            for node in nodes:
                self._ends[await node.stop(signal.SIGTERM)] = HAND_OVER, None
                await node.start()
                await asyncio.sleep(self._step)
            if kills:
                killed_at = time.time()
                # The first node has been up the longest, so it has answers again.
                self._ends[await nodes[0].stop(signal.SIGKILL)] = DEATH, killed_at
                await asyncio.sleep(GOALS[DEATH])

    async def on_sqlite(self):
        async with (
            self._nodes(1, self._folder / "chats.db") as [node],
            self._live_answers(node.url),
        ):
            for how in (signal.SIGTERM, signal.SIGKILL):
                pid = await node.stop(how)
                await node.start()
                self._ends[pid] = RESTART, time.time()
                await asyncio.sleep(GOALS[RESTART] + 1.5 * self._step)

    def show(self):
        """Print the results, and return whether every answer came out right."""
        clients = self.clients
        calls = Counter((self._folder / "calls").read_text().splitlines())
        completed = sum(client["outcome"] == "completed" for client in clients)
        equal = sum(client["isEqual"] for client in clients)
        errors = Counter(error for client in clients for error in client["errors"])
        repeated = sum(count > 1 for count in calls.values())
        print(f"  Answers completed: {completed} of {self._answers}")
        print(f"  Clients that ended with what history holds: {equal} of {self._answers}")
        print(f"  Errors shown to clients: {dict(errors) or 0}")
        print(f"  Tool calls that ran twice: {repeated} of {len(calls)}")
        waits = self._waits()
        for cause, seconds in waits.items():
            longest = f"{max(seconds):.2f} s" if seconds else "none went on"
            print(f"  Longest wait after {cause}: {longest}", end=" ")
            print(f"(goal {GOALS[cause]} s, {len(seconds)} times)")
        is_whole = completed == equal == self._answers
        return is_whole and not errors and not repeated and all(waits.values())

    def _waits(self):
        waits = {cause: [] for cause, _ in self._ends.values()}
        for move in (move for client in self.clients for move in client["moves"]):
            # A live node can lose a run too, if it is too busy to renew the lease.
            cause, since = self._ends.get(move["pid"], (HAND_OVER, None))
            waits.setdefault(cause, []).append(move["next"] - (since or move["last"]))
        return waits

    @asynccontextmanager
    async def _nodes(self, count, store, bus=""):
        env = {"DEPLOY_FOLDER": self._folder, "DEPLOY_STEP": self._step}
        env |= {"MANYWIRE_STORE": store, "MANYWIRE_BUS": bus}
        async with AsyncExitStack() as stack:
            nodes = [Node(stack, {k: str(v) for k, v in env.items()}) for _ in range(count)]
            await asyncio.gather(*(node.start() for node in nodes))
            yield nodes

    @asynccontextmanager
    async def _live_answers(self, url):
        """Keep the answers streaming for the length of a block, and then let them end."""
        script = bundle_clients(self._folder)
        async with command("node", script, url, TOKEN, self._answers, self._step) as process:
            if await process.stdout.readline() != b"live\n":
                raise RuntimeError("The clients did not start.")
            yield
            (self._folder / "finish").touch()
            report = await asyncio.wait_for(process.stdout.read(), LAST_STEP_TIMEOUT)
            self.clients = json.loads(report)


def bundle_clients(folder):
    """Join the driver with the package's source and the release of `ai` that it is built with."""
    modules, script = PACKAGE / "node_modules", folder / "clients.mjs"
    if not modules.exists():
        subprocess.run(["npm", "ci", "--loglevel", "error"], cwd=PACKAGE, check=True)
    flags = ["--bundle", "--format=esm", "--log-level=error", f"--outfile={script}"]
    flags += ["--external:node:*", f"--alias:manywire={PACKAGE / 'src/index.ts'}"]
    subprocess.run(
        [modules / ".bin/esbuild", Path(__file__).with_name("deploy_clients.mjs"), *flags],
        env=os.environ | {"NODE_PATH": str(modules)},
        check=True,
    )
    return script


def run_trial(title, disturb, answers, step):
    print(title, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder), answers, step)
        with redirect_stdout(sys.stderr):  # Each process's log is printed when it ends.
            harness.run(disturb(trial))
        return trial.show()


@click.command()
@click.option("--answers", default=200, show_default=True)
@click.option("--step", default=3.0, show_default=True, help="Seconds of text in each step.")
@click.option("--rolling-only", is_flag=True, help="Leave out the kill, and SQLite.")
def main(answers, step, rolling_only):
    with Postgres(fsync=True) as postgres, Redis() as redis:
        services = postgres.new_database(), redis.url()
        is_right = run_trial(
            "Three nodes on PostgreSQL and Redis, behind nginx",
            lambda trial: trial.on_cluster(*services, kills=not rolling_only),
            answers,
            step,
        )
    if not rolling_only:
        is_right &= run_trial("One node on SQLite", Trial.on_sqlite, answers, step)
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
