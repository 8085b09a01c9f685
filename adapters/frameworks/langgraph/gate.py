"""Holds back a tool until its call is committed, and a model call until its prompt is checked.

When a tool starts, LangGraph puts an event in the graph's stream, and then LangChain awaits this
callback. The callback waits for the stream's reader to reach that event, since only then has the
reader shown the call. A model call likewise waits for the reader to show the results in its prompt.
"""

# pyright: reportMissingTypeStubs=false

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any
from uuid import UUID

import anyio
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM

from ....core.engine.context import Orphaned
from ..calls import Calls

_BLOCKED_AFTER = 2
"""Seconds after which a silent event loop is taken to be waiting for the tool's own thread."""
_RESULT_TIMEOUT = 10
"""Seconds that a model call waits for a result, which a node may have kept out of the stream."""

# A callback in the graph's config would come before LangGraph's own. One from this hook comes last.
_current = ContextVar[BaseCallbackHandler | None]("manywire_tool_gate", default=None)
register_configure_hook(_current, inheritable=False)


class Gate(AsyncCallbackHandler):
    """Serves one run. The graph's config needs `starts`, and its task has to call `open`."""

    run_inline = raise_error = True

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self.starts = _Starts()
        self._announced = defaultdict[str, asyncio.Queue[str | None]](asyncio.Queue)
        self._waiting: set[asyncio.Task[Any]] = set()
        self._running: dict[str, tuple[object, asyncio.Event]] = {}
        self._is_closed = False

    def open(self, before_model: Callable[[], Awaitable[None]], has_window: bool) -> None:
        """Hold back what this task starts, itself or through other tasks and threads.

        Model calls await `before_model` if there is a window, or once a tool may have given a file.
        """
        self._before_model = before_model
        self._checks_models = has_window or self._calls.has_new_files
        _current.set(self)

    def announce(self, call_id: str, key: str | None) -> None:
        """Say that the reader has reached a tool's start. `key` is its call's, if that is shown."""
        self._announced[call_id].put_nowait(key)

    def announce_result(self, key: str) -> None:
        """Say that the reader has shown a call's result."""
        if running := self._running.pop(key, None):
            running[1].set()

    def close(self) -> None:
        """Keep the tools and model calls that have not started from starting."""
        self._is_closed = True
        for task in self._waiting:
            task.cancel()

    async def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        thread = self.starts.threads.pop(facts["run_id"], None)
        # A tool that does not get the graph's callbacks is not in the graph's stream either.
        is_streamed = thread is not None and TAG_NOSTREAM not in (facts.get("tags") or ())
        is_streamed = is_streamed and bool(facts["metadata"])
        admission = self._hold(lambda: self._admit_tool(serialized["name"], facts, is_streamed))
        await self._on_our_loop(admission, thread)

    async def on_chat_model_start(self, serialized: Any, messages: Any, **facts: Any) -> None:
        thread = self.starts.threads.pop(facts["run_id"], None)
        if self._checks_models and thread is not None:
            has_started = threading.Event()
            admission = self._hold(lambda: self._admit_model(messages[0], facts, has_started))
            await self._on_our_loop(admission, thread)
            has_started.set()

    async def _on_our_loop(self, admission: Coroutine[Any, Any, None], thread: int | None) -> None:
        if asyncio.get_running_loop() is self._loop:
            await admission
            return
        # For a sync call, LangChain runs this on a loop of its own while the call's thread waits.
        # If that thread is our loop's, or blocks it, nothing can be done before the call.
        heard = threading.Event()
        self._loop.call_soon_threadsafe(heard.set)
        admitted = asyncio.run_coroutine_threadsafe(admission, self._loop)
        if thread != self._loop_thread and heard.wait(_BLOCKED_AFTER):
            await asyncio.wrap_future(admitted)

    async def _hold(self, admit: Callable[[], Awaitable[None]]) -> None:
        """Return once a call may start. LangChain lets only a cancellation stop a sync one."""
        task = asyncio.current_task()
        if self._is_closed or task is None:
            raise asyncio.CancelledError
        self._waiting.add(task)
        try:
            await admit()
        except Orphaned:
            raise asyncio.CancelledError from None
        finally:
            self._waiting.discard(task)

    async def _admit_tool(self, name: str, facts: dict[str, Any], is_streamed: bool) -> None:
        call_id = facts.get("tool_call_id") or str(facts["run_id"])
        if is_streamed:
            key = await self._announced[call_id].get()
        else:
            key = self._calls.find(call_id, name, facts.get("inputs"))
        if key is not None:
            self._checks_models = True
            self._running[key] = _node_run(facts), asyncio.Event()
            await self._calls.start(key)

    async def _admit_model(
        self, messages: list[Any], facts: dict[str, Any], has_started: threading.Event
    ) -> None:
        for key in (getattr(message, "tool_call_id", "") for message in messages):
            # The result of a tool that this same node ran is not streamed until the node ends.
            if (running := self._running.get(key)) and running[0] != _node_run(facts):
                with anyio.move_on_after(_RESULT_TIMEOUT):
                    await running[1].wait()
                self.announce_result(key)
        if not has_started.is_set():
            await self._before_model()


def _node_run(facts: dict[str, Any]) -> object:
    metadata: dict[str, Any] = facts.get("metadata") or {}
    return metadata.get("langgraph_checkpoint_ns")


class _Starts(BaseCallbackHandler):
    """Notes the calls that get the graph's callbacks, and the thread that starts each."""

    run_inline = True

    def __init__(self) -> None:
        self.threads: dict[UUID, int] = {}

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        self.threads[facts["run_id"]] = threading.get_ident()

    def on_chat_model_start(self, serialized: Any, messages: Any, **facts: Any) -> None:
        self.threads[facts["run_id"]] = threading.get_ident()
