"""Runs the engine over a journal in memory, which can be cut as a crash would cut it."""

from contextlib import asynccontextmanager

import anyio

from manywire.adapters.models import ScriptedModel
from manywire.core import Agent, Chunk, Limits, Message, Reducer, parse_chunk
from manywire.core.engine.recovery import rewind
from manywire.core.engine.resources import open_resources
from manywire.core.engine.run import Recorder, Run, first_draft
from manywire.core.engine.turn import Turn
from manywire.core.protocol import codec

QUESTION = Message.user("hi")


class Journal(Recorder):
    """A run's writer and recorder. Once `dies_at` returns true, it takes nothing more."""

    def __init__(self, base, dies_at):
        self.base = base
        self.lines, self.shown, self.saved = [], [], []
        self.committed = self.commits = 0
        self.died = anyio.Event()
        self._dies_at = dies_at

    def write(self, chunk):
        self.shown.append(chunk)
        self._add(chunk.json)
        self._reach(chunk)

    def write_transient(self, data):
        pass

    def note(self, key, value):
        self._add(codec.dumps([key, value]))

    def drop_note(self, key):
        self._add(codec.dumps([key]))

    async def commit(self):
        self.commits += 1
        count = len(self.lines)
        await self._pass("before commit")
        self.committed = max(count, self.committed)
        await self._pass("after commit")

    async def save(self, message, last_chunks):
        await self._pass("save", survive=True)
        if not self.died.is_set():
            self.saved.append(message)

    def fold(self, *, committed_only=False):
        reducer = Reducer(self.base)
        for line in self.lines[: self.committed if committed_only else None]:
            match codec.loads(line):
                case [key, value]:
                    reducer.notes[key] = value
                case [key]:
                    del reducer.notes[key]
                case chunk:
                    reducer.apply(parse_chunk(chunk))
        return reducer

    def _add(self, line):
        if not self.died.is_set():
            self.lines.append(line)

    def _reach(self, point):
        if not self.saved and not self.died.is_set() and self._dies_at(point):
            self.died.set()

    async def _pass(self, point, *, survive=False):
        if not survive:
            self._reach(point)
        await anyio.sleep(float("inf") if self.died.is_set() and not survive else 0)


class Started:
    """A run that is executing, with its journal."""

    def __init__(self, run, journal):
        self.run, self.journal = run, journal
        self.ended = anyio.Event()

    async def result(self):
        with anyio.fail_after(10):
            await self.ended.wait()
        return self.returned

    def rewound(self, **options):
        return rewind(self.journal.fold(**options))


@asynccontextmanager
async def running(handler, continues=None, *, resumed=False, dies_at=lambda _: False, **hooks):
    """Execute a run for the length of a block. It begins at the block's first await."""
    turn = Turn(messages=[QUESTION], chat_id="c", continues=continues, is_resumed=resumed)
    limits = hooks.pop("limits", Limits())
    journal = Journal(base := first_draft(turn, hooks), dies_at)

    async def execute():
        started.returned = await started.run.execute("r")
        started.ended.set()

    async def die():
        await journal.died.wait()
        started.run.suspend()

    async with open_resources() as resources, anyio.create_task_group() as tasks:
        options = {"hooks": hooks, "limits": limits, "resources": resources, "recorder": journal}
        started = Started(Run(handler, turn, base, journal, **options), journal)
        tasks.start_soon(execute)
        tasks.start_soon(die)
        yield started
        await started.result()
        tasks.cancel_scope.cancel()


async def run_once(handler, continues=None, **options):
    """Execute a run until it ends or dies."""
    async with running(handler, continues, **options) as started:
        pass
    return started


async def resume(handler, cut, **options):
    """Go on from a run that died or was suspended, and return the result."""
    return (await run_once(handler, cut.rewound(), resumed=True, **options)).returned


def at(kind, count=1):
    """Pick the point where a run dies: the nth chunk of a class, or a side of the nth commit."""
    seen = []

    def dies_at(point):
        if point == kind or (isinstance(point, Chunk) and type(point) is kind):
            seen.append(point)
        return len(seen) == count

    return dies_at


def stateless(*steps, **options):
    """Make an agent whose model picks its step by the calls that it has made so far."""
    mine = {item.name for step in steps for item in _items(step) if hasattr(item, "input")}

    def script(request):
        own = [m for m in request.messages if any(c.tool_name in mine for c in m.tool_calls)]
        return steps[min(len(own), len(steps) - 1)]

    agent = Agent(model := ScriptedModel(script), **options)
    agent.requests = model.requests
    return agent


def _items(step):
    return step if isinstance(step, list) else [step]
