"""Whatever raises on the way, a run ends exactly once."""

import random

import anyio
import pytest
from opentelemetry import trace

from manywire.adapters.models import Call
from manywire.core import Ending, ModelError, RecordingWriter, run_handler
from support.crashes import Journal, running, stateless

pytestmark = pytest.mark.anyio


class Strange(BaseException):
    pass


async def add():
    return 3


async def test_a_run_ends_once_though_its_hooks_writer_store_and_tracer_raise(monkeypatch, logs):
    rng, outcomes = random.Random(1), set()

    def maybe_fail(chance, kinds=(OSError, SystemExit, Strange)):
        if rng.random() < chance:
            raise rng.choice(kinds)

    def failing(function, chance):
        def call(*arguments):
            function(*arguments)
            maybe_fail(chance)

        return call

    class Span:
        def __getattr__(self, name):
            return lambda *_, **__: maybe_fail(0.1, [OSError]) or self

        def __enter__(self):
            return self.enter()

        def __exit__(self, *_):
            self.exit()

    async def save(journal, message, last_chunks):
        maybe_fail(0.1)

    monkeypatch.setattr(trace, "get_tracer", lambda _: Span())
    monkeypatch.setattr(Journal, "write", failing(Journal.write, 0.02))
    monkeypatch.setattr(Journal, "save", save)
    for _ in range(150):
        finished = []
        agent = stateless(
            ["Let me add.", Call("add")], rng.choice(["3.", ModelError("x")]), tools=[add]
        )
        hooks = {
            "message_metadata": failing(id, 0.02),
            "on_step_finish": failing(id, 0.3),
            "on_error": failing(id, 0.5),
            "on_finish": failing(finished.append, 0.5),
        }
        async with running(agent, **hooks) as started:
            for _ in range(rng.randrange(100)):
                await anyio.sleep(0)
            started.run.stop()
            result = await started.result()
        *earlier, last = started.journal.shown
        assert isinstance(last, Ending) and not any(isinstance(c, Ending) for c in earlier)
        assert finished == [result] and all(c.is_settled for c in result.message.tool_calls)
        outcomes.add(result.outcome)
    assert outcomes == {"completed", "failed", "stopped"}
    assert {"tracing failed", "writing failed", "on_finish failed"} <= {e["event"] for e in logs}


async def test_a_writer_that_always_raises_fails_the_run_before_any_work():
    class Broken(RecordingWriter):
        def write(self, chunk):
            raise OSError

    agent, finished = stateless("Hello."), []
    result = await run_handler(agent, Broken(), "hi", on_finish=finished.append)
    assert (result.outcome, finished, len(agent.requests)) == ("failed", [result], 0)
