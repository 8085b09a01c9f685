"""Holds each tool of a graph back until its call is committed.

When a tool starts, LangGraph puts an event in the graph's stream, and then LangChain awaits this
callback. The callback waits for the stream's reader to reach that event, since only then has the
reader shown the call.
"""

# pyright: reportMissingTypeStubs=false

import asyncio
import threading
from collections import defaultdict
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM

from ....core.engine.context import Orphaned
from ..calls import Calls

_BLOCKED_AFTER = 2
"""Seconds after which a silent event loop is taken to be waiting for the tool's own thread."""

# A callback in the graph's config would come before LangGraph's own. One from this hook comes last.
_current = ContextVar[BaseCallbackHandler | None]("manywire_tool_gate", default=None)
register_configure_hook(_current, inheritable=False)


class ToolGate(AsyncCallbackHandler):
    """Serves one run. The graph's config needs `starts`, and its task has to call `open`."""

    run_inline = raise_error = True

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self.starts = _Starts()
        self._announced = defaultdict[str, asyncio.Queue[str | None]](asyncio.Queue)
        self._waiting: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def open(self) -> None:
        """Hold back the tools that this task starts, itself or through other tasks and threads."""
        _current.set(self)

    def announce(self, call_id: str, key: str | None) -> None:
        """Say that the reader has reached a tool's start. `key` is its call's, if that is shown."""
        self._announced[call_id].put_nowait(key)

    def close(self) -> None:
        """Keep the tools that have not started from starting."""
        self._is_closed = True
        for task in self._waiting:
            task.cancel()

    async def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        thread = self.starts.threads.pop(facts["run_id"], None)
        # A tool that does not get the graph's callbacks is not in the graph's stream either.
        is_streamed = thread is not None and TAG_NOSTREAM not in (facts.get("tags") or ())
        admission = self._admit(serialized["name"], facts, is_streamed and bool(facts["metadata"]))
        if asyncio.get_running_loop() is self._loop:
            await admission
            return
        # For a sync tool, LangChain runs this on a loop of its own while the tool's thread waits.
        # If that thread is our loop's, or blocks it, nothing can be committed before the tool.
        heard = threading.Event()
        self._loop.call_soon_threadsafe(heard.set)
        admitted = asyncio.run_coroutine_threadsafe(admission, self._loop)
        if thread != self._loop_thread and heard.wait(_BLOCKED_AFTER):
            await asyncio.wrap_future(admitted)

    async def _admit(self, name: str, facts: dict[str, Any], is_streamed: bool) -> None:
        """Return once the tool may start. LangChain lets only a cancellation stop a sync tool."""
        task = asyncio.current_task()
        if self._is_closed or task is None:
            raise asyncio.CancelledError
        self._waiting.add(task)
        try:
            call_id = facts.get("tool_call_id") or str(facts["run_id"])
            if is_streamed:
                key = await self._announced[call_id].get()
            else:
                key = self._calls.find(call_id, name, facts.get("inputs"))
            if key is not None:
                await self._calls.start(key)
        except Orphaned:
            raise asyncio.CancelledError from None
        finally:
            self._waiting.discard(task)


class _Starts(BaseCallbackHandler):
    """Notes the tools that get the graph's callbacks, and the thread that starts each."""

    run_inline = True

    def __init__(self) -> None:
        self.threads: dict[UUID, int] = {}

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        self.threads[facts["run_id"]] = threading.get_ident()
